"""What the templates of scans and sorts share on all devices. It needs no TVM."""

from __future__ import annotations

import dataclasses

from jtvm.ir import expr
from jtvm.ir.dtypes import ITEMSIZE, register_type
from jtvm.ir.kernel import Fold, Kernel, Order, Prefix, Store


def row_loop(kernel: Kernel) -> int:
    (row,) = kernel.reduced
    return row


def prefix_of(kernel: Kernel) -> Prefix:
    assert isinstance(kernel.along_row, Prefix)
    return kernel.along_row


def order_of(kernel: Kernel) -> Order:
    assert isinstance(kernel.along_row, Order)
    return kernel.along_row


def key_bits_of(kernel: Kernel) -> int:
    """Unsigned keys are sorted in the place of the elements. A half has the key of a float32."""
    dtype = kernel.values[order_of(kernel).source].dtype
    return 8 * ITEMSIZE[register_type(dtype)]


def key_type(kernel: Kernel) -> str:
    return f"uint{max(key_bits_of(kernel), 32)}"


def part_totals(kernel: Kernel, count: int, length: int, operand: int) -> Kernel:
    """For a scan, the reduction of each of the first `count` parts of `length` of each row.

    It has a further, last loop over the parts, which is the outermost in `operand`.
    """
    prefix, row, part = prefix_of(kernel), row_loop(kernel), len(kernel.extents)
    extents = [*(length if n == row else x.const for n, x in enumerate(kernel.extents)), count]
    axes = list(expr.axes_of(extents))
    axes[row] += axes[part] * length
    terms = kernel.with_indices(lambda x: x.substitute(axes)).values[: prefix.source + 1]
    return dataclasses.replace(
        kernel,
        extents=tuple(map(expr.const, extents)),
        values=(*terms, Fold(kernel.operands[operand].dtype, prefix.combine, prefix.source)),
        stores=(Store(operand, len(terms), expr.position_among([part, *kernel.kept], extents)),),
    )
