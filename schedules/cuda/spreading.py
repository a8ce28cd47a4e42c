"""Rewrites a kernel's loops as those of threads and their lanes. It needs no TVM."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence

from jtvm.ir import expr
from jtvm.ir.dtypes import ITEMSIZE
from jtvm.ir.expr import Expr
from jtvm.ir.kernel import Kernel, Load, Store, Value, sources_of
from jtvm.schedules.cuda.target import VECTOR_BYTES
from jtvm.schedules.estimates import cost_per_point

# The loop over the neighbouring elements that one thread takes at once.
LANE = 0
LANES = (1, 2, 4, 8)
_MOST_INSTRUCTIONS = 1200
_MOST_ELEMENTS = 96


def widest_lanes(kernel: Kernel) -> int:
    """Enough that the narrowest of the large operands fills a thread's widest load."""
    reach = {access: len(kernel.axes_of(access.offset)) for access in kernel.accesses()}
    large = (access for access, count in reach.items() if count == max(reach.values()))
    narrowest = min(ITEMSIZE[kernel.operands[access.operand].dtype] for access in large)
    # Each lane is one more copy of the code, with registers of its own.
    most = min(VECTOR_BYTES // narrowest, _MOST_INSTRUCTIONS // cost_per_point(kernel))
    return max(n for n in LANES if n <= max(min(most, _MOST_ELEMENTS // len(reach)), 1))


def in_lanes(axis: int, count: int | None, lanes: int) -> Expr:
    """A position, from a loop over `count` vectors and the loop over their lanes."""
    return expr.axis(axis, count) * lanes + expr.axis(LANE, lanes)


def spread(
    kernel: Kernel,
    positions: Mapping[tuple[int, ...], Expr],
    extents: Sequence[int],
    reduced: Sequence[int] = (),
) -> Kernel:
    """The kernel on new loops. Each group of its old ones is given by its row-major position."""
    old = kernel.lengths
    digits = [expr.ZERO] * len(old)
    for group, position in positions.items():
        for n, digit in zip(group, expr.unflatten(position, [old[n] for n in group]), strict=True):
            digits[n] = digit

    def moved(x: Expr) -> Expr:
        """What walks a whole group at one stride needs no division."""
        direct = expr.ZERO
        for group, position in positions.items():
            stride = x.stride(group[-1]) if group else None
            rest = x - expr.position_among(group, old) * (stride or 0)
            if stride and rest.axes.isdisjoint(group):
                x, direct = rest, direct + position * stride
        return x.substitute(digits) + direct

    return dataclasses.replace(
        kernel.with_indices(moved),
        extents=tuple(map(expr.const, extents)),
        reduced=tuple(reduced),
        contraction=None,
    )


def is_vector(kernel: Kernel, access: Load | Store, lanes: int) -> bool:
    """Whether the lanes are neighbours in memory, the first at a multiple of their number."""
    if lanes == 1 or kernel.stride(access.offset, LANE) != 1:
        return False
    start = access.offset - expr.axis(LANE, lanes)
    is_aligned = all(n % lanes == 0 for n in (start.const, *start.terms.values()))
    return is_aligned and _holds_for_all_or_none(kernel, access.guard, lanes)


def _holds_for_all_or_none(kernel: Kernel, guard: Expr, lanes: int) -> bool:
    """A bound may lie between two vectors, as those of a concatenation's parts often do."""
    if LANE not in kernel.axes_of(guard):
        return True
    atom = guard.atom
    if atom and atom.op == "and":
        return all(_holds_for_all_or_none(kernel, part, lanes) for part in atom.args)
    if not atom or atom.op != "ge0" or (step := kernel.stride(atom.args[0], LANE)) is None:
        return False
    first = atom.args[0] - expr.axis(LANE, lanes) * step
    is_within_one = first.const // lanes == (first.const + step * (lanes - 1)) // lanes
    return is_within_one and all(n % lanes == 0 for n in first.terms.values())


def needed_until(
    values: Sequence[Value], roots: Iterable[int], is_given: Callable[[int], bool]
) -> tuple[set[int], set[int]]:
    """What must be computed for the roots, and the given values that this reads."""
    computed: set[int] = set()
    given: set[int] = set()
    stack = list(roots)
    while stack:
        n = stack.pop()
        if is_given(n):
            given.add(n)
        elif n not in computed:
            computed.add(n)
            stack += sources_of(values[n])
    return computed, given
