"""Rewrites of a kernel's loops that templates choose from. None of them needs TVM."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterable, Sequence

from jtvm.ir import expr
from jtvm.ir.expr import Expr
from jtvm.ir.kernel import (
    Fold,
    Kernel,
    Load,
    Operand,
    Position,
    Renaming,
    Store,
    Value,
    needed_by,
    sources_of_all,
)
from jtvm.ir.layout import Layout
from jtvm.ir.sizes import typical
from jtvm.schedules.estimates import estimated_volume

LARGEST_EXTENT = 1 << 40


def memory_order(kernel: Kernel, axes: Iterable[int], offsets: Sequence[Expr] = ()) -> list[int]:
    """`axes` from the outermost to the innermost in the memory of the largest access."""
    stores_first = [access.offset for access in kernel.accesses()][::-1]
    offsets = offsets or sorted(stores_first, key=lambda x: -estimated_volume(kernel, x.axes))

    def distance(n: int) -> float:
        for offset in offsets:
            if stride := kernel.stride(offset, n):
                return float(abs(typical(stride)))
        return float("inf")

    return sorted(axes, key=distance, reverse=True)


def keep_loops(kernel: Kernel, order: Sequence[int], extents: Sequence[int]) -> Kernel:
    """The kernel with only the loops of `order`, in that order. The others stay at 0."""
    axes = [expr.ZERO] * len(kernel.extents)
    for new, old in enumerate(order):
        axes[old] = expr.axis(new, extents[old])
    contraction = kernel.contraction
    return dataclasses.replace(
        kernel.with_indices(lambda x: x.substitute(axes)),
        extents=tuple(expr.const(extents[n]) for n in order),
        reduced=tuple(new for new, old in enumerate(order) if old in kernel.reduced),
        contraction=contraction
        and dataclasses.replace(contraction, axis=order.index(contraction.axis)),
    )


def collapsed(kernel: Kernel) -> Kernel:
    """Loops that walk memory as one become one, and all go in the order of memory."""
    expressions = set(kernel.expressions())
    count = len(kernel.extents)
    strides = [[x.stride(n) for x in expressions] for n in range(count)]
    extents = kernel.lengths
    # A scatter's serial loops must keep their order, since the last value wins.
    alive = list(range(count)) if kernel.is_scatter else memory_order(kernel, range(count))
    fixed = kernel.contraction.axis if kernel.contraction else None

    def continues(outer: int, inner: int) -> bool:
        if outer == fixed or (outer in kernel.reduced) != (inner in kernel.reduced):
            return False
        if kernel.is_scatter and alive.index(outer) + 1 != alive.index(inner):
            return False
        pairs = zip(strides[outer], strides[inner], strict=True)
        return all(b is not None and a == b * extents[inner] for a, b in pairs)

    while pair := next((p for p in itertools.permutations(alive, 2) if continues(*p)), None):
        extents[pair[1]] *= extents[pair[0]]
        alive.remove(pair[0])
    operands = tuple(Operand(operand.dtype) for operand in kernel.operands)
    return dataclasses.replace(keep_loops(kernel, alive, extents), operands=operands)


def with_one_loop(kernel: Kernel) -> Kernel:
    """A kernel of one element as the first step of a loop, like its siblings of other sizes."""
    step = expr.axis(0, None)
    values = tuple(
        dataclasses.replace(v, offset=v.offset + step) if isinstance(v, Load) else v
        for v in kernel.values
    )
    stores = tuple(dataclasses.replace(s, offset=s.offset + step) for s in kernel.stores)
    operands = tuple(Operand(operand.dtype) for operand in kernel.operands)
    return Kernel((expr.const(1),), (), operands, values, stores, kernel.arguments)


def is_affine_map(kernel: Kernel) -> bool:
    """Whether the kernel is elementwise over operands that it walks at constant strides."""
    if kernel.reduced or kernel.is_scatter:
        return False
    if any(isinstance(v, Position) and v.dtype == "bool" for v in kernel.values):
        return False
    if any(access.guard != expr.TRUE for access in kernel.accesses()):
        return False
    return all(atom.op in ("axis", "arg") for x in kernel.expressions() for atom in x.terms)


def for_every_size(kernel: Kernel) -> tuple[Kernel, tuple[int, ...]]:
    """An affine map with its extents, offsets and strides as further arguments, and their values.

    Only the strides 0 and 1 stay, which decide how a vector is loaded.
    """
    numbers: list[int] = []

    def argument(number: int) -> Expr:
        numbers.append(number)
        return expr.argument(kernel.arguments + len(numbers) - 1, -LARGEST_EXTENT, LARGEST_EXTENT)

    extents = tuple(argument(extent.const) for extent in kernel.extents)
    general: dict[Expr, Expr] = {}
    for x in kernel.expressions():
        if x.is_const and x.const in (0, 1):
            general[x] = x
        elif x not in general:
            general[x] = argument(x.const) if x.const else expr.ZERO
            for atom, factor in x.terms.items():
                if atom.op == "axis":
                    variable = expr.axis(atom.data[0], None)
                else:
                    variable = expr.argument(atom.data[0], -LARGEST_EXTENT, LARGEST_EXTENT)
                general[x] += variable if factor == 1 else variable * argument(factor)
    changed = kernel.with_indices(general.__getitem__)
    total = kernel.arguments + len(numbers)
    return dataclasses.replace(changed, extents=extents, arguments=total), tuple(numbers)


def for_every_start(kernel: Kernel) -> tuple[Kernel, tuple[int, ...]]:
    """A scatter with its start as an argument, so that the pieces of a concat share one kernel."""
    (store,) = kernel.stores
    start = expr.argument(kernel.arguments, -LARGEST_EXTENT, LARGEST_EXTENT)
    moved = dataclasses.replace(store, offset=store.offset - store.offset.const + start)
    general = dataclasses.replace(kernel, stores=(moved,), arguments=kernel.arguments + 1)
    return general, (store.offset.const,)


def for_every_slice(kernel: Kernel, apart_from: Collection[int]) -> tuple[Kernel, tuple[int, ...]]:
    """With the starts of far slices as arguments, so that the turns of a loop share one kernel."""
    values, numbers = list(kernel.values), list[int]()
    for n, value in enumerate(values):
        if isinstance(value, Load) and n not in apart_from and value.guard == expr.TRUE:
            start, offset = value.offset.const, value.offset
            if typical(start) > typical(offset.high - offset.low):
                slot = kernel.arguments + len(numbers)
                moved = offset - start + expr.argument(slot, 0, LARGEST_EXTENT)
                values[n] = dataclasses.replace(value, offset=moved)
                numbers.append(start)
    total = kernel.arguments + len(numbers)
    return dataclasses.replace(kernel, values=tuple(values), arguments=total), tuple(numbers)


def moving_kernel(layout: Layout, itemsize: int, is_to_row_major: bool) -> Kernel:
    """A copy between a layout and row-major."""
    dtype, axes = f"uint{8 * itemsize}", expr.axes_of(layout.extents)
    laid_out = expr.weighted_sum(zip(axes, layout.strides, strict=True))
    row_major = expr.flatten(axes, layout.extents)
    read, written = (laid_out, row_major) if is_to_row_major else (row_major, laid_out)
    extents, operands = tuple(map(expr.const, layout.extents)), (Operand(dtype),) * 2
    return Kernel(extents, (), operands, (Load(dtype, 0, read),), (Store(1, 0, written),))


def pruned(kernel: Kernel) -> Kernel:
    """Without the values that no store needs."""
    roots = sources_of_all(kernel.stores)
    needed = needed_by(kernel.values, roots, through_folds=True)
    renaming = Renaming({old: new for new, old in enumerate(needed)})
    values = tuple(renaming.value(kernel.values[n]) for n in needed)
    return dataclasses.replace(
        kernel, values=values, stores=tuple(map(renaming.store, kernel.stores))
    )


def inner_stores(kernel: Kernel) -> list[Store]:
    """The stores that run in the reduced loops. The rest run once they have ended."""
    return [s for s in kernel.stores if not kernel.axes_of(s.offset).isdisjoint(kernel.reduced)]


def in_parts(
    kernel: Kernel, parts: int, wide: Callable[[str], str], temporary: Callable[[str, int], int]
) -> tuple[Kernel, Kernel]:
    """A one-pass reduction as two kernels, so that threads can share the reduced loops.

    The first has a further, last loop over the parts, and stores each part's folds as `wide`
    types; its template decides what a part covers. The second folds the parts, and finishes.
    """
    part, kept = len(kernel.extents), list(kernel.kept)
    extents = [*kernel.lengths, parts]
    axes = [part, *kept]
    offset = expr.position_among(axes, extents)
    operands, early = list(kernel.operands), inner_stores(kernel)
    first_values, first_stores = list(kernel.values), list(early)
    second_values: list[Value] = []
    numbers: list[int] = []
    for n, value in enumerate(kernel.values):
        if isinstance(value, Fold):
            dtype = wide(value.dtype)
            operand = temporary(dtype, parts * kernel.volume(kept))
            operands.append(Operand(dtype))
            first_values[n] = Fold(dtype, value.combine, value.source)
            first_stores.append(Store(operand, n, offset))
            second_values.append(Load(dtype, operand, offset))
            value = Fold(value.dtype, value.combine, len(second_values) - 1)
        else:
            value = Renaming(numbers).value(value)
        second_values.append(value)
        numbers.append(len(second_values) - 1)
    first = dataclasses.replace(
        kernel,
        extents=tuple(map(expr.const, extents)),
        operands=tuple(operands),
        values=tuple(first_values),
        stores=tuple(first_stores),
    )
    late = tuple(Renaming(numbers).store(store) for store in kernel.stores if store not in early)
    second = dataclasses.replace(
        first, reduced=(part,), values=tuple(second_values), stores=late, contraction=None
    )
    return first, keep_loops(pruned(second), axes, extents)
