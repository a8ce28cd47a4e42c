"""The elementwise operators in NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jtvm.ir.dtypes import FLOATS, HALVES, NUMPY

Array = NDArray[Any]


def _erf(x: Array) -> Array:
    return np.array([math.erf(value) for value in x.ravel().tolist()]).reshape(x.shape)


def _round(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _pow(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return np.asarray(np.power(a, b))
    # A negative power of an integer truncates to zero, unless the base is 1 or -1.
    return np.where(b < 0, np.where(np.abs(a) == 1, a ** (b % 2), 0), a ** np.maximum(b, 0))


def _philox(counter: Array, key: Array) -> Array:
    word, shift = np.uint64(0xFFFFFFFF), np.uint64(32)
    low, high, key = counter & word, counter >> shift, key & word
    for _ in range(10):
        product = low * np.uint64(0xD256D193)
        low, high = (product >> shift) ^ key ^ high, product & word
        key = (key + np.uint64(0x9E3779B9)) & word
    return np.asarray(high << shift | low)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "erf": _erf,
    "round": _round,
    "pow": _pow,
    "philox": _philox,
    "select": np.where,
    "sigmoid": lambda x: np.exp(-np.logaddexp(0, -x.astype("float64"))),
    "relu": lambda x: np.where(x <= 0, np.zeros_like(x), x),
    "cast": np.asarray,
}


def widened(x: Array) -> Array:
    """Half-precision values as float32, in which they are computed."""
    return x.astype("float32") if x.dtype.name in HALVES else x


def elementwise(name: str, operands: list[Array], dtype: str) -> Array:
    function = _FUNCTIONS.get(name) or getattr(np, name)
    result = np.asarray(function(*map(widened, operands)))
    if name == "cast" and operands[0].dtype.name in FLOATS and dtype not in FLOATS | {"bool"}:
        result = _to_integer(result, dtype)
    return narrowed(result, dtype)


def stable_order(x: Array, axis: int, descending: bool) -> Array:
    if not descending:
        return np.argsort(x, axis, kind="stable")
    # Read from its end, a row has its equal elements in the order that the last flip undoes.
    from_end = np.argsort(np.flip(x, axis), axis, kind="stable")
    return np.asarray(x.shape[axis] - 1 - np.flip(from_end, axis))


def narrowed(x: Array, dtype: str) -> Array:
    """`x` as `dtype`. bfloat16 is reached through float32."""
    return (x.astype("float32") if dtype == "bfloat16" else x).astype(NUMPY[dtype])


def _to_integer(x: Array, dtype: str) -> Array:
    """Truncate. What int32 (int64 for wider dtypes) cannot hold becomes its lowest value."""
    through = "int64" if dtype in ("int64", "uint32", "uint64") else "int32"
    lowest = float(np.iinfo(through).min)
    limit = -lowest * (2 if dtype == "uint64" else 1)
    fitting = np.where((x >= lowest) & (x < limit), x, lowest)
    return np.where(fitting >= -lowest, fitting + 2 * lowest, fitting).astype(through)
