"""The tuner searches the GPU's templates, and what it stores is used on that GPU alone."""

from unittest import mock

import numpy as np
import pytest

import jtvm as jt
from jtvm.runtime import executor
from jtvm.runtime.collecting import collect_from_step
from jtvm.tuner import upkeep
from jtvm.tuner.database import Database
from jtvm.tuner.records import Recipe, Record
from jtvm.tuner.search import Search
from jtvm.tuner.subject import Subject
from jtvm.tuner.worker import Failure
from jtvm.tuner.workshop import Workshop
from tests.kernels import run, whole_numbers

DATA = whole_numbers(40, 300)


@pytest.fixture
def database(on_gpu, tmp_path, monkeypatch, nothing_pending):
    monkeypatch.setenv("JTVM_DB", str(tmp_path / "schedules.db"))
    return Database(tmp_path / "schedules.db")


def row_sums():
    x = jt.array(DATA)
    (task,) = collect_from_step(lambda: x.sum(1), steps=1)
    return Subject(task.use)


def test_candidates_are_built_checked_and_timed_on_the_gpu(database):
    search = Search(row_sums(), database, {})
    with Workshop() as workshop:
        search.open(workshop)
        results = search.step_knobs(workshop, 3)
    assert len(results) >= 2
    assert not any(isinstance(result, Failure) or result <= 0 for _, result in results)
    (entry,) = upkeep.entries(database)
    assert entry.status == upkeep.Status.CURRENT
    assert {trial.recipe.template for trial in entry.trials} == {"cuda_reduction"}


def test_a_record_chooses_the_schedule_on_its_own_device(database):
    subject = row_sums()
    config = (("columns", 1), ("lanes", 2), ("parts", 3), ("row_threads", 8), ("threads", 64))
    recipe = Recipe("cuda_reduction", 1, config)
    database.put(Record(subject.key, recipe, 2e-6, 1e-6, subject.family, (), "sum", "GPU", 1e9))
    for use_cuda in (1, 0):
        new_plans = mock.patch.multiple(executor, _by_request={}, _by_references={})
        with new_plans, jt.flag_scope(use_cuda=use_cuda):
            sums = jt.array(DATA).sum(1)
            (schedule,) = run(sums).schedules
        assert (schedule.config == config) == use_cuda
        np.testing.assert_array_equal(sums.numpy(), DATA.sum(1))


def test_an_impossible_knob_is_named(on_gpu):
    with jt.flag_scope(compile_options={"threads": 48}):
        result = jt.array(DATA) + 1
    with pytest.raises(ValueError, match="threads=48 is impossible for this cuda_map kernel"):
        result.sync()
