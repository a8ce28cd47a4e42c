"""Resizing `[N, C, ...]` in one to three axes."""

from __future__ import annotations

import math
from collections.abc import Iterable
from fractions import Fraction
from functools import lru_cache
from numbers import Real

from jtvm.errors import ArgumentError, ShapeError
from jtvm.nn.module import Module
from jtvm.ops.fused.pooling import adaptive_average_pool
from jtvm.ops.fused.resizing import Ruler, resized
from jtvm.ops.fused.taps import CUBIC, LINEAR, NEAREST
from jtvm.ops.fused.windows import Size, sides
from jtvm.var import Var, as_var

Scale = float | Iterable[float]

_TAPS = {
    "nearest": NEAREST,
    "nearest-exact": NEAREST,
    "linear": LINEAR,
    "bilinear": LINEAR,
    "trilinear": LINEAR,
    "bicubic": CUBIC,
}
_MODES = (*_TAPS, "area")
# It recovers the fraction that a scale such as 1 / 3 stands for, and keeps positions in 64 bits.
_LARGEST_DENOMINATOR = 1 << 30


def interpolate(
    X: Var,
    size: Size | None = None,
    scale_factor: Scale | None = None,
    mode: str = "bilinear",
    align_corners: bool | None = False,
    tf_mode: bool = False,
    *,
    recompute_scale_factor: bool | None = None,
) -> Var:
    """Resize to `size`, or to `floor(H * scale_factor)`.

    Pixels are areas whose outer edges line up. With `align_corners` the centres of the corner
    pixels do instead, and with `tf_mode` a linear mode lines up the first pixels' centres only.
    """
    x = as_var(X)
    shape, rank = tuple(x.shape), x.ndim - 2
    _check_mode("interpolate", mode)
    if rank not in (1, 2, 3) or 0 in shape[2:]:
        raise ShapeError(
            f"interpolate: the input needs shape [N, C, ...] with one to three axes of pixels, "
            f"none empty, not {list(shape)}"
        )
    scales: tuple[float | None, ...] = (None,) * rank
    if size is None and scale_factor is not None:
        factors = _factors(scale_factor, rank)
        size = [math.floor(n * factor) for n, factor in zip(shape[2:], factors, strict=True)]
        scales = scales if recompute_scale_factor else factors
    elif size is None or scale_factor is not None:
        raise ArgumentError("interpolate: give either size or scale_factor")
    extents = sides("interpolate", "the size", size, rank)
    if mode == "area":
        return adaptive_average_pool("interpolate", x, extents)
    geometry = zip(shape[2:], extents, scales, strict=True)
    rulers = (_ruler(*side, mode, bool(align_corners), bool(tf_mode)) for side in geometry)
    return resized(x, tuple(rulers), _TAPS[mode])


def _check_mode(name: str, mode: str) -> None:
    if mode not in _MODES:
        raise ArgumentError(f"{name}: mode is one of {', '.join(_MODES)}, not {mode!r}")


def _factors(scale: Scale, rank: int) -> tuple[float, ...]:
    given: list[object] = [*scale] if isinstance(scale, Iterable) else [scale] * rank
    factors = tuple(float(n) for n in given if isinstance(n, Real))
    if not len(given) == len(factors) == rank or not all(0 < n < math.inf for n in factors):
        raise ArgumentError(
            f"interpolate: scale_factor is a positive number, or {rank} of them, not {scale!r}"
        )
    return factors


@lru_cache(1024)
def _ruler(
    source: int, extent: int, scale: float | None, mode: str, align_corners: bool, tf_mode: bool
) -> Ruler:
    if align_corners:
        return Ruler.of(extent, Fraction(source - 1, max(extent - 1, 1)), Fraction(0))
    step = Fraction(source, extent)
    # As in PyTorch, only a cubic moves the pixels of an axis that keeps its size.
    if scale is not None and (extent != source or mode == "bicubic"):
        step = 1 / Fraction(scale).limit_denominator(_LARGEST_DENOMINATOR)
    if mode == "nearest" or (tf_mode and _TAPS[mode] == LINEAR):
        return Ruler.of(extent, step, Fraction(0))
    return Ruler.of(extent, step, step / 2 if mode == "nearest-exact" else (step - 1) / 2)


def resize(
    img: Var,
    size: Size,
    mode: str = "nearest",
    align_corners: bool | None = False,
    tf_mode: bool = False,
) -> Var:
    """`interpolate` to a size, by default with the nearest pixel."""
    return interpolate(img, size, None, mode, align_corners, tf_mode)


upsample = resize


class Resize(Module):
    """`interpolate` to a size."""

    def __init__(
        self, size: Size, mode: str = "nearest", align_corners: bool | None = False
    ) -> None:
        _check_mode("Resize", mode)
        self.size = size
        self.mode = mode
        self.align_corners = align_corners

    def execute(self, x: Var) -> Var:
        return resize(x, self.size, self.mode, self.align_corners)


class Upsample(Module):
    """`interpolate` by a factor, or to a size."""

    def __init__(
        self,
        scale_factor: Scale | None = None,
        mode: str = "nearest",
        align_corners: bool | None = False,
        *,
        size: Size | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        _check_mode(type(self).__name__, mode)
        if (size is None) == (scale_factor is None):
            raise ArgumentError(f"{type(self).__name__}: give either size or scale_factor")
        self.scale_factor = scale_factor
        self.mode = mode
        self.align_corners = align_corners
        self.size = size
        self.recompute_scale_factor = recompute_scale_factor

    def execute(self, x: Var) -> Var:
        settings = self.size, self.scale_factor, self.mode, self.align_corners
        return interpolate(x, *settings, recompute_scale_factor=self.recompute_scale_factor)


class UpsamplingBilinear2d(Upsample):
    """Bilinear `Upsample` with aligned corners."""

    def __init__(self, scale_factor: Scale | None = None, *, size: Size | None = None) -> None:
        super().__init__(scale_factor, "bilinear", True, size=size)


class UpsamplingNearest2d(Upsample):
    """`Upsample` with the nearest pixel."""

    def __init__(self, scale_factor: Scale | None = None, *, size: Size | None = None) -> None:
        super().__init__(scale_factor, "nearest", size=size)
