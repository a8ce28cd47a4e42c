"""Between the arrays of a file and Vars."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jtvm import ops
from jtvm.var.promotion import find_dtype

Array = NDArray[Any]


def as_loaded(array: Array) -> Any:
    """A Var with exactly these values, or an array of its own where no Var has the dtype."""
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    return array.copy() if find_dtype(array.dtype) is None else ops.array64(array)


def bytes_of(array: Array) -> Array:
    """The elements in row-major order and little-endian, as uint8."""
    little = array.astype(array.dtype.newbyteorder("<"), copy=False)
    return np.ascontiguousarray(little).reshape(-1).view(np.uint8)
