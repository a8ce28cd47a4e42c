"""When a general plan is made, used and left again."""

import gc
from unittest import mock

import numpy as np
import pytest

import jtvm as jt
from jtvm.compiler.general.fitting import Pattern
from jtvm.compiler.general.rebuilding import rebuilt
from jtvm.compiler.general.skeleton import Numbers, taken_apart
from jtvm.compiler.pipeline import make_plan
from jtvm.errors import IndexingError
from jtvm.ir.sizes import UndecidedError
from jtvm.runtime import executor, families
from jtvm.var import node_of
from tests.compiler.random_graphs import Program
from tests.kernels import watch, whole_numbers

CHANGING = (5, 9, 7, 12)


def row_sums(n):
    """Whether the kernel that ran was a general one, and how many plans were made."""
    x = whole_numbers(3, n)
    with watch() as activity:
        np.testing.assert_array_equal(jt.array(x).sum(1).numpy(), x.sum(1))
    return "~n" in str(activity.schedules[0]), len(activity.planned)


def test_the_fourth_size_makes_the_last_plan():
    results = [row_sums(n) for n in (*CHANGING, 3, 40, 64)]
    assert results == [(False, 1)] * 3 + [(True, 1)] + [(True, 0)] * 3


def test_a_size_that_goes_up_by_one_gets_a_wide_range_at_once():
    assert [row_sums(n)[1] for n in (5, 6, 7, 8, 9, 65, 600, 2048)] == [1] * 4 + [0] * 4


def test_layers_between_host_calls_are_no_changing_shape():
    def widened(x, width):
        def fill(np, data):
            data["outputs"][0][:] = data["inputs"][0][:, None]

        return jt.numpy_code((3, width), "float32", [x.sum(1)], fill)

    x = jt.array(np.ones((3, 2), "float32"))
    for width in (*CHANGING, 3):
        x = widened(x, width)
    with watch() as activity:
        assert x.numpy()[0, 0] == 2 * np.prod(CHANGING)
    assert len(activity.planned) == 5
    assert "~n" not in str(activity.schedules)


def test_it_is_on_in_a_new_process(run_python):
    assert run_python("import jtvm; print(jtvm.flags.symbolic_shapes)").stdout == "1\n"


def test_fixed_shapes_keep_their_kernels():
    assert not any(row_sums(n)[0] for n in (*CHANGING, 3, 40) for _ in range(5))


def test_sizes_that_come_in_long_runs_end_up_general_too():
    planned = [row_sums(n)[1] for n in range(2, 40) for _ in range(5)]
    assert sum(planned) == 25


def test_a_size_that_keeps_recurring_gets_its_kernels_back():
    for n in CHANGING:
        row_sums(n)
    assert [row_sums(40) for _ in range(34)] == [(True, 0)] * 32 + [(False, 1), (False, 0)]
    assert row_sums(41) == (True, 0)


def test_one_and_zero_and_sizes_beyond_the_range():
    for n in CHANGING:
        row_sums(n)
    assert [row_sums(n) for n in (1, 65, 500, 64)] == [(False, 1), (True, 1), (True, 0), (True, 0)]
    assert jt.array(whole_numbers(3, 0)).sum(1).numpy().tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    "flags", [{"symbolic_shapes": 0}, {"enable_tuner": 0}, {"compile_options": {"lanes": 4}}]
)
def test_flags_that_keep_every_shape_fixed(flags):
    with jt.flag_scope(**flags):
        assert [row_sums(n) for n in (*CHANGING, 3)] == [(False, 1)] * 5


def test_a_relation_that_held_by_chance_is_not_trusted():
    for rows, columns in [(n, 2 * n + 1) for n in CHANGING] + [(6, 13), (6, 12), (13, 6), (4, 4)]:
        x = whole_numbers(rows, columns)
        np.testing.assert_array_equal(jt.array(x).t().sum(1).numpy(), x.sum(0))


def test_a_pattern_compares_every_number():
    pattern = Pattern([Numbers((n, 8 * n, 4), (n - 1, 7), (1 / n, 1 / n, 2.0)) for n in CHANGING])
    evaluated = pattern.match(Numbers((20, 160, 4), (19, 7), (0.3, 0.3, 2.0)))
    assert list(map(evaluated, pattern.numbers.extents)) == [20, 160, 4]
    for other in [
        Numbers((20, 161, 4), (19, 7), (0.3, 0.3, 2.0)),
        Numbers((20, 160, 5), (19, 7), (0.3, 0.3, 2.0)),
        Numbers((20, 160, 4), (18, 7), (0.3, 0.3, 2.0)),
        Numbers((20, 160, 4), (19, 7), (0.3, 0.4, 2.0)),
        Numbers((20, 160, 4), (19, 7), (0.3, 0.3, 3.0)),
        Numbers((65, 520, 4), (64, 7), (0.3, 0.3, 2.0)),
    ]:
        assert pattern.match(other) is None


@pytest.mark.parametrize("seed", range(12))
def test_a_skeleton_and_its_numbers_leave_nothing_out(seed):
    rounded, exact = Program(seed).grow(8)
    request = executor.request_for(node_of(sum(x.float32().sum() for x in rounded + exact)))
    again = rebuilt(*taken_apart(request), request)
    plans = make_plan(request), make_plan(again)
    assert plans[0].steps == plans[1].steps
    assert plans[0].arguments == plans[1].arguments


def test_a_graph_that_cannot_be_generalised_is_planned_for_each_size():
    with mock.patch.object(families, "GeneralPlan", side_effect=UndecidedError) as attempt:
        results = [row_sums(n) for n in range(2, 14)]
    # The plans still come to share a general kernel.
    assert results == [(False, 1)] * 3 + [(True, 1)] * 9
    assert attempt.call_count == 3


def test_indices_are_checked_against_the_size_of_their_own_graph():
    def picked(n, index):
        return jt.array(np.arange(n, dtype="float32"))[jt.array([0, index]) + 0].numpy().tolist()

    for n in (*CHANGING, 30):
        assert picked(n, -1) == [0, n - 1]
    with watch() as activity, pytest.raises(IndexingError, match=r"index 8 .* shape \[8\]"):
        picked(8, 8)
    assert not activity.planned


def test_the_profiler_counts_the_work_of_the_real_size():
    for n in CHANGING:
        row_sums(n)
    with jt.profile_scope(log_silent=1) as table:
        jt.array(whole_numbers(3, 50)).sum(1).sync()
    row = dict(zip(*table, strict=True))
    assert float(row["Input"]) / float(row["Output"]) == pytest.approx(50, rel=1e-4)


def test_jit_replays_general_plans():
    sums = jt.jit(lambda x: (x * 2).sum(1))
    for turn in range(4):
        for n in (*CHANGING, 3, 40):
            x = whole_numbers(3, n, seed=turn)
            np.testing.assert_array_equal(sums(jt.array(x)).numpy(), 2 * x.sum(1))


@pytest.mark.parametrize("is_enabled", [True, False])
def test_the_garbage_collector_is_left_as_it_was(is_enabled):
    (gc.enable if is_enabled else gc.disable)()
    try:
        row_sums(5)
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()
