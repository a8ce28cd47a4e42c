"""Whole searches, with real workers and kernels whose speed and faults are known."""

import dataclasses
from unittest import mock

import numpy as np
import pytest

import jtvm as jt
from jtvm.runtime.collecting import collect_from_step
from jtvm.schedules.cpu import templates
from jtvm.testing import find_log_with_re
from jtvm.tuner import bench, first_use, rigs, tuners
from jtvm.tuner.records import Recipe, Record
from jtvm.tuner.subject import Subject
from jtvm.tuner.tuning import Tuning
from jtvm.tuner.workshop import Limits, Workshop
from tests.kernels import run, whole_numbers
from tests.tuner import faulty_template as faulty
from tests.tuner.faulty_template import Faulty

A, B = whole_numbers(5000), whole_numbers(5000, seed=1)


@pytest.fixture
def template(next_run):
    template = Faulty()
    with (
        mock.patch.object(templates, "TEMPLATES", (template, *templates.TEMPLATES)),
        mock.patch.object(tuners, "_can_nest", return_value=False),
    ):
        yield template


def tasks():
    a, b = jt.array(A), jt.array(B)
    return collect_from_step(lambda: a + b)


def tune(database, budget=120):
    tuning = Tuning(tasks(), database, Limits(run=2))
    tuning.run(budget)
    (outcome,) = tuning.outcomes()
    return outcome


def behaviour_that_runs():
    total = jt.array(A) + jt.array(B)
    (schedule,) = run(total).schedules
    np.testing.assert_array_equal(total.numpy(), A + B)
    return dict(schedule.config)["behaviour"]


def record_of(behaviour, **changes):
    (task,) = tasks()
    subject = Subject(task.use)
    recipe = Recipe("faulty", 1, (("behaviour", behaviour),))
    record = Record(subject.key, recipe, 2e-6, 1e-6, subject.family, (), "a + b", "this CPU", 1e9)
    return dataclasses.replace(record, **changes)


def test_bad_candidates_are_recorded_and_the_search_goes_on(template, database, next_run):
    outcome = tune(database)
    assert (outcome.tried, outcome.failed) == (7, 5)
    (record,) = database.all_records()
    assert record.tuned.config == (("behaviour", faulty.FAST),)
    assert record.tuned_seconds < record.default_seconds
    failures = {t.recipe.config[0][1]: t.failure for t in database.trials(record.key)}
    assert "disagrees with the default" in failures[faulty.WRONG]
    assert "SIGABRT" in failures[faulty.CRASHES]
    assert "did not finish" in failures[faulty.HANGS]
    assert "no such schedule" in failures[faulty.DOES_NOT_BUILD]
    assert "wrote outside" in failures[faulty.OVERRUNS]
    assert failures[faulty.AS_SLOW] is None

    next_run()
    assert behaviour_that_runs() == faulty.FAST
    resumed = tune(database)
    assert resumed.tried == 0
    assert resumed.tuned == outcome.tuned


def test_a_winner_whose_record_was_lost_is_found_again(template, database):
    template.behaviours = (faulty.FAST, faulty.WRONG)
    tune(database)
    (record,) = database.all_records()
    database.remove(record.key)
    assert tune(database).tried == 1
    assert [again.tuned for again in database.all_records()] == [record.tuned]


def test_a_stored_schedule_that_is_wrong_is_removed(template, database):
    template.behaviours = (faulty.SLOW,)
    record = record_of(faulty.WRONG)
    database.put(record)
    assert tune(database).tuned is None
    assert database.all_records() == []


def test_the_budget_ends_a_hang_without_blaming_the_candidate(template, database):
    template.behaviours = (faulty.HANGS,)
    (task,) = tasks()
    tuning = Tuning([task], database, Limits(run=1000))
    tuning.run(6)
    assert database.trials(Subject(task.use).key) == []
    assert tuning.outcomes()[0].failed == 0


def test_a_winner_that_a_busy_machine_favoured_is_not_stored(template, database):
    template.behaviours = (faulty.FAST,)
    with mock.patch.object(Workshop, "is_favoured", return_value=True):
        assert tune(database).tuned is None
    assert database.all_records() == []


def test_a_record_is_used_by_the_next_run(template, database, next_run):
    database.put(record_of(faulty.FAST))
    next_run()
    assert behaviour_that_runs() == faulty.FAST
    with jt.flag_scope(compile_options={"behaviour": faulty.AS_SLOW}):
        assert behaviour_that_runs() == faulty.AS_SLOW


def _of_key(**changes):
    return lambda record: {"key": dataclasses.replace(record.key, **changes)}


def _of_recipe(**changes):
    return lambda record: {"tuned": dataclasses.replace(record.tuned, **changes)}


@pytest.mark.parametrize(
    "change",
    [
        _of_key(target="0" * 32),
        _of_key(kernel="0" * 32),
        _of_key(default=Recipe("faulty", 1, (("behaviour", faulty.AS_SLOW),))),
        _of_recipe(version=2),
        _of_recipe(template="gone"),
        _of_recipe(config=(("behaviour", 99),)),
        _of_recipe(config=(("behaviour", faulty.FAST), ("gone", 1))),
    ],
    ids=["target", "kernel", "default", "version", "template", "value", "knob"],
)
def test_a_record_that_does_not_apply_is_not_used(template, database, next_run, change):
    record = record_of(faulty.FAST)
    database.put(dataclasses.replace(record, **change(record)))
    next_run()
    assert behaviour_that_runs() == faulty.SLOW


def test_a_search_on_first_use_goes_on_without_a_corrupt_database(template, database):
    template.behaviours = (faulty.FAST,)
    database.path.write_bytes(b"not a database" * 100)
    with jt.flag_scope(jit_search_kernel=1):
        assert behaviour_that_runs() == faulty.FAST
    assert database.path.read_bytes() == b"not a database" * 100


def test_the_flags_set_the_pace_of_a_search_on_first_use(template, database):
    template.behaviours = (faulty.FAST,)
    with (
        mock.patch.object(
            Workshop, "_measure", autospec=True, side_effect=Workshop._measure
        ) as spy,
        jt.flag_scope(jit_search_kernel=1, jit_search_warmup=3, jit_search_rerun=600),
    ):
        assert behaviour_that_runs() == faulty.FAST
    race = next(call.args[3:] for call in spy.call_args_list if call.args[2] is bench.race)
    with mock.patch.object(rigs._HostRig, "_run", autospec=True, return_value=1.0) as run_calls:
        bench.race(*race)
    counts = [call.args[2] for call in run_calls.call_args_list]
    assert (counts.count(3), counts[-1]) == (len(race[2]), 600)


def test_a_search_on_first_use_warns_once_of_a_busy_machine(template, database, next_run):
    template.behaviours = (faulty.FAST,)
    first_use._warn_of_sharing.cache_clear()
    with (
        mock.patch.object(Workshop, "is_disturbed", return_value=True),
        jt.log_capture_scope(jit_search_kernel=1, log_silent=1) as logs,
    ):
        for _ in range(2):
            next_run()
            np.testing.assert_array_equal((jt.array(A) + jt.array(B)).numpy(), A + B)
    assert len(find_log_with_re(logs, "other programs are using the cores")) == 1
