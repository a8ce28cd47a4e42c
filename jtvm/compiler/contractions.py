"""Finds contractions by structure: a sum of a product whose factors each have a result loop."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from jtvm.compiler.nest import Nest
from jtvm.ir.dtypes import ITEMSIZE
from jtvm.ir.integers import ceil_div
from jtvm.ir.kernel import Apply, Contraction, Fold, Load, axes_of_values, loads_of

# Smaller sums are faster as plain reductions, and fuse with more.
_SHALLOWEST = 4

# In cycles for each element: packing it, by where it lies, and reading a result in an odd layout.
_CONTIGUOUS, _TRANSPOSED, _GATHERED = 0.15, 0.4, 1.5
_ODD_LAYOUT = 2.0
# A matrix of so many elements comes from memory, and a few rows have no work to hide that behind.
_BEYOND_CACHES = 1 << 22


@dataclass(frozen=True)
class _Factor:
    value: int
    axes: frozenset[int]
    loads: list[Load]
    # Whether it is a constant that will be laid out as the kernel likes.
    is_movable: bool

    def is_contiguous_along(self, axis: int) -> bool:
        return all(load.offset.stride(axis) in (0, 1) for load in self.loads)

    def slides_over(self, nest: Nest) -> bool:
        """Whether it is an image with its channels innermost, read through overlapping windows."""
        if len(self.loads) != 1:
            return False
        strides = {n: abs(self.loads[0].offset.stride(n) or 0) for n in self.axes}
        has_channels = any(step == 1 and nest.estimate([n]) >= 16 for n, step in strides.items())
        return has_channels and len(set(strides.values())) < len(strides)


def find_contraction(
    nest: Nest, fold: int, vector_bytes: int, movable: Collection[int] = ()
) -> Contraction | None:
    """The contraction, with the loop that is cheapest to run in the lanes of vectors."""
    total = nest.values[fold]
    if not isinstance(total, Fold) or total.combine != "add":
        return None
    product = nest.values[total.source]
    if not isinstance(product, Apply) or product.op != "multiply":
        return None
    if nest.estimate(nest.reduced) < _SHALLOWEST:
        return None
    value_axes = axes_of_values(nest.values, frozenset(nest.kept))
    factors = []
    for value in product.args:
        loads = list(loads_of(nest.values, [value]).values())
        is_movable = loads == [nest.values[value]] and loads[0].operand in movable
        factors.append(_Factor(value, value_axes[value], loads, is_movable))
    first, second = factors
    if not (first.axes - second.axes - nest.reduced and second.axes - first.axes - nest.reduced):
        return None
    lanes = vector_bytes // max(ITEMSIZE[total.dtype], 4)
    choices = [
        (_cycles(nest, rows, columns, axis, lanes), rows.value, columns.value, axis)
        for rows, columns in ((first, second), (second, first))
        for axis in sorted(columns.axes - rows.axes - nest.reduced)
    ]
    _, rows_value, columns_value, axis = min(choices)
    # A depthwise convolution has little of a matrix product, and channels that fill a vector.
    channels = [n for n in (first.axes & second.axes) - nest.reduced if nest.estimate([n]) >= lanes]
    larger = max(factors, key=lambda factor: nest.estimate(factor.axes))
    narrowest = min(
        nest.estimate(a.axes - b.axes - nest.reduced) for a, b in (factors, factors[::-1])
    )
    if narrowest <= 4 and any(map(larger.is_contiguous_along, channels)):
        return None
    return Contraction(fold, rows_value, columns_value, axis)


def _cycles(nest: Nest, rows: _Factor, columns: _Factor, axis: int, lanes: int) -> float:
    own_rows, own_columns = (
        a.axes - b.axes - nest.reduced for a, b in ((rows, columns), (columns, rows))
    )
    results, depth = nest.estimate(nest.kept), nest.estimate(nest.reduced)
    height, width = nest.estimate(set(nest.kept) - columns.axes), nest.estimate([axis])
    packed = results // height * depth
    vectors = ceil_div(width, lanes)
    multiplying = packed // width * vectors * max(height, 4) * (0.5 if vectors > 1 else 0.65)

    if columns.is_movable or columns.is_contiguous_along(axis):
        packing = packed * max(_CONTIGUOUS, 1.5 / width)
    elif any(
        n in columns.axes and nest.estimate([n]) >= 8 and columns.is_contiguous_along(n)
        for n in nest.reduced
    ):
        waits_for_memory = height <= lanes and width * depth >= _BEYOND_CACHES
        packing = packed * _TRANSPOSED * (2 if waits_for_memory else 1)
    else:
        packing = packed * _GATHERED
    if columns.slides_over(nest):
        # As the rows, an image is read where it lies, and Winograd's algorithm applies.
        multiplying *= 1.5
    if len(rows.loads) != 1 or rows.loads[0].guard.axes:
        packing += results // width * depth * _TRANSPOSED

    # Features and channels are the one loop of their factor. Readers expect them innermost.
    is_usual = (
        len(own_columns) == 1
        if len(own_rows) != len(own_columns)
        else axis == max(own_rows | own_columns)
    )
    return multiplying + packing + (0 if is_usual else results * _ODD_LAYOUT)


def along(nest: Nest, contraction: Contraction, axis: int) -> Contraction:
    """The contraction with its result contiguous along `axis`, if one factor has that alone."""
    axes = axes_of_values(nest.values, frozenset(nest.kept))
    factors = contraction.rows, contraction.columns
    for rows, columns in (factors, factors[::-1]):
        if axis in axes[columns] - axes[rows]:
            return Contraction(contraction.fold, rows, columns, axis)
    return contraction
