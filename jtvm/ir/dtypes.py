"""Element types. Inside jtvm a dtype is its name, such as `"float32"`."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

Shape = tuple[int, ...]
Number = bool | int | float

HALVES = frozenset({"float16", "bfloat16"})
FLOATS = HALVES | {"float32", "float64"}
SIGNED = frozenset({"int8", "int16", "int32", "int64"})
UNSIGNED = frozenset({"uint8", "uint16", "uint32", "uint64"})
INTEGERS = SIGNED | UNSIGNED
DTYPES = FLOATS | INTEGERS | {"bool"}

NUMPY: dict[str, np.dtype[Any]] = {
    name: np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name) for name in sorted(DTYPES)
}
ITEMSIZE = {name: dtype.itemsize for name, dtype in NUMPY.items()}


def value_range(dtype: str) -> tuple[Number, Number]:
    """The lowest and the highest value, infinities included."""
    if dtype in FLOATS:
        return -math.inf, math.inf
    if dtype == "bool":
        return False, True
    limits = np.iinfo(dtype)
    return limits.min, limits.max


def identity_of(combine: str, dtype: str) -> Number:
    """The value that a reduction with the binary operator `combine` starts from."""
    lowest, highest = value_range(dtype)
    if combine == "maximum":
        return lowest
    if combine == "minimum":
        return highest
    if combine == "bitwise_and":
        return -1 if dtype in SIGNED else highest
    return 1 if combine in ("multiply", "logical_and") else 0
