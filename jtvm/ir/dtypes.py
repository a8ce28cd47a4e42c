"""Element types. Inside jtvm a dtype is its name, such as `"float32"`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

Shape = tuple[int, ...]
Number = bool | int | float

HALVES = frozenset({"float16", "bfloat16"})
FLOATS = HALVES | {"float32", "float64"}
SIGNED = frozenset({"int8", "int16", "int32", "int64"})
UNSIGNED = frozenset({"uint8", "uint16", "uint32", "uint64"})
INTEGERS = SIGNED | UNSIGNED
DTYPES = FLOATS | INTEGERS | {"bool"}

ITEMSIZE = {name: 2 if name == "bfloat16" else np.dtype(name).itemsize for name in DTYPES}


class _NumpyDtypes(dict[str, np.dtype[Any]]):
    def __missing__(self, name: str) -> np.dtype[Any]:
        # Importing ml_dtypes can take a second, so only programs that use bfloat16 pay for it.
        import ml_dtypes

        self[name] = np.dtype(getattr(ml_dtypes, name))
        return self[name]


# Look a dtype up by name; bfloat16 is not among the keys until then.
NUMPY = _NumpyDtypes({name: np.dtype(name) for name in sorted(DTYPES - {"bfloat16"})})


def register_type(dtype: str) -> str:
    """What a kernel holds such a value in."""
    return "float32" if dtype in HALVES else dtype


def is_plain_zero(value: Number) -> bool:
    """Whether it is what a guarded load gives, which -0.0 is not."""
    return repr(float(value)) == "0.0"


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
