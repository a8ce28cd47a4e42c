"""Sees a 3x3 convolution of stride 1, or its weight gradient, in a contraction's offsets."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import NamedTuple

from jtvm.ir.expr import TRUE
from jtvm.ir.kernel import Kernel, Load

TAPS = 3
# The image is read in whole vectors along its channels, on any CPU.
_FEWEST_CHANNELS = 16


class Slide(NamedTuple):
    """Two loops that move the image by the same `stride`: it is read at position plus tap."""

    position: int
    tap: int
    stride: int
    # Whether it is position minus tap, as in an input gradient.
    is_flipped: bool


@dataclass(frozen=True)
class Windows:
    """The image is the row operand. The column operand has the `feature` loop, and these others:
    in a convolution the taps and the channel, and in a weight gradient the batch and the positions.
    """

    image: Load
    slides: tuple[Slide, Slide]
    batch: tuple[int, ...]
    channel: int
    feature: int
    is_weight_gradient: bool


@functools.lru_cache(256)
def windows_of(kernel: Kernel) -> Windows | None:
    contraction = kernel.contraction
    if contraction is None or kernel.values[contraction.fold].dtype != "float32":
        return None
    image = kernel.values[contraction.rows]
    if not isinstance(image, Load) or image.guard != TRUE:
        return None
    if any(atom.op != "axis" for atom in image.offset.terms):
        return None
    if kernel.operands[image.operand].dtype != "float32":
        return None
    strides = {atom.data[0]: stride for atom, stride in image.offset.terms.items()}
    channels = [n for n in strides if strides[n] == 1 and kernel.volume([n]) >= _FEWEST_CHANNELS]
    if len(channels) != 1 or len(strides) != len(kernel.extents) - 1:
        return None
    (channel,) = channels
    is_weight_gradient = channel in kernel.kept
    near = [n for n in strides if (n in kernel.kept) == is_weight_gradient and n != channel]
    far = [n for n in strides if (n in kernel.kept) != is_weight_gradient]
    slides = [
        Slide(position, tap, strides[position], strides[tap] < 0)
        for tap in near
        for position in far
        if kernel.volume([tap]) == TAPS and abs(strides[tap]) == strides[position]
    ]
    positions = {slide.position for slide in slides}
    if not len(near) == len(slides) == len(positions) == len({s.tap for s in slides}) == 2:
        return None
    if not kernel.value_axes[contraction.columns] <= {*kernel.reduced, contraction.axis}:
        return None
    outer, inner = sorted(slides, key=lambda slide: -slide.stride)
    batch = tuple(sorted(set(far) - positions, key=lambda n: -abs(strides[n])))
    return Windows(image, (outer, inner), batch, channel, contraction.axis, is_weight_gradient)
