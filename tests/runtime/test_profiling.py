import inspect
import json
import signal
from unittest import mock

import numpy as np
import pytest

import jtvm as jt
from jtvm.backends.cpu.launch import CallSequence
from jtvm.errors import ArgumentError, IndexingError
from tests.kernels import stored, whole_numbers

pytestmark = pytest.mark.usefixtures("nothing_pending")


def rows_of(report):
    return [dict(zip(report[0], row, strict=True)) for row in report[1:]]


def here():
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno}"


def per_call(row, rate):
    return pytest.approx(float(row[rate]) * int(row["TotalTime"]) / 1e9 / int(row["Count"]), 1e-4)


def test_the_table_has_a_row_per_kernel_with_its_work_and_its_line():
    a, b = stored(whole_numbers(33, 20)), stored(whole_numbers(20, 17))
    with jt.profile_scope(log_silent=1, compile_options={"mine": 7}) as report:
        for _ in range(3):
            product, line = a @ b, here()
            product.sync()
        (a + a).sync()
    assert report[0][:4] == ["Name", "FileName", "Count", "TotalTime"]
    rows = rows_of(report)
    assert int(rows[0]["TotalTime"]) >= int(rows[1]["TotalTime"])
    once, thrice = sorted(rows, key=lambda row: row["Count"])
    assert (once["Count"], thrice["Count"], thrice["FileName"]) == ("1", "3", line)
    assert "OP:add" in once["Name"]
    assert "mine:7" in once["Name"]
    assert per_call(thrice, "Compute") == 2 * 33 * 20 * 17
    assert per_call(thrice, "Input") == 4 * (33 * 20 + 20 * 17)
    assert per_call(thrice, "Output") == 4 * 33 * 17
    assert per_call(once, "InOut") == 2 * 4 * 33 * 20
    assert int(thrice["MinTime"]) <= int(thrice["AvgTime"]) <= int(thrice["MaxTime"])
    np.testing.assert_array_equal(product.numpy(), a.numpy() @ b.numpy())


def test_a_gradient_has_the_line_of_its_operator_and_an_older_var_that_of_its_sync():
    a, b = stored(whole_numbers(33, 20)), stored(whole_numbers(20, 17))
    older = (a + a).stop_grad()
    with jt.profile_scope(log_silent=1) as report:
        _, synced = older.sync(), here()
        product, made = a @ b, here()
        jt.grad(product.sqr(), b).sync()
    lines = {row["FileName"] for row in rows_of(report)}
    assert lines == {f"{synced} (sync)", made, f"{made} (backward)"}


def test_no_line_is_looked_up_outside_a_profile():
    with pytest.raises(KeyError), jt.profile_scope(log_silent=1) as report:
        raise KeyError
    assert len(report) == 1
    with mock.patch("jtvm.graph.lines.user_line") as user_line:
        assert (jt.array([1.0]) + 1).item() == 2
        assert not user_line.called
        with jt.profile_scope(log_silent=1):
            jt.array([1.0])
        assert user_line.called


def embedding_step():
    """It scatters into a gradient and overwrites a parameter, which moves by -1 for each use."""
    table = stored(np.zeros((5, 8), "float32"))
    optimizer = jt.optim.SGD([table], lr=1)
    return table, lambda rows: optimizer.step(table[jt.array(rows)].sum())


def test_warming_up_and_rerunning_change_no_result():
    table, step = embedding_step()
    with jt.profile_scope(2, 3, log_silent=1) as report:
        step([1, 1, 4])
    np.testing.assert_array_equal(table.numpy()[:, 0], [0, -2, 0, 0, -1])
    assert {row["Count"] for row in rows_of(report)} == {"4"}


def test_a_bad_index_and_ctrl_c_leave_whole_steps():
    table, step = embedding_step()
    run = CallSequence.run

    def interrupted(*arguments):
        run(*arguments)
        signal.raise_signal(signal.SIGINT)

    with jt.profile_scope(rerun=2, log_silent=1):
        step([0, 1, 2])
        with pytest.raises(IndexingError):
            step([0, 1, 5])
        with mock.patch.object(CallSequence, "run", interrupted), pytest.raises(KeyboardInterrupt):
            step([0, 0, 3])
    np.testing.assert_array_equal(table.numpy()[:, 0], [-3, -1, -1, -1, 0])


def test_scopes_nest_decorate_log_and_trace(tmp_path):
    a = stored(whole_numbers(33, 20))

    @jt.profile_scope()
    def double():
        (a + a).sync()

    trace = tmp_path / "trace.json"
    with jt.log_capture_scope(log_silent=1) as logs, jt.profile_scope(trace=trace) as report:
        double()
        double()
    assert [row["Count"] for row in rows_of(report)] == ["2"]
    assert sum("add [33,20]" in entry["msg"] for entry in logs) == 3
    first, second = json.loads(trace.read_text())["traceEvents"]
    assert (first["ph"], first["name"], first["args"]["flops"]) == ("X", "add [33,20]", 660)
    assert first["ts"] + first["dur"] <= second["ts"]
    assert (first["dur"] + second["dur"]) * 1e3 == pytest.approx(int(report[1][3]))


@pytest.mark.parametrize("arguments", [{"warmup": -1}, {"rerun": 1.5}, {"warmup": "forward"}])
def test_bad_counts_are_named(arguments):
    with (
        pytest.raises(ArgumentError, match=f"{next(iter(arguments))} is a whole number"),
        jt.profile_scope(**arguments),
    ):
        pass


def test_the_profiler_counts_between_start_and_stop():
    a = stored(whole_numbers(33, 20))
    with jt.flag_scope(log_silent=1, profiler_rerun=4):
        jt.profiler.start()
        (a - a).sync()
        jt.profiler.start(rerun=1)
        assert jt.flags.profiler_enable
        for result in (lambda: a + a, lambda: a + a, lambda: a * a):
            result().sync()
        jt.profiler.stop()
        (a + a).sync()
        assert [row["Count"] for row in rows_of(jt.profiler.report("Count"))] == ["4", "2"]
        with (
            jt.flag_scope(profiler_enable=1, profiler_warmup=2),
            mock.patch.object(CallSequence, "time", autospec=True, return_value=(0, 9)) as time,
        ):
            (a + a).sync()
        assert time.call_count == 2 + 1 + 4
        assert [row["TotalTime"] for row in rows_of(jt.profiler.report())] == ["45"]
    with pytest.raises(ArgumentError, match="not by 'Speed'"):
        jt.profiler.report("Speed")


def test_a_mark_adds_up_the_kernels_of_its_operators_and_their_gradients():
    a, b = stored(whole_numbers(33, 20)), stored(whole_numbers(20, 17))
    with (
        mock.patch.object(CallSequence, "time", autospec=True, return_value=(0, 10**6)),
        jt.log_capture_scope(log_silent=1) as logs,
        jt.profile_scope(),
    ):
        with jt.profile_mark("outer"):
            (a + a).sync()
            product = jt.profile_mark("inner")(jt.matmul)(a, b)
        product.sync()
        (a + a).sync()
        jt.grad(product * product, b).sync()
    marks = [line for line in logs[-1]["msg"].splitlines() if "Mark" in line]
    assert marks == ["[Mark outer] time: 3.000ms", "[Mark inner] time: 2.000ms"]
