"""The process in which TVM's MetaSchedule tunes a kernel, and then runs it.

It has its default search, rules and cost model, and the host's CPU and threads. What would only
waste its time is taken away, and a second measurement picks among its best, which undoes noise.
"""

import logging
import os
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import Any

import numpy as np

from jtvm.backends.cpu.host import host_target
from scripts.benchmark.process import serve
from scripts.benchmark.tuning.problems import PROBLEMS, Problem
from scripts.benchmark.tuning.turns import time_turn

# Half its default, so that the cost model learns more often within minutes.
TRIALS_PER_BATCH = 32
# It ignores its cost model for this many trials. The default of 100 would be a third of them all.
RANDOM_TRIALS = 2 * TRIALS_PER_BATCH
FINALISTS = 8
FINAL_ROUNDS = 8
BUILD_SECONDS = 15
RUN_SECONDS = 5
MEASURE_MILLISECONDS = 50


class OutOfTimeError(Exception):
    """Ends the search, which by itself stops only after a number of trials."""


def prepare_environment(folder: Path) -> None:
    """For this process and those that MetaSchedule starts. TVM must not be imported yet."""
    # TVM imports PyTorch if it can, which would cost each new builder seconds.
    (folder / "torch.py").write_text("raise ImportError('hidden from TVM')\n")
    sys.path.insert(0, str(folder))
    os.environ.update(
        PYTHONPATH=os.pathsep.join(sys.path),
        TMPDIR=str(folder),
        TVM_NUM_THREADS=str(host_target().threads),
        TVM_BIND_THREADS="0",
        TVM_THREAD_POOL_SPIN_COUNT="3000",
    )


def import_cpu_intrinsics() -> None:
    """Stand in for TVM's package of intrinsics, which takes 18 s to load those of every device."""
    from tvm.target.codegen import llvm_get_system_triple

    name = "tvm.s_tir.tensor_intrin"
    spec = find_spec(name)
    assert spec is not None
    sys.modules[name] = module_from_spec(spec)
    import_module(f"{name}.{'x86' if 'x86' in llvm_get_system_triple() else 'arm_cpu'}")


def llvm_target() -> Any:
    """The CPU and the features that jtvm compiles for."""
    import tvm

    from jtvm.backends.cpu.codegen import _llvm_target

    ours = _llvm_target().export()
    shared = {key: ours[key] for key in ("kind", "mcpu", "mattr") if key in ours}
    return tvm.target.Target({**shared, "num-cores": host_target().threads})


def as_function(problem: Problem, padded: bool) -> Any:
    """With `padded`, as an expert would write it: it computes whole vectors, and drops the rest."""
    from tvm import te, topi

    a, b = (te.placeholder(shape, "float32") for shape in problem.shapes)
    if not padded:
        return te.create_prim_func([a, b, problem.in_te(te, a, b)])
    width, lanes = problem.shapes[1][-1], host_target().vector_bytes // 4
    nothing = [0] * b.ndim
    wide = problem.in_te(te, a, topi.nn.pad(b, nothing, [*nothing[1:], -width % (2 * lanes)]))
    result = te.compute([*wide.shape[:-1], width], lambda *index: wide[index], name="cropped")
    return te.create_prim_func([a, b, result])


def search(function: Any, target: Any, seconds: float, folder: Path) -> Any:
    """MetaSchedule's database after `seconds`. The batch that is under way then is finished."""
    from tvm.ir.utils import derived_object
    from tvm.s_tir import meta_schedule as ms
    from tvm_ffi import register_error

    def check_clock(*_: object) -> None:
        if time.perf_counter() > deadline:
            raise OutOfTimeError

    register_error(OutOfTimeError)  # so that it keeps its class on its way through C++
    deadline = time.perf_counter() + seconds
    callbacks = ms.measure_callback
    clock = derived_object(type("Clock", (callbacks.PyMeasureCallback,), {"apply": check_clock}))
    database = ms.database.MemoryDatabase()
    threads = host_target().threads
    evaluator = ms.runner.EvaluatorConfig(number=1, min_repeat_ms=MEASURE_MILLISECONDS)
    with suppress(OutOfTimeError):
        ms.tune_tir(
            function,
            target,
            str(folder),
            max_trials_global=1_000_000,
            num_trials_per_iter=TRIALS_PER_BATCH,
            builder=ms.builder.LocalBuilder(
                max_workers=threads, timeout_sec=BUILD_SECONDS, initializer=import_cpu_intrinsics
            ),
            runner=ms.runner.LocalRunner(timeout_sec=RUN_SECONDS, evaluator_config=evaluator),
            database=database,
            cost_model=ms.cost_model.XGBModel(
                num_warmup_samples=RANDOM_TRIALS, num_tuning_cores=threads
            ),
            measure_callbacks=[
                callbacks.AddToDatabase(),
                callbacks.RemoveBuildArtifact(),
                clock(),
                callbacks.UpdateCostModel(),
            ],
            num_tuning_cores=threads,
        )
    return database


def fastest(steps: list[Callable[[], object]]) -> Callable[[], object]:
    rounds = [[time_turn(step) for step in steps] for _ in range(FINAL_ROUNDS)]
    shares = np.array([np.divide(times, statistics.median(times)) for times in rounds])
    return steps[int(np.median(shares, axis=0).argmin())]


class MetaScheduleWorker:
    def start(self, name: str, padded: bool, folder: str) -> None:
        self.folder = Path(folder)
        prepare_environment(self.folder)
        import tvm

        import_cpu_intrinsics()
        self.problem = PROBLEMS[name]
        self.function = as_function(self.problem, padded)
        self.target = llvm_target()
        operands = self.problem.operands()
        result = np.zeros_like(self.problem.in_numpy(*operands), order="C")
        self.tensors = [tvm.runtime.tensor(values) for values in (*operands, result)]

    def tune(self, seconds: float) -> dict[str, float]:
        import tvm

        logging.disable(logging.WARNING)  # its table after every batch
        began = time.perf_counter()
        database = search(self.function, self.target, seconds, self.folder)
        elapsed = time.perf_counter() - began

        records = database.get_all_tuning_records()
        measured = database.get_top_k(records[0].workload, len(records))
        modules = (record.as_measure_candidate().sch.mod for record in measured[:FINALISTS])
        kernels = [tvm.tirx.build(module, self.target)["main"] for module in modules]
        self.step = fastest([partial(kernel, *self.tensors) for kernel in kernels])
        return {"seconds": elapsed, "trials": len(records), "failed": len(records) - len(measured)}

    def error(self) -> float:
        result = self.tensors[-1]
        result.copyfrom(np.full(result.shape, np.nan, np.float32))  # the other finalists wrote here
        self.step()
        return self.problem.error_of(result.numpy())

    def time_turn(self) -> float:
        return time_turn(self.step)


if __name__ == "__main__":
    serve(MetaScheduleWorker())
