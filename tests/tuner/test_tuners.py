"""What the named tuners propose, and what a search on first use logs."""

import itertools

import numpy as np
import pytest

import jtvm as jt
from jtvm.testing import find_log_with_re, simple_parser
from tests.kernels import run, whole_numbers

pytestmark = pytest.mark.usefixtures("next_run", "database")

CUBE = whole_numbers(8, 8, 8)
SPLITS = {"split0": 4, "split1": 4, "split2": 4}
ORDERS = {"order0": [0], "order1": [0, 1], "order2": [0, 1, 2]}
MORE_ORDERS = {f"order{n}": [0, 1, 2] for n in (3, 4, 5)}


def proposals(compute, tuner, confidence, **flags):
    with jt.log_capture_scope(log_vprefix="tuner_manager=100", log_silent=1, **flags) as logs:
        compute().sync()
    pattern = rf"Run tuner {tuner}: confidence\({confidence}\) candidates\((.*)\)$"
    return list(map(simple_parser, find_log_with_re(logs, pattern)))


def combinations(candidates):
    return [dict(zip(candidates, v, strict=True)) for v in itertools.product(*candidates.values())]


def normalised(a):
    mean, squares = a.mean(0), (a * a).mean(0)
    return (a - mean) / jt.sqrt(squares - mean * mean + 1e-5)


def test_reorder_proposes_every_order_once():
    a = jt.array(CUBE)
    assert proposals(lambda: a + a, "reorder", 1) == [ORDERS]
    assert proposals(lambda: a + a, "reorder", 1) == []


def test_explaining_a_var_leaves_its_proposals_to_the_run():
    total = jt.array(CUBE) + jt.array(CUBE)
    jt.explain(total)
    assert proposals(lambda: total, "reorder", 1) == [ORDERS]


def test_splits_add_loops_to_order():
    a = jt.array(CUBE)
    assert proposals(lambda: a + a, "reorder", 1, compile_options=SPLITS) == [ORDERS | MORE_ORDERS]


def test_a_knob_that_was_set_is_the_only_candidate():
    a = jt.array(CUBE)
    logged = proposals(lambda: a + a, "reorder", 1, compile_options={"order1": 1})
    assert logged == [ORDERS | {"order1": [1]}]


def test_nothing_is_proposed_without_the_tuner():
    a = jt.array(CUBE)
    assert proposals(lambda: a + a, r"\w+", r"\d+", enable_tuner=0) == []


@pytest.mark.parametrize(
    "candidates", [ORDERS, {k: [4] for k in SPLITS} | ORDERS | MORE_ORDERS], ids=["whole", "split"]
)
def test_every_candidate_of_reorder_gives_the_same_values(candidates):
    a = jt.array(CUBE)
    for options in combinations(candidates):
        with jt.flag_scope(compile_options=options):
            total = a + a
        (schedule,) = run(total).schedules
        assert dict(schedule.config) == options
        np.testing.assert_array_equal(total.numpy(), CUBE + CUBE)


@pytest.mark.parametrize(("l1_cache_size", "split"), [(32768, 2048), (1000, 32)])
def test_reduce_blocks_the_columns_for_the_l1_cache(l1_cache_size, split):
    data = whole_numbers(100, 3000)
    a = jt.array(data)
    (logged,) = proposals(lambda: normalised(a), "reduce", 20, l1_cache_size=l1_cache_size)
    assert logged == {"order0": [0], "order1": [1], "order2": [0], "split1": [split]}
    with jt.flag_scope(compile_options=combinations(logged)[0]):
        result = normalised(a).numpy()
    np.testing.assert_allclose(result, (data - data.mean(0)) / data.std(0), atol=1e-4)


def test_broadcast_is_sure_of_two_loops():
    a, row = jt.array(whole_numbers(30, 40)), jt.array(whole_numbers(40))
    (logged,) = proposals(lambda: a + row, "broadcast", 20)
    assert logged == {"order0": [0], "order1": [1], "order2": [0], "split1": [2048]}


def test_a_search_on_first_use_times_six_choices():
    data = whole_numbers(80, 80, 80)
    a = jt.array(data)
    flags = {"jit_search_kernel": 1, "compile_options": {"compile_shape": 1}}
    with jt.log_capture_scope(log_vprefix="jit_searcher=100,fused=100", **flags) as logs:
        np.testing.assert_array_equal((a + a).numpy(), data + data)
    choices = find_log_with_re(logs, r"Choices\((.*)ms, best .*\) (.*)$")
    tried = [simple_parser(knobs) for _, knobs in choices]
    assert len(tried) == 6
    assert all({"compile_shape": 1} | order in tried for order in combinations(ORDERS))
    (best,) = find_log_with_re(logs, r"Best choices\((.*)ms\): (.*)$")
    assert best in choices
    assert float(best[0]) == min(float(milliseconds) for milliseconds, _ in choices)
    (left,) = find_log_with_re(logs, r"The search leaves (\w+)")
    assert find_log_with_re(logs, r"«template:(\w+)") == [left]
