"""What the database stores, and what becomes of one that cannot be used."""

import dataclasses
import os
import shutil

import pytest

import jtvm as jt
from jtvm.errors import DatabaseError
from jtvm.tuner.database import Database, database_path, usable_database
from jtvm.tuner.records import Trial
from tests.tuner.sample_records import DAMAGES, execute, filled, recipe, record, snapshot, trials


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("JTVM_DB", str(tmp_path / "schedules.db"))
    return tmp_path / "schedules.db"


@pytest.fixture(params=DAMAGES)
def cause(request, path):
    """Spoils the database at `path`."""
    damage, cause = DAMAGES[request.param]
    filled(path, record("a"))
    damage(path)
    return cause


def test_a_record_is_found_by_its_whole_key_only(path):
    stored = record("a")
    database = filled(path, stored)
    others = [
        dataclasses.replace(stored.key, **change)
        for change in (
            {"kernel": "b"},
            {"target": "another"},
            {"default": recipe(2)},
            {"default": recipe(1, version=99)},
        )
    ]
    assert database.records([*others, stored.key]) == {stored.key: stored}


def test_put_replaces_and_remove_keeps_the_trials(path):
    slower = record("a", tuned_seconds=0.003)
    database = filled(path, record("a"), slower)
    assert database.all_records() == [slower]
    database.add_trials(trials(slower.key, 2))
    failed = Trial(slower.key, recipe(2), None, "crashed")
    database.add_trials([failed])
    database.remove(slower.key)
    assert database.all_records() == []
    assert set(database.trials(slower.key)) == {failed, trials(slower.key, 2)[1]}


def test_relatives_share_family_and_target(path):
    first, second = record("a"), record("b", shape=(6, 5))
    database = filled(path, first, second, record("c", family="other"), record("d", "another"))
    assert set(database.relatives("family", first.key.target)) == {first, second}


def test_any_text_is_only_data(tmp_path):
    odd = record("'; DROP TABLE records; --", kernel_name='卷积 \0 "%s"')
    path = tmp_path / "new folder" / "é?mode=ro#%41.db"
    assert filled(path, odd).records([odd.key]) == {odd.key: odd}
    assert list(path.parent.iterdir()) == [path]


def test_a_write_that_fails_stores_nothing(path):
    key = record("a").key
    database = filled(path, record("a"))
    with pytest.raises(ValueError, match="ratio"):
        database.add_trials([*trials(key, 3), Trial(key, recipe(9), float("nan"))])
    assert database.trials(key) == []


def test_reading_creates_nothing(path):
    assert Database(path).all_records() == []
    assert usable_database() is None
    assert not path.exists()


def test_an_empty_file_is_an_empty_database(path):
    path.touch()
    assert Database(path).all_records() == []
    assert filled(path, record("a")).all_records() == [record("a")]


def test_the_usual_place_is_the_cache_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("JTVM_DB", raising=False)
    with jt.flag_scope(cache_path=tmp_path):
        assert database_path() == tmp_path / "schedules.db"


def test_writing_leaves_an_unusable_database_untouched(path, cause):
    before = snapshot(path.parent)
    with pytest.raises(DatabaseError, match=cause):
        Database(path).check_writable()
    with pytest.raises(DatabaseError, match=cause):
        Database(path).put(record("b"))
    assert snapshot(path.parent) == before


def test_an_unusable_database_gives_one_warning(path, cause):
    before = snapshot(path.parent)
    with jt.log_capture_scope(log_silent=1) as logs:
        assert [usable_database(writing) for writing in (False, True, False)] == [None] * 3
    (warning,) = logs
    assert warning["level"] == "w"
    assert cause in warning["msg"]
    assert str(path) in warning["msg"]
    assert snapshot(path.parent) == before


def test_a_repaired_database_is_used_again(path, tmp_path):
    path.write_text("notes\n" * 100)
    assert usable_database() is None
    shutil.copy(filled(tmp_path / "backup.db", record("a")).path, path)
    assert usable_database().all_records() == [record("a")]


@pytest.mark.parametrize("change", ["tuned = '{'", "tuned_seconds = -1", "shape = x'ff'"])
def test_a_bad_row_is_corruption(path, change):
    database = filled(path, record("a"))
    execute(path, f"UPDATE records SET {change}")
    with pytest.raises(DatabaseError, match="is corrupt: in a row of records"):
        database.all_records()


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_a_folder_or_a_pipe_is_refused(path, make):
    make(path)
    with pytest.raises(DatabaseError, match="is not a file"):
        Database(path).all_records()
