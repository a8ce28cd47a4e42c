"""One log line for each execution of a kernel, in the words that Jittor's programs look for."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from jtvm.ir.expr import TRUE
from jtvm.ir.kernel import Apply, Fold, Kernel, Literal, Load, Order, Position, Prefix, Scalar
from jtvm.log import is_verbose, log
from jtvm.schedules.template import Schedule
from jtvm.tuner.tuners import braces
from jtvm.tuner.uses import MetKernels, Use

_FAMILIES = {1: "unary", 2: "binary", 3: "ternary"}

_announced = MetKernels()
_announced_calls: set[str] = set()


class KernelLog:
    """Announces the executions of one step of a plan. `entry` is the address of its code."""

    def __init__(self, use: Use, schedule: Schedule, entry: int) -> None:
        self._use = use
        self._schedule = schedule
        self._entry = entry
        self._has_run = False

    def announce(self) -> None:
        is_new = not self._has_run and _announced.is_new(self._use, self._schedule)
        self._has_run = True
        if not is_verbose():
            return
        channel, key = self._line
        if is_new:
            log("i", f"Jit op key not found: {key}", verbosity=10, channel=channel)
        else:
            kind = "op" if channel == "op.cc" else "fused op"
            message = f"Jit {kind} key found: {key} jit op entry: {self._entry:#x}"
            log("i", message, verbosity=100, channel=channel)

    @cached_property
    def _line(self) -> tuple[str, str]:
        return channel_and_key(self._use, self._schedule)


def announce_library_call(key: str) -> None:
    """For work that is no step of a plan."""
    if key in _announced_calls:
        log("i", f"Jit op key found: {key}", verbosity=100, channel="op.cc")
    else:
        _announced_calls.add(key)
        log("i", f"Jit op key not found: {key}", verbosity=10, channel="op.cc")


def channel_and_key(use: Use, schedule: Schedule) -> tuple[str, str]:
    """Where the kernel's executions are logged, and its key in words."""
    if (key := schedule.template.library_key(schedule.kernel)) is not None:
        return "op.cc", key
    channel, key, operators = "fused_op.cc", "", list(_operators(use.kernel))
    if isinstance(order := use.kernel.along_row, Order):
        types = f"«Tx:{use.kernel.values[order.source].dtype}«Ty:{order.dtype}"
        channel, key = "op.cc", f"argsort{types}«descending:{int(order.descending)}"
    elif not operators:
        operators = [f"copy«T:{use.kernel.operands[-1].dtype}"]
    return channel, (
        key
        + "".join(f"«opkey{n}:{operator}" for n, operator in enumerate(operators))
        + f"«template:{schedule.template.name}«config:{braces(dict(schedule.config))}"
        + f"«compile_options:{braces(dict(use.options))}"
    )


def _operators(kernel: Kernel) -> Iterator[str]:
    """The kernel's values as Jittor's operators, with its numbers first."""
    rank, values = len(kernel.extents), kernel.values
    for value in values:
        if isinstance(value, Scalar | Literal):
            yield f"array«T:{value.dtype}"
            yield f"broadcast_to«Tx:{value.dtype}«DIM:{rank}"
    for value, axes in zip(values, kernel.value_axes, strict=True):
        match value:
            case Load() if value.guard != TRUE or any(a.op != "axis" for a in value.offset.terms):
                yield f"reindex«Tx:{value.dtype}«DIM:{rank}"
            case Load() if len(axes) < rank:
                yield f"broadcast_to«Tx:{value.dtype}«DIM:{rank}"
            case Position(dtype):
                yield f"index«T:{dtype}«DIM:{rank}"
            case Apply(dtype, op, args):
                sources = "".join(
                    f"«T{name}:{values[n].dtype}"
                    for name, n in zip("cxy" if len(args) == 3 else "xy", args, strict=False)
                )
                yield f"{_FAMILIES[len(args)]}{sources}«Tz:{dtype}«OP:{op}"
            case Fold(dtype, combine):
                yield f"reduce«Tx:{dtype}«OP:{combine}«DIM:{rank}"
            case Prefix(dtype, combine):
                yield f"scan«Tx:{dtype}«OP:{combine}«DIM:{rank}"
    for store in kernel.stores:
        if store.combine:
            yield f"reindex_reduce«Tx:{values[store.value].dtype}«OP:{store.combine}«DIM:{rank}"
