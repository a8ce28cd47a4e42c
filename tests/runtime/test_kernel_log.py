import itertools
import re

import numpy as np
import pytest

import jtvm as jt
from jtvm.runtime import kernel_log
from jtvm.schedules.cpu.elementwise_template import Elementwise
from jtvm.testing import find_log_with_re
from jtvm.tuner.uses import MetKernels
from tests.kernels import run, whole_numbers

pytestmark = pytest.mark.usefixtures("nothing_pending")

_numbers = itertools.count()


def fresh_options():
    """An unknown option changes the key and nothing else."""
    return jt.flag_scope(compile_options={"test_kernel_log": next(_numbers)})


def logged(compute, channels="fused_op.cc=100,op.cc=100"):
    with jt.log_capture_scope(log_silent=1, log_vprefix=channels) as logs:
        compute()
    return logs


def doubled(*shape):
    a = jt.array(whole_numbers(*shape))
    return lambda: jt.sync(a + a)


def test_a_scalar_operation_then_a_var_operation_is_one_fused_kernel():
    x, y = whole_numbers(5, 7), whole_numbers(5, 7, seed=1)
    result = (jt.array(x) + 753.1) * jt.array(y)
    (entry,) = logged(result.sync)
    assert entry["name"] == "fused_op.cc"
    assert re.match(
        "Jit (fused )?op key (not )?found: «opkey0:array«T:float32«opkey1:broadcast_to«.*"
        "«opkey2:binary«.*«OP:add«opkey3:binary«.*«OP:multiply«template:elementwise«config:{lanes:",
        entry["msg"],
    )
    np.testing.assert_array_equal(result.numpy(), (x + np.float32(753.1)) * y)


def test_a_key_is_not_found_once_and_found_at_every_later_execution():
    with fresh_options():
        logs = logged(lambda: [doubled(size)() for size in (9, 9, 11)])
    assert [(entry["verbose"], entry["msg"].partition(":")[0]) for entry in logs] == [
        ("10", "Jit op key not found"),
        ("100", "Jit fused op key found"),
        ("100", "Jit fused op key found"),
    ]
    assert len(set(find_log_with_re(logs, "(«.*«compile_options:{test_kernel_log:.*})"))) == 1


def test_a_key_that_ran_unlogged_is_found_but_another_rank_is_not():
    with fresh_options():
        doubled(9)()
        assert find_log_with_re(logged(doubled(13)), "key (not )?found") == [""]
        assert find_log_with_re(logged(doubled(3, 3)), "key (not )?found") == ["not "]


def test_only_so_many_keys_are_remembered(monkeypatch):
    monkeypatch.setattr(kernel_log, "_announced", MetKernels(most=2))
    with fresh_options():
        # The last two are new plans for kernels that have run, and the oldest kernel is forgotten.
        shapes = [(9,), (3, 3), (2, 2, 2), (3, 4), (13,)]
        lines = [logged(doubled(*shape)) for shape in shapes]
    found = [find_log_with_re(logs, "key (not )?found") for logs in lines[3:]]
    assert found == [[""], ["not "]]


def test_a_library_call_is_logged_as_an_operator(monkeypatch):
    monkeypatch.setattr(Elementwise, "library_key", lambda *_: "library_add«T:float32")
    with fresh_options():
        first, second = logged(lambda: [doubled(9)() for _ in range(2)])
    assert first["name"] == second["name"] == "op.cc"
    assert first["msg"] == "Jit op key not found: library_add«T:float32"
    assert re.fullmatch("Jit op key found: library_add«T:float32 jit op entry: 0x.+", second["msg"])


def test_kernels_behind_a_failed_check_are_not_logged():
    picked = jt.array(whole_numbers(5, 3))[jt.array([0, 6]) + 1].exp()

    def fail():
        with pytest.raises(IndexError):
            picked.sync()

    logs = logged(fail)
    assert find_log_with_re(logs, "OP:maximum")
    assert not find_log_with_re(logs, "OP:exp")


def test_each_plan_that_runs_logs_its_results():
    (entry,) = logged(doubled(2), "executor.cc=10")
    assert re.fullmatch(r"All 1 ops finished, return vars: \[Var\(.*\)\[2,\],\]", entry["msg"])


@pytest.mark.parametrize("flag", [{"exclude_pass": "no such pass"}, {"use_mkl": 1}])
def test_a_flag_that_may_change_a_plan_gets_its_own(flag):
    a = jt.array(whole_numbers(3, 1, 4, 1, 5))
    run(a * a)
    assert not run(a * a).planned
    with jt.flag_scope(**flag):
        assert run(a * a).planned
