"""What the loops of a scatter do to its target, and rewrites that follow. It needs no TVM."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from jtvm.ir import expr
from jtvm.ir.dtypes import identity_of
from jtvm.ir.expr import Expr
from jtvm.ir.kernel import ASSIGN, Apply, Fold, Kernel, Literal, Load, Position, Store, Value
from jtvm.schedules.loops import collapsed, keep_loops, memory_order, pruned

# Before a store's combiner, it says that other threads may combine into the same element.
ATOMIC = "atomic."
COMPARE_AND_SWAP = "atomicCAS"

_WORDS = ("int32", "uint32", "int64", "uint64")
_NATIVE = {
    "add": ("atomicAdd", (*_WORDS, "float32", "float64")),
    "maximum": ("atomicMax", _WORDS),
    "minimum": ("atomicMin", _WORDS),
    "bitwise_and": ("atomicAnd", _WORDS),
    "bitwise_or": ("atomicOr", _WORDS),
    "bitwise_xor": ("atomicXor", _WORDS),
}
# From this length, threads follow the target rather than the values.
_SHORTEST_RUN = 8


def atomic_for(combine: str, dtype: str) -> str:
    name, dtypes = _NATIVE.get(combine, ("", ()))
    return name if dtype in dtypes else COMPARE_AND_SWAP


def free_loops(kernel: Kernel) -> tuple[int, ...]:
    """Those whose values all go to one element, and can be combined before they do."""
    (store,) = kernel.stores
    moving = kernel.axes_of(store.offset)
    return () if store.combine == ASSIGN else tuple(n for n in kernel.reduced if n not in moving)


def column_loops(kernel: Kernel) -> tuple[int, ...]:
    """The kept loops along which the same values collide at every step, in the target's order."""
    (store,) = kernel.stores
    guarded = kernel.axes_of(store.guard)
    linear = (n for n in kernel.kept if kernel.stride(store.offset, n) and n not in guarded)
    return tuple(memory_order(kernel, linear, [store.offset]))


def key_of(kernel: Kernel) -> Expr:
    """The offset in the first column. Values collide where it is equal."""
    axes, columns = expr.axes_of(kernel.lengths), column_loops(kernel)
    first = [expr.ZERO if n in columns else axis for n, axis in enumerate(axes)]
    return kernel.stores[0].offset.substitute(first)


def appended(values: list[Value], value: Value) -> int:
    values.append(value)
    return len(values) - 1


def on_loops(
    kernel: Kernel, loops: Sequence[int], values: Sequence[Value], stores: Sequence[Store]
) -> Kernel:
    """A map over some of the kernel's loops."""
    changed = dataclasses.replace(kernel, reduced=(), values=tuple(values), stores=tuple(stores))
    return keep_loops(pruned(changed), loops, kernel.lengths)


def folded(kernel: Kernel) -> Kernel:
    """A reduction over the free loops, whose results still collide."""
    (store,) = kernel.stores
    free, values, guard = free_loops(kernel), list(kernel.values), store.guard
    term, dtype, combine = store.value, values[store.value].dtype, str(store.combine)
    if not kernel.axes_of(guard).isdisjoint(free):
        holds = appended(values, Position("bool", guard))
        nothing = appended(values, Literal(dtype, identity_of(combine, dtype)))
        term = appended(values, Apply(dtype, "select", (holds, term, nothing)))
        flag = appended(values, Apply("int32", "cast", (holds,)))
        guard = expr.less(
            expr.ZERO, expr.value_of(appended(values, Fold("int32", "maximum", flag)))
        )
    total = appended(values, Fold(dtype, combine, term))
    once = dataclasses.replace(store, value=total, guard=guard)
    return dataclasses.replace(kernel, reduced=free, values=tuple(values), stores=(once,))


def folded_apart(kernel: Kernel, temporary: Callable[[str, int], int]) -> tuple[Kernel, Kernel]:
    """That reduction into temporaries, and the scatter that reads them."""
    first, extents = folded(kernel), kernel.lengths
    place = expr.position_among(memory_order(first, first.kept), extents)
    values, stores = list(first.values), []
    for n in first.folds:
        operand = temporary(values[n].dtype, first.volume(first.kept))
        values[n] = Load(values[n].dtype, operand, place)
        stores.append(Store(operand, n, place))
    second = dataclasses.replace(kernel, values=tuple(values), stores=first.stores)
    return (
        pruned(dataclasses.replace(first, stores=tuple(stores))),
        keep_loops(pruned(second), first.kept, extents),
    )


def with_atomics(kernel: Kernel, hoists: bool) -> Kernel:
    """As a reduction or a map that stores by atomics, with its loops in the threads' order."""
    kernel = folded(kernel) if hoists else dataclasses.replace(kernel, reduced=())
    (store,), extents = kernel.stores, kernel.lengths
    order = memory_order(kernel, range(len(extents)))
    if not hoists:
        order.sort(
            key=lambda n: kernel.stride(store.offset, n) == 1 and extents[n] >= _SHORTEST_RUN
        )
    atomic = dataclasses.replace(store, combine=f"{ATOMIC}{store.combine}")
    return collapsed(keep_loops(dataclasses.replace(kernel, stores=(atomic,)), order, extents))
