"""Copies the operands of a depthwise convolution or a pooling so that their channels are innermost.

Overlapping windows read each element several times, which repays the copy.
"""

from __future__ import annotations

from typing import NamedTuple

from jtvm.compiler.nest import Nest
from jtvm.compiler.plan import BufferSpec
from jtvm.ir import expr
from jtvm.ir.kernel import Load, Store
from jtvm.ir.layout import Layout
from jtvm.ir.sizes import smallest, typical
from jtvm.schedules.cpu.windows_template import FEWEST_CHANNELS, MOST_TAPS, overlaps


class Digit(NamedTuple):
    """A digit of the row-major position, with its stride in a buffer and in the copy."""

    extent: int
    old: int
    new: int


class Channels(NamedTuple):
    """The digit of a buffer that is to go innermost."""

    buffer: int
    extent: int
    stride: int


def under_windows(nest: Nest, has_batch: bool) -> list[Channels]:
    """Those of each operand, if the nest is a reduction over overlapping windows."""
    loop = _channel_loop(nest, has_batch)
    if loop is None:
        return []
    return [
        Channels(x.operand, nest.extents[loop], x.offset.stride(loop) or 0) for x in nest.loads()
    ]


def _channel_loop(nest: Nest, has_batch: bool) -> int | None:
    """For a reduction over overlapping windows, the loop that its vectors would run along."""
    for load in nest.loads():
        if pairs := overlaps(load.offset, nest.extents, nest.reduced):
            taken = {n for pair in pairs for n in pair} | load.guard.axes
            strides = {n: typical(load.offset.stride(n)) for n in nest.kept if n not in taken}
            free = [n for n, stride in strides.items() if stride]
            channel = min(free, key=lambda n: abs(strides[n]), default=None)
            if channel is None or (has_batch and channel == 0):
                return None
            taps = min(nest.estimate(nest.reduced), nest.estimate(set(nest.kept) - {channel}))
            channels = nest.extents[channel]
            is_wide = isinstance(channels, int) and channels >= FEWEST_CHANNELS
            return channel if is_wide and taps <= MOST_TAPS else None
    return None


def moved_innermost(spec: BufferSpec, extent: int, stride: int) -> tuple[Digit, ...] | None:
    """A buffer's digits as this one moves innermost. None if it is no digit, or is there."""
    if smallest(stride) < 1 or stride == 1:
        return None
    digits = list(spec.layout.digits) if spec.layout else [(spec.size, 1)]
    for cut in (stride, stride * extent):
        for n, (count, step) in enumerate(digits):
            if typical(step) < typical(cut) < typical(count * step):
                if cut % step or count * step % cut:
                    return None
                digits[n : n + 1] = [(count * step // cut, cut), (cut // step, step)]
                break
    if (extent, stride) not in digits:
        return None

    def moved(step: int) -> int:
        if step == stride:
            return 1
        return step * extent if typical(step) < typical(stride) else step

    return tuple(Digit(count, step, moved(step)) for count, step in digits)


def layout_of(digits: tuple[Digit, ...]) -> Layout | None:
    return Layout.of((digit.extent, digit.new) for digit in digits)


def copying(digits: tuple[Digit, ...], dtype: str, source: int, target: int) -> Nest:
    extents, old, new = zip(*digits, strict=True)
    nest, axes = Nest(extents, ()), expr.axes_of(extents)
    read, written = (expr.weighted_sum(zip(axes, steps, strict=True)) for steps in (old, new))
    nest.stores.append(Store(target, nest.add(Load(dtype, source, read)), written))
    return nest
