import gzip
import io
import json
import time
from pathlib import Path

import pytest

from jtvm.tuner.database import Database
from jtvm.tuner.exchange import to_lines
from jtvm.tuner.records import Trial
from tests.tuner.sample_records import DAMAGES, filled, recipe, record, snapshot, trials

CURRENT = record("a", measured_at=time.time())
OLD = record("b")
ELSEWHERE = record("c", "another", measured_at=time.time())
OUTDATED = record("d", tuned=recipe(8, version=0))
UNBEATEN = record("e").key
RECORDS = [CURRENT, OLD, ELSEWHERE, OUTDATED]


@pytest.fixture
def database(database_file):
    database = filled(database_file, *RECORDS)
    failure = Trial(CURRENT.key, recipe(99), None, "crashed\n\x1b[31m")
    database.add_trials([failure, *trials(CURRENT.key, 2), *trials(OUTDATED.key, 1)])
    database.add_trials([Trial(UNBEATEN, recipe(2), 1.5)])
    return database


def test_list_tells_which_records_apply(jtvm, database):
    listed = jtvm.json("db", "list")
    assert {entry["kernel"]: entry["status"] for entry in listed} == {
        "a": "current",
        "b": "current",
        "c": "other target",
        "d": "outdated",
    }
    header, first, *rest = jtvm("db", "list").splitlines()
    assert header.split() == ["id", "status", "default", "tuned", "gain", "kernel"]
    assert " ".join(first.split()) == f"{listed[0]['id']} current 4.00 ms 2.00 ms 2.00x kernel a"
    assert len(rest) == 3


def test_only_the_list_shortens_a_long_name(jtvm, database_file):
    name = "rows[64,~10] (" + "multiply add " * 20 + "sqrt)"
    filled(database_file, record("a", kernel_name=name))
    assert jtvm("db", "list").endswith("rows[64,~10] (" + "multiply add " * 3 + "...\n")
    (entry,) = jtvm.json("db", "list")
    assert entry["kernel_name"] == name
    assert name in jtvm("db", "show", entry["id"])


def test_list_all_adds_kernels_whose_default_won(jtvm, database):
    last = jtvm.json("db", "list", "--all")[-1]
    assert (last["kernel"], last["tuned"]) == ("e", None)
    assert last["id"] in jtvm("db", "list", "--all")
    assert "nothing has beaten the default" in jtvm("db", "show", last["id"])


def test_show_lists_the_trials_fastest_first(jtvm, database):
    prefix = jtvm.json("db", "list")[0]["id"][:8].upper()
    shown = jtvm.json("db", "show", prefix)
    assert shown["tuned"]["config"] == {"split0": 8}
    assert [trial["ratio"] for trial in shown["trials"]] == [1 / 3, 1 / 2, None]
    text = jtvm("db", "show", prefix)
    assert [line.split()[0] for line in text.splitlines()[-3:]] == ["3.00x", "2.00x", "failed"]
    assert "\x1b" not in text


def test_show_needs_one_match(jtvm, database):
    assert "starts with 'xyz'" in jtvm.error("db", "show", "xyz")
    assert "give more digits" in jtvm.error("db", "show", "")


def test_looking_creates_no_database(jtvm, database_file):
    assert "No records" in jtvm("db", "list")
    assert jtvm.json("db", "list") == []
    assert jtvm("db", "export") == ""
    assert "Removed 0 records" in jtvm("db", "prune")
    assert "typo.db does not exist" in jtvm.error("db", "list", "--db", "typo.db")
    assert not database_file.parent.exists()


@pytest.mark.parametrize("name", ["tuned.jsonl", "tuned.jsonl.gz", "TUNED.JSONL.GZ"])
def test_an_export_imports_whole(jtvm, database, name):
    jtvm("db", "export", name)
    assert Path(name).read_bytes().startswith(b"{" if name == "tuned.jsonl" else b"\x1f\x8b")
    assert jtvm.json("db", "import", name, "--db", "copy.db")["added"] == 4
    assert Database(Path("copy.db")).all_records() == RECORDS


def test_an_export_can_be_piped(jtvm, database, monkeypatch):
    exported = jtvm("db", "export")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(exported.encode())))
    assert "4 new" in jtvm("db", "import", "-", "--db", "copy.db")
    assert Database(Path("copy.db")).all_records() == RECORDS


def test_an_export_never_overwrites_a_database(jtvm, database):
    assert "is a database" in jtvm.error("db", "export", database.path)
    assert database.all_records() == RECORDS


def test_import_keeps_the_faster_record_that_applies(jtvm, database):
    winners = [
        record("a", tuned_seconds=0.001, tuned=recipe(4)),
        record("d", tuned_seconds=0.003),
        record("new"),
    ]
    losers = [
        record("a", tuned_seconds=0.0015),
        record("b", tuned_seconds=0.003),
        record("b", tuned_seconds=0.001, tuned=recipe(4, version=0)),
    ]
    Path("winners.jsonl").write_text(to_lines(winners))
    Path("losers.jsonl").write_text(to_lines(losers))
    counts = jtvm.json("db", "import", "winners.jsonl", "losers.jsonl")
    assert counts == {"added": 1, "replaced": 2, "kept": 3}
    assert set(database.all_records()) == {*winners, OLD, ELSEWHERE}


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        lambda text: text.rstrip().encode("utf-16"),
        lambda text: b"".join(line.encode("utf-8-sig") for line in text.splitlines(True)),
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_import_reads_what_other_programs_saved(jtvm, database_file, save):
    Path("saved").write_bytes(save(to_lines(RECORDS)))
    jtvm("db", "import", "saved")
    assert Database(database_file).all_records() == RECORDS


def test_whole_numbers_with_a_point_name_the_same_record(jtvm, database):
    exported = jtvm("db", "export")
    respelled = (json.dumps(json.loads(line, parse_int=float)) for line in exported.splitlines())
    Path("floats.jsonl").write_text("\n".join(respelled))
    jtvm("db", "import", "floats.jsonl", "--db", "copy.db")
    assert jtvm("db", "export", "--db", "copy.db") == exported


def line_with(**changes):
    return json.dumps(json.loads(to_lines([OLD])) | changes)


BAD_LINES = [
    (to_lines([OLD])[:50], "not JSON"),
    (to_lines([OLD]).rstrip() + ",", "(',')"),
    ("[\n" + to_lines([OLD]) + "]", "a JSON array"),
    ('{"loss": 0.5}', "not a record"),
    ('{"a":' * 10_000, "nested too deeply"),
    (line_with(format="1"), "format: expected an integer, not '1'"),
    (line_with(format=float("inf")), "format: expected an integer, not inf"),
    ('{"format": 1}', "kernel is missing"),
    (line_with(format=2), "newer format 2"),
    (line_with(tuned_seconds=float("nan")), "tuned_seconds: expected a positive number"),
    (line_with(tuned_seconds="0.001"), "tuned_seconds: expected a positive number"),
    (line_with(tuned_seconds=1), "exceeds default_seconds"),
    (line_with(measured_at=1e30), "measured_at"),
    (line_with(kernel="\ud800"), "kernel: expected a text"),
    (line_with(tuned={"template": "rows", "version": 1, "config": {"lanes": 1.5}}), "config"),
]


@pytest.mark.parametrize(("line", "cause"), BAD_LINES, ids=[cause for _, cause in BAD_LINES])
def test_a_bad_line_changes_nothing(jtvm, database, line, cause):
    Path("good.jsonl").write_text(to_lines([record("new")]))
    Path("bad.jsonl").write_text(to_lines([record("newer")]) + line)
    before = snapshot(database.path.parent)
    message = jtvm.error("db", "import", "good.jsonl", "bad.jsonl")
    assert "bad.jsonl, line 2" in message
    assert cause in message
    assert snapshot(database.path.parent) == before


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ([], [CURRENT, OLD, ELSEWHERE]),
        (["--other-targets"], [CURRENT, OLD]),
        (["--older-than", "30"], [CURRENT, ELSEWHERE]),
    ],
)
def test_prune_removes_what_its_dry_run_names(jtvm, database, options, left):
    planned = jtvm.json("db", "prune", "--dry-run", *options)
    assert len(planned["records"]) == len(RECORDS) - len(left)
    assert database.all_records() == RECORDS
    assert jtvm.json("db", "prune", *options) == planned | {"dry_run": False}
    assert database.all_records() == left
    assert database.trials(OUTDATED.key) == []
    assert len(database.trials(CURRENT.key)) == 3


@pytest.mark.parametrize("damage", DAMAGES)
def test_an_unusable_database_is_an_error_and_stays_as_it_is(jtvm, database, damage):
    spoil, cause = DAMAGES[damage]
    spoil(database.path)
    before = snapshot(database.path.parent)
    Path("new.jsonl").write_text(to_lines([record("new")]))
    assert cause in jtvm.error("db", "import", "new.jsonl")
    assert cause in jtvm.error("db", "prune")
    assert snapshot(database.path.parent) == before


def test_a_read_only_database_can_be_exported(jtvm, database):
    database.path.chmod(0o444)
    assert jtvm("db", "export") == to_lines(RECORDS)
