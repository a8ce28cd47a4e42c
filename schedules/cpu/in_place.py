"""When a contraction reads its columns where they lie, rather than pack them. It needs no TVM."""

from __future__ import annotations

from itertools import pairwise

from jtvm.ir.dtypes import ITEMSIZE
from jtvm.ir.kernel import Kernel, Load
from jtvm.ir.layout import ALIGNMENT
from jtvm.schedules.cpu.product import Product
from jtvm.schedules.cpu.target import CpuTarget

# Packing pays once an element is read for more rows than this: at any pitch, at one that does not
# crowd a few sets of the caches, and at one that also keeps vectors within cache lines.
_ROWS_AT_ANY_PITCH, _ROWS_IF_SPREAD, _ROWS_IF_ALIGNED = 8, 32, 128
_CROWDING_BYTES = 1024
# Fewer are packed within the L1 cache, at next to no cost.
_FEWEST_ELEMENTS = 8192
_SHORTEST_RUN_BYTES = 1024


def even_pitch(kernel: Kernel, product: Product) -> int | None:
    """The distance between steps, if the column operand is a stored matrix, columns innermost."""
    assert kernel.contraction is not None
    load = kernel.values[kernel.contraction.columns]
    if not isinstance(load, Load) or kernel.stride(load.offset, product.column) != 1:
        return None
    strides = [(kernel.stride(load.offset, n), kernel.volume([n])) for n in product.depth]
    is_even = all(
        inner is not None and outer == inner * extent
        for (outer, _), (inner, extent) in pairwise(strides)
    )
    return strides[-1][0] if is_even else None


def is_faster_in_place(rows: int, elements: int, pitch_bytes: int) -> bool:
    most = _ROWS_IF_SPREAD if pitch_bytes % ALIGNMENT else _ROWS_IF_ALIGNED
    most = most if pitch_bytes % _CROWDING_BYTES else _ROWS_AT_ANY_PITCH
    return rows <= most and elements >= _FEWEST_ELEMENTS


def is_streamed(kernel: Kernel, product: Product, target: CpuTarget) -> bool:
    """Whether so few rows read so large a matrix, in place, that memory alone sets the pace."""
    if even_pitch(kernel, product) is None or kernel.volume(product.rows) > _ROWS_AT_ANY_PITCH:
        return False
    columns, itemsize = kernel.volume([product.column]), ITEMSIZE[product.dtype]
    is_wide = columns * itemsize >= _SHORTEST_RUN_BYTES
    return is_wide and kernel.volume(product.depth) * columns * itemsize > 2 * target.l2_bytes
