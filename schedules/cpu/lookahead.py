"""Fetches the next block of the column operand while this one is being multiplied.

With few rows, as in inference on one image, a weight is used only a few dozen times, and packing
would spend as long waiting for memory as the tiles take.
"""

from __future__ import annotations

from jtvm.ir.dtypes import ITEMSIZE
from jtvm.ir.kernel import Kernel, Load
from jtvm.ir.sizes import typical
from jtvm.schedules.cpu.in_place import even_pitch
from jtvm.schedules.cpu.point import Point
from jtvm.schedules.cpu.product import Product
from jtvm.schedules.cpu.program import Frame
from jtvm.schedules.cpu.target import CACHE_LINE
from jtvm.schedules.tir import Integer, PrimExpr, Span, int64, tirx

_FEWEST_WEIGHTS = 1 << 17
_MOST_ROWS = 100


def _streamed_weights(kernel: Kernel, product: Product) -> Load | None:
    """The column operand, if it is large, is stored as it is, and few rows read it."""
    assert kernel.contraction is not None
    weights = kernel.values[kernel.contraction.columns]
    if not isinstance(weights, Load) or kernel.with_sizes(typical) != kernel:
        return None
    if any(atom.op != "axis" for atom in weights.offset.terms):
        return None
    is_large = kernel.volume([*product.depth, product.column]) >= _FEWEST_WEIGHTS
    return weights if is_large and kernel.volume(product.rows) <= _MOST_ROWS else None


class Lookahead:
    """Each strip of a task fetches its share of the steps of the block that comes next."""

    def __init__(self, frame: Frame, product: Product, width: int, steps: int, strips: int) -> None:
        kernel = frame.kernel
        self._frame, self._product, self._steps = frame, product, steps
        pitch = even_pitch(kernel, product)
        self._weights = weights = None if pitch is None else _streamed_weights(kernel, product)
        if pitch is None or weights is None:
            return
        self._itemsize = ITEMSIZE[kernel.operands[weights.operand].dtype]
        self._step_bytes, self._panel_bytes = (n * self._itemsize for n in (pitch, width))
        self._shift = strips.bit_length() - 1

    def aim(
        self, point: Point, strip: Integer, block: Integer, blocks: Span, columns: Span
    ) -> None:
        """After the last of the task's `blocks` comes the first, of the columns that follow."""
        if self._weights is None:
            return
        builder, product = self._frame.builder, self._product
        is_last = tirx.EQ(int64(block + 1), int64(blocks[1]))
        following = tirx.Select(is_last, int64(blocks[0]), int64(block + 1))
        column = tirx.Select(is_last, int64(columns[1]), int64(columns[0]))
        corner = point.at({**dict.fromkeys(product.depth, 0), product.column: column})
        share = tirx.BitwiseAnd(int64(strip), int64((1 << self._shift) - 1))
        step = following * self._steps + share * (self._steps >> self._shift)
        start = corner.index(self._weights.offset) * self._itemsize + step * self._step_bytes
        self._start: PrimExpr = builder.let(self._frame.addresses[self._weights.operand] + start)

    def fetch(self, panel: Integer, step: Integer) -> None:
        if self._weights is not None:
            row = tirx.RShift(int64(step), int64(self._shift))
            address = self._start + panel * self._panel_bytes + row * self._step_bytes
            for line in range(0, self._panel_bytes, CACHE_LINE):
                self._frame.builder.prefetch(address + line, is_urgent=False)
