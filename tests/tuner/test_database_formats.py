"""The files in `formats/` were written by earlier releases. They never change, and always open."""

import shutil
from pathlib import Path

import pytest

from jtvm.tuner import exchange
from jtvm.tuner.database import Database
from jtvm.tuner.records import Key, Recipe, Record, Trial

FORMATS = Path(__file__).parent / "formats"

PRODUCT = Record(
    key=Key("1f" * 16, "2e" * 16, Recipe("contraction", 1, (("parts", 1), ("tile_rows", 6)))),
    tuned=Recipe("contraction", 1, (("parts", 2), ("tile_rows", 4))),
    default_seconds=0.00125,
    tuned_seconds=0.001,
    family="3d" * 16,
    shape=(127, 65, 33),
    kernel_name="matmul 127x65x33",
    target_name="Xeon®, 2 threads",
    measured_at=1_700_000_000.25,
)
SUM = Record(
    key=Key("4c" * 16, "5b" * 16, Recipe("rows", 1, (("lanes", 8), ("vector_axis", -1)))),
    tuned=Recipe("loop_nest", 1, ()),
    default_seconds=3e-05,
    tuned_seconds=1.5e-05,
    family="6a" * 16,
    shape=(),
    kernel_name="sum",
    target_name="EPYC, 1 thread",
    measured_at=1_700_000_100.0,
)
TRIALS = [
    Trial(PRODUCT.key, PRODUCT.tuned, 0.8, None, 1_699_999_990.0),
    Trial(PRODUCT.key, Recipe("loop_nest", 1, ()), None, "took too long", 1_699_999_995.0),
]


@pytest.fixture
def database(tmp_path):
    return Database(shutil.copyfile(FORMATS / "1.db", tmp_path / "1.db"))


def test_a_database_of_format_1_opens_whole(database):
    assert database.all_records() == [PRODUCT, SUM]
    assert database.records([SUM.key]) == {SUM.key: SUM}
    assert database.relatives(PRODUCT.family, PRODUCT.key.target) == [PRODUCT]
    found = database.trials(PRODUCT.key)
    assert {trial: trial.tried_at for trial in found} == {trial: trial.tried_at for trial in TRIALS}


def test_a_database_of_format_1_is_written_under_the_same_keys(database):
    database.put(PRODUCT)
    database.add_trials(TRIALS)
    assert len(database.all_records()) == len(database.trials(PRODUCT.key)) == 2


def test_an_export_of_format_1_opens_whole():
    with (FORMATS / "1.jsonl").open("rb") as file:
        assert exchange.read_records(file, "1.jsonl") == [PRODUCT, SUM]
