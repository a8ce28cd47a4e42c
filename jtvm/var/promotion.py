"""The spellings of dtypes, and which dtype an operator on mixed operands works in."""

from __future__ import annotations

import enum
import functools
from typing import Any

import numpy as np

from jtvm.errors import DTypeError
from jtvm.ir.dtypes import DTYPES, FLOATS, HALVES, ITEMSIZE, NUMPY, SIGNED

DTypeLike = Any

_ALIASES = {"float": "float32", "int": "int32", "half": "float16", "double": "float64"}
_BY_TEXT = {name: name for name in DTYPES} | _ALIASES
_BY_TYPE: dict[object, str] = {float: "float32", int: "int32", bool: "bool"}
_BY_TYPE |= {dtype: name for name, dtype in NUMPY.items()}
_BY_TYPE |= {dtype.type: name for name, dtype in NUMPY.items()}

NARROWED = {"float64": "float32", "int64": "int32", "uint64": "int32"}


def find_dtype(spelling: DTypeLike) -> str | None:
    """The name of the dtype, or None if `spelling` is not one of jtvm's."""
    if isinstance(spelling, str):
        return _BY_TEXT.get(str(spelling))
    if not isinstance(spelling, np.dtype | type):
        return None
    if name := _BY_TYPE.get(spelling):
        return name
    # What is left are other byte orders, and C's names for the same widths.
    try:
        return _BY_TEXT.get(np.dtype(spelling).name)
    except TypeError:
        return None


def dtype_name(spelling: DTypeLike) -> str:
    name = find_dtype(spelling)
    if name is None:
        raise DTypeError(f"{spelling!r} is not a dtype; those are {', '.join(NUMPY)}")
    return name


def float_for(dtype: str) -> str:
    """The dtype in which a value of `dtype` is divided, or goes through a float function."""
    if dtype in FLOATS:
        return dtype
    return "float64" if ITEMSIZE[dtype] == 8 else "float32"


def working_float(dtype: str) -> str:
    """As `float_for`, but never half precision."""
    return "float32" if dtype in HALVES else float_for(dtype)


def total_dtype(dtype: str, terms: int = 0) -> str:
    """The dtype of a sum or a product. It can at least count the terms."""
    return index_dtype(terms) if dtype not in FLOATS and ITEMSIZE[dtype] < 4 else dtype


def index_dtype(count: int) -> str:
    """The dtype of positions among `count` elements."""
    return "int32" if count < 2**31 else "int64"


class Weight(enum.IntEnum):
    """Only the heaviest operands give their width. The others give their kind alone."""

    NUMBER = 0
    SCALAR = 1
    TENSOR = 2


def _join(a: str, b: str) -> str:
    """Float if either is, and as wide as the wider."""
    if a == b or "bool" in (a, b):
        return b if a == "bool" else a
    wide = max(a, b, key=lambda dtype: (ITEMSIZE[dtype], dtype in FLOATS))
    if a in HALVES and b in HALVES:
        return "float32"
    if a in FLOATS or b in FLOATS:
        return float_for(wide)
    if (a in SIGNED) == (b in SIGNED):
        return wide
    signed, unsigned = (a, b) if a in SIGNED else (b, a)
    return f"int{8 * min(max(ITEMSIZE[signed], 2 * ITEMSIZE[unsigned]), 8)}"


@functools.lru_cache(1 << 12)
def promote(*operands: tuple[str, Weight]) -> str:
    heaviest = max(weight for _, weight in operands)
    dtype = functools.reduce(_join, [dtype for dtype, weight in operands if weight == heaviest])
    if any(other in FLOATS for other, _ in operands):
        return float_for(dtype)
    if dtype == "bool" and any(other != "bool" for other, _ in operands):
        return "int32"
    return dtype


def common_dtype(*dtypes: str) -> str:
    """The promotion of operands that all count with their width."""
    return functools.reduce(_join, dtypes)
