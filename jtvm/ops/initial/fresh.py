"""Initial values as new Vars, with no history."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from jtvm.errors import ArgumentError, DTypeError, ShapeError
from jtvm.ir.dtypes import FLOATS
from jtvm.ops import creation, meta, sampling
from jtvm.ops.initial.fans import fan
from jtvm.ops.inverse_erf import erfinv
from jtvm.var.promotion import dtype_name

if TYPE_CHECKING:
    from jtvm.var.variable import Var


def constant(
    shape: Sequence[int], dtype: Any = "float32", value: float = 0.0, device: Any = None
) -> Var:
    """A new Var that is `value` everywhere."""
    return creation.full(shape, value, dtype, device)


def zero(shape: Sequence[int], dtype: Any = "float32", device: Any = None) -> Var:
    """A new Var of zeros."""
    return constant(shape, dtype, 0, device)


def one(shape: Sequence[int], dtype: Any = "float32", device: Any = None) -> Var:
    """A new Var of ones."""
    return constant(shape, dtype, 1, device)


def eye(shape: int | Sequence[int], dtype: Any = "float32", device: Any = None) -> Var:
    """Ones on the diagonal of a matrix. A single number is the size of a square."""
    sizes = shape if isinstance(shape, Sequence) else (shape, shape)
    if len(sizes) != 2:
        raise ShapeError(f"eye: a matrix has two axes, not shape {list(sizes)}")
    rows, columns = meta.index(sizes, device=device)
    return (rows == columns).cast(dtype)


def uniform(
    shape: Sequence[int],
    dtype: Any = "float32",
    low: float = 0,
    high: float = 1,
    device: Any = None,
) -> Var:
    """A new Var of uniform numbers between `low` and `high`."""
    if not low <= high:
        raise ArgumentError(f"uniform: low={low} must not be above high={high}")
    return (sampling.random(shape, dtype, device=device) * (high - low) + low).detach()


def gauss(
    shape: Sequence[int],
    dtype: Any = "float32",
    mean: float = 0.0,
    std: float = 1.0,
    device: Any = None,
) -> Var:
    """A new Var of normal numbers."""
    if not std >= 0:
        raise ArgumentError(f"gauss: std must be at least 0, not {std}")
    return (sampling.random(shape, dtype, "normal", device) * std + mean).detach()


def truncated_gauss(
    shape: Sequence[int], dtype: Any, mean: float, std: float, a: float, b: float, device: Any
) -> Var:
    """By the inverse of the distribution function, in float64 since its tails need the digits."""
    if dtype_name(dtype) not in FLOATS:
        raise DTypeError(f"trunc_normal_ fills a float Var, not {dtype}")
    if not (std > 0 and a < b):
        raise ArgumentError(f"trunc_normal_ needs std > 0 and a < b, not {std=}, {a=} and {b=}")
    width = std * math.sqrt(2)
    low, high = math.erf((a - mean) / width), math.erf((b - mean) / width)
    if not high - low > 1e-12:
        raise ArgumentError(f"trunc_normal_: {mean=} and {std=} put next to nothing in [{a}, {b}]")
    # At the very ends the inverse is infinite.
    inside = uniform(shape, "float64", low, high, device).clamp(-1 + 2**-53, 1 - 2**-53)
    return (erfinv(inside) * width + mean).clamp(a, b).cast(dtype).detach()


def invariant_uniform(
    shape: Sequence[int], dtype: Any = "float32", mode: str = "fan_in", device: Any = None
) -> Var:
    """Uniform in `±1 / sqrt(fan)`."""
    bound = 1 / math.sqrt(fan(shape, mode))
    return uniform(shape, dtype, -bound, bound, device)


def relu_invariant_gauss(
    shape: Sequence[int], dtype: Any = "float32", mode: str = "fan_in", device: Any = None
) -> Var:
    """Normal with variance `2 / fan`."""
    return gauss(shape, dtype, 0.0, math.sqrt(2 / fan(shape, mode)), device)


def _xavier_std(shape: Sequence[int], gain: float) -> float:
    return gain * math.sqrt(2 / (fan(shape, "fan_in") + fan(shape, "fan_out")))


def xavier_uniform(
    shape: Sequence[int], dtype: Any = "float32", gain: float = 1.0, device: Any = None
) -> Var:
    """Uniform in `±gain * sqrt(6 / (fan_in + fan_out))`."""
    bound = math.sqrt(3) * _xavier_std(shape, gain)
    return uniform(shape, dtype, -bound, bound, device)


def xavier_gauss(
    shape: Sequence[int], dtype: Any = "float32", gain: float = 1.0, device: Any = None
) -> Var:
    """Normal with deviation `gain * sqrt(2 / (fan_in + fan_out))`."""
    return gauss(shape, dtype, 0.0, _xavier_std(shape, gain), device)
