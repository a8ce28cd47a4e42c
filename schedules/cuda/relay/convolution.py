"""Gives cuDNN three packed tensors of one format, and copies only those that are not so."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from jtvm.ir import expr
from jtvm.ir.dtypes import HALVES, ITEMSIZE
from jtvm.ir.expr import TRUE, Expr
from jtvm.ir.kernel import Load, Store
from jtvm.schedules.cuda.relay.tensors import (
    Place,
    input_dtype,
    narrowed,
    plain_load,
    plain_store,
    result_dtype,
)
from jtvm.schedules.patterns.calls import operation_of
from jtvm.schedules.patterns.operations import TENSORS, Convolution, Match, Window
from jtvm.schedules.patterns.terms import Terms
from jtvm.schedules.staging import Stager, dense_offset, is_fixed

# The bytes that each tensor's address is a multiple of. The fast engines ask for that.
ALIGNMENT = 16


@dataclass(frozen=True)
class PackedConvolution:
    """All three tensors have one dtype and one format."""

    operation: Convolution
    has_channels_last: bool

    @property
    def dtype(self) -> str:
        return self.operation.dtype


def order_of(operation: Convolution, tensor: str, has_channels_last: bool) -> list[int]:
    """The axes of the tensor's shape, from the outermost to the innermost in memory."""
    order = list(range(len(operation.shape_of(tensor))))
    if has_channels_last:
        order.append(order.pop(-len(operation.windows) - 1))
    return order


def _spacings(window: Window, gap: int) -> Iterator[Window]:
    """The same window on longer lines, of whose pixels it meets only every `gap`th."""
    stride, before = window.stride * gap, window.before * gap
    span = (window.taps - 1) * window.dilation * gap + 1
    # A further pixel must neither take the place of padding nor make room for a further window.
    most = window.pixels * gap if window.after else window.places * stride + span - 1 - before
    dilation = window.dilation * gap if window.taps > 1 else 1
    for pixels in range((window.pixels - 1) * gap + 1, most + 1):
        yield Window(pixels, window.places, window.taps, stride, dilation, before)


def _whole_images(
    windows: Sequence[Window], strides: Sequence[int], unit: int
) -> Iterator[tuple[tuple[Window, ...], tuple[int, ...]]]:
    """A match has only the pixels that are met. These are the images that they may be part of.

    Each comes with the gaps between those pixels. `unit` is the stride of its innermost side.
    """
    if not windows:
        yield (), ()
        return
    gap, rest = divmod(strides[-1] or unit, unit)
    for last in _spacings(windows[-1], gap) if gap > 0 and not rest else ():
        for outer, gaps in _whole_images(windows[:-1], strides[:-1], unit * last.pixels):
            yield (*outer, last), (*gaps, gap)


class Format:
    """Which of a match's tensors lie in their operands as this format has them."""

    def __init__(self, terms: Terms, match: Match, dtype: str, has_channels_last: bool) -> None:
        self.has_channels_last = has_channels_last
        self._kernel, self._match = terms.kernel, match
        self.operation = dataclasses.replace(operation_of(match), dtype=dtype)
        *inputs, result = tuple(TENSORS[self.operation.direction])
        self.places: dict[str, Place | None] = {}
        for tensor, source in zip(inputs, match.inputs, strict=True):
            load = plain_load(terms.kernel, source.values, dtype)
            place = self._place(self.operation, tensor, load, source.indices)
            if load and not place and tensor == "x":
                place = self._in_larger_image(load, source.indices)
            self.places[tensor] = place
        store = plain_store(terms, dtype)
        self.places[result] = self._place(self.operation, result, store, match.indices)

    def _offset(self, operation: Convolution, tensor: str, indices: Sequence[Expr]) -> Expr:
        order = order_of(operation, tensor, self.has_channels_last)
        return dense_offset(indices, operation.shape_of(tensor), order)

    def _place(
        self,
        operation: Convolution,
        tensor: str,
        access: Load | Store | None,
        indices: Sequence[Expr],
    ) -> Place | None:
        if access is None:
            return None
        start = access.offset - self._offset(operation, tensor, indices)
        steps = (start.const, *start.terms.values())
        is_aligned = all(n * ITEMSIZE[operation.dtype] % ALIGNMENT == 0 for n in steps)
        is_whole = expr.inside(indices, operation.shape_of(tensor)) == TRUE
        return Place(access.operand, start) if is_fixed(start) and is_aligned and is_whole else None

    def _in_larger_image(self, load: Load, indices: Sequence[Expr]) -> Place | None:
        """It changes the operation to that on the whole image."""
        plain, sides = indices[:2], indices[2:]
        strides = [sum(load.offset.stride(n) or 0 for n in index.axes) for index in sides]
        unit = self.operation.shape_of("x")[1] if self.has_channels_last else 1
        size = self._kernel.operands[load.operand].size or 0
        for windows, gaps in _whole_images(self.operation.windows, strides, unit):
            whole = dataclasses.replace(self.operation, windows=windows)
            spaced = [index * gap for index, gap in zip(sides, gaps, strict=True)]
            place = self._place(whole, "x", load, [*plain, *spaced])
            if place and place.start.high + math.prod(whole.shape_of("x")) <= size:
                self.operation = whole
                return place
        return None

    @property
    def copied(self) -> int:
        missing = (tensor for tensor, place in self.places.items() if place is None)
        return sum(math.prod(self.operation.shape_of(tensor)) for tensor in missing)

    def staged(self, stager: Stager) -> list[Place]:
        operation, match, places = self.operation, self._match, []
        for (tensor, place), source in zip(self.places.items(), (*match.inputs, None), strict=True):
            if place is None:
                shape, indices = operation.shape_of(tensor), (source or match).indices
                place = Place(stager.temporary(operation.dtype, math.prod(shape)), expr.ZERO)
                offset = self._offset(operation, tensor, indices)
                if source:
                    values = narrowed(source.values, operation.dtype)
                    stager.copy(source.extents, values, place.operand, offset)
                else:
                    stager.finish(match.fold, place.operand, offset, expr.inside(indices, shape))
            places.append(place)
        return places


def staged_convolution(
    stager: Stager, terms: Terms, match: Match, arch: int
) -> tuple[PackedConvolution, list[Place]]:
    # cuDNN writes the dtype that it reads, so a sum that is wanted wider has its inputs widened.
    dtype = result_dtype(terms, input_dtype(terms, arch))
    preferred = dtype in HALVES
    formats = (Format(terms, match, dtype, is_last) for is_last in (preferred, not preferred))
    best = min(formats, key=lambda format: format.copied)
    return PackedConvolution(best.operation, best.has_channels_last), best.staged(stager)
