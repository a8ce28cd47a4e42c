"""How tests see what the runtime compiled, ran and allocated. Only this file knows its insides."""

import contextlib
from dataclasses import dataclass, field, replace
from unittest import mock

import numpy as np

import jtvm as jt
from jtvm.backends.cpu import host, kernel_cache
from jtvm.runtime import executor
from jtvm.runtime.executable import Executable


@dataclass
class Activity:
    """The schedules that ran, in order; the plans that ran; the plans and kernels that were new."""

    schedules: list = field(default_factory=list)
    plans: list = field(default_factory=list)
    planned: list = field(default_factory=list)
    new_kernels: list = field(default_factory=list)

    @property
    def runs(self):
        return len(self.plans)

    @property
    def templates(self):
        return [schedule.template.name for schedule in self.schedules]


@contextlib.contextmanager
def watch():
    """A kernel is new whether it was built or came from disk, so a warm cache hides nothing."""
    activity, run = Activity(), Executable.run

    def recorded(executable, *arguments):
        activity.schedules += executable.schedules
        activity.plans.append(executable.plan)
        return run(executable, *arguments)

    with (
        mock.patch.object(Executable, "run", recorded),
        jt.log_capture_scope(log_v=10, log_silent=1) as logs,
    ):
        yield activity
    lines = [entry["msg"] for entry in logs]
    activity.planned = [line for line in lines if line.startswith("Planned")]
    activity.new_kernels = [line for line in lines if line.startswith(("Compiled", "Loaded"))]


def run(*variables):
    """Compute these Vars, and no others, in one plan."""
    with watch() as activity:
        jt.sync(variables, weak_sync=False)
    return activity


def bytes_allocated_by(compute):
    """The size of all the tensors that `compute` stores, even those that live within one plan."""
    with jt.flag_scope(use_stat_allocator=2):
        compute()
        return jt.flags.stat_allocator_total_alloc_byte


def address_of(var):
    return int(var.debug_msg().partition(")")[0].rpartition(",")[2], 16)


def _forget_the_target():
    host.host_target.cache_clear()
    kernel_cache.host_compiler.cache_clear()


@contextlib.contextmanager
def compiling_for(target):
    """Plan and schedule as on another CPU. LLVM still writes code that this one can run."""
    # The real threads are started first, and then share the work of the imagined ones.
    kernel_cache.load_driver()
    try:
        with (
            mock.patch.object(host, "CpuTarget", return_value=target),
            mock.patch.object(kernel_cache, "_loaded", {}),
            mock.patch.multiple(executor, _by_request={}, _by_references={}),
        ):
            _forget_the_target()
            assert host.host_target() == target
            yield
    finally:
        _forget_the_target()


def whole_numbers(*shape, dtype="float32", seed=0):
    """Small enough that sums of their products are exact in any order."""
    return np.random.default_rng([seed, *shape]).integers(-4, 5, shape).astype(dtype)


def stored(data):
    """A Var of the array's own dtype."""
    return jt.array(data, dtype=data.dtype.name)


@contextlib.contextmanager
def miscompiling(change):
    """New plans compile `change(kernel)` for each kernel, as a faulty template would."""
    choose = Executable._choose

    def wrongly(executable, uses):
        return [
            replace(x, schedule=replace(x.schedule, kernel=change(x.schedule.kernel)))
            for x in choose(executable, uses)
        ]

    with (
        mock.patch.object(Executable, "_choose", wrongly),
        mock.patch.multiple(executor, _by_request={}, _by_references={}),
    ):
        yield


def swapping(old, new):
    """A change for `miscompiling`: of an operator, or of the way that terms are combined."""

    def swapped(item):
        names = (name for name in ("op", "combine", "descending") if hasattr(item, name))
        return replace(item, **{n: new for n in names if getattr(item, n) == old})

    return lambda kernel: replace(
        kernel, values=tuple(map(swapped, kernel.values)), stores=tuple(map(swapped, kernel.stores))
    )
