"""How a product is cut into slices, and a kernel's form for one slice."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from jtvm.ir import expr
from jtvm.ir.expr import TRUE, Expr
from jtvm.ir.kernel import Apply, Fold, Kernel, Literal, Load, Renaming, Scalar, Store, Value
from jtvm.ir.sizes import surely_at_most, typical


class Cut(NamedTuple):
    """A score as `slices` matrices of `rows`, in the order of memory. A row may be a matrix too."""

    slices: int
    rows: int


def digits_of(offset: Expr) -> list[int]:
    """The loops that a plain offset moves along, the outermost in memory first."""
    return sorted(offset.axes, key=lambda n: -typical(offset.stride(n) or 0))


def row_loops(kernel: Kernel, operands: Collection[int], cut: Cut) -> tuple[int, ...] | None:
    """The loops that count the rows of all slices, innermost first, if the operands agree on them.

    Only the innermost may be reduced, and only if it stays within a slice.
    """
    found = {
        _loops_in(kernel, access, cut) for access in kernel.accesses() if access.operand in operands
    }
    loops = found.pop() if len(found) == 1 else None
    if loops is None or kernel.is_scatter or kernel.along_row:
        return None
    inner, *outer = loops
    extent = kernel.volume([inner])
    removed = {*outer, *([inner] if extent != cut.rows else [])}
    kept = set(loops) - set(kernel.reduced)
    if extent % cut.rows != 0 or not removed <= kept:
        return None
    # Two slices must never write one element.
    if not all(kept <= store.offset.axes for store in kernel.stores):
        return None
    if contraction := kernel.contraction:
        rows = set(kernel.kept) - kernel.value_axes[contraction.columns]
        if contraction.axis in removed or not rows - set(outer):
            return None
    return loops


def _loops_in(kernel: Kernel, access: Load | Store, cut: Cut) -> tuple[int, ...] | None:
    size, all_rows = kernel.operands[access.operand].size or 0, cut.slices * cut.rows
    if access.guard != TRUE or size % all_rows != 0:
        return None
    pitch, rest, loops = size // all_rows, access.offset, []
    step = pitch
    while step != size:
        loop = next((n for n in rest.axes if rest.stride(n) == step), None)
        if loop is None:
            return None
        loops.append(loop)
        rest -= expr.axis(loop, kernel.volume([loop])) * step
        step *= kernel.volume([loop])
    is_within_a_row = surely_at_most(0, rest.low) and surely_at_most(rest.high + 1, pitch)
    return tuple(loops) if is_within_a_row and rest.axes.isdisjoint(loops) else None


def can_add_up(kernel: Kernel) -> bool:
    """Whether the kernel's results over some rows and over the others add up to those over all."""

    def is_linear(number: int) -> bool:
        value = kernel.values[number]
        if isinstance(value, Apply) and value.op == "multiply":
            varying = [n for n in value.args if not isinstance(kernel.values[n], Literal | Scalar)]
            return len(varying) == 1 and is_linear(varying[0])
        return isinstance(value, Fold) and value.combine == "add"

    return kernel.contraction is not None and all(
        is_linear(store.value) and kernel.operands[store.operand].dtype in ("float32", "float64")
        for store in kernel.stores
    )


def sliced(
    kernel: Kernel, loops: Sequence[int], cut: Cut, block: int, private: Collection[int]
) -> Kernel:
    """The kernel for `block` rows of one slice. Two more arguments say which slice, from which row.

    The `private` operands hold only that block. A sum over the rows is added to what the earlier
    blocks have left.
    """
    number = expr.argument(kernel.arguments, 0, cut.slices - 1)
    first_row = expr.argument(kernel.arguments + 1, 0, cut.rows - block)
    inner, *outer = loops
    extents = [block if n == inner else x.const for n, x in enumerate(kernel.extents)]
    left = [n for n in range(len(extents)) if n not in outer]
    local = [expr.ZERO] * len(extents)
    for new, old in enumerate(left):
        local[old] = expr.axis(new, extents[old])
    real = list(local)
    counts = [kernel.volume([inner]) // cut.rows, *(kernel.volume([n]) for n in outer)]
    *digits, within = expr.unflatten(number, counts[::-1])
    real[inner] += within * cut.rows + first_row
    for n, digit in zip(reversed(outer), digits, strict=True):
        real[n] = digit

    def renaming(item: Value | Store) -> Renaming:
        axes = local if isinstance(item, Load | Store) and item.operand in private else real
        return Renaming(index=lambda x: x.substitute(axes))

    def block_size(size: int | None) -> int:
        return (size or 0) // math.prod(cut) * block

    contraction = kernel.contraction
    part = Kernel(
        extents=tuple(expr.const(extents[n]) for n in left),
        reduced=tuple(map(left.index, kernel.reduced)),
        operands=tuple(
            dataclasses.replace(x, size=block_size(x.size), layout=None) if n in private else x
            for n, x in enumerate(kernel.operands)
        ),
        values=tuple(renaming(value).value(value) for value in kernel.values),
        stores=tuple(renaming(store).store(store) for store in kernel.stores),
        arguments=kernel.arguments + 2,
        contraction=contraction
        and dataclasses.replace(contraction, axis=left.index(contraction.axis)),
    )
    is_partial = inner in kernel.reduced and block != cut.rows
    return _adding_up(part, expr.non_negative(first_row - 1)) if is_partial else part


def _adding_up(kernel: Kernel, is_later: Expr) -> Kernel:
    values, stores = list(kernel.values), []
    for store in kernel.stores:
        dtype = values[store.value].dtype
        values.append(Load(dtype, store.operand, store.offset, is_later))
        values.append(Apply(dtype, "add", (len(values) - 1, store.value)))
        stores.append(dataclasses.replace(store, value=len(values) - 1))
    return dataclasses.replace(kernel, values=tuple(values), stores=tuple(stores))
