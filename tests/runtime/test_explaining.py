import re

import numpy as np
import pytest

import jtvm as jt
from jtvm.errors import DTypeError
from tests.kernels import run, stored, watch, whole_numbers

pytestmark = pytest.mark.usefixtures("nothing_pending")


def facts(text, name):
    return re.findall(rf"^  {name} +(.*)$", text, re.MULTILINE)


def test_it_describes_the_kernels_that_then_run_and_runs_none():
    a, b = whole_numbers(33, 20), whole_numbers(20, 17)
    y = (stored(a) @ stored(b)).abs().max(1)
    before = jt.dump_all_graphs()
    with watch() as activity, jt.flag_scope(jit_search_kernel=1):
        text = jt.explain(y)
    assert (activity.runs, activity.new_kernels) == (0, [])
    assert jt.dump_all_graphs() == before

    assert text.startswith("Var float32[33] takes 2 kernels.")
    assert facts(text, "fused")[0].endswith("multiply, reduce.add")
    assert facts(text, "fused")[1] == "abs, reduce.maximum"
    assert facts(text, "work")[0].startswith(f"{2 * 33 * 20 * 17} FLOP")
    assert all("default" in origin for origin in facts(text, "origin"))
    assert facts(text, "schedule") == [
        " ".join([schedule.template.name, *(f"{knob}={n}" for knob, n in schedule.config)])
        for schedule in run(y).schedules
    ]
    np.testing.assert_array_equal(y.numpy(), np.abs(a @ b).max(1))
    assert "already computed" in jt.explain(y)


@pytest.mark.parametrize("lanes", [2, 16])
def test_the_tir_is_that_of_the_schedule(lanes):
    y = stored(whole_numbers(100)).abs()
    y.compile_options = {"lanes": lanes}
    text = jt.explain(y)
    assert facts(text, "options") == [f"lanes={lanes}"]
    assert f"T.vectorized({lanes})" in text


def test_it_takes_only_a_var():
    with pytest.raises(DTypeError, match="explain takes a Var, not ndarray"):
        jt.explain(np.ones(2))
