"""What Python can ask about Vars and dtypes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from jtvm.errors import DTypeError
from jtvm.ir.dtypes import FLOATS, INTEGERS
from jtvm.ops.arithmetic import equal
from jtvm.var.handle import Handle
from jtvm.var.operands import Operand, as_var
from jtvm.var.promotion import DTypeLike, dtype_name


def finfo(dtype: DTypeLike) -> np.finfo[Any]:
    """NumPy's limits of a float dtype: `min`, `max`, `eps`, `tiny`, `bits` and more."""
    name = dtype_name(dtype)
    if name not in FLOATS:
        raise DTypeError(f"finfo takes a float dtype, not {name}")
    if name != "bfloat16":
        return np.finfo(name)
    import ml_dtypes

    return ml_dtypes.finfo(ml_dtypes.bfloat16)  # type: ignore[no-untyped-call]


def iinfo(dtype: DTypeLike) -> np.iinfo[Any]:
    """NumPy's limits of an integer dtype: `min`, `max` and `bits`."""
    name = dtype_name(dtype)
    if name not in INTEGERS:
        raise DTypeError(f"iinfo takes an integer dtype, not {name}")
    return np.iinfo(name)


def size(v: Operand, dim: int | None = None) -> Any:
    """The size of one axis, or the shape."""
    return as_var(v).size(dim)


def tolist(x: Operand) -> Any:
    """The values, as nested Python lists."""
    return as_var(x).tolist()


def all_equal(a: Operand, b: Operand) -> bool:
    """Whether `a == b` everywhere, after broadcasting."""
    return bool(equal(a, b).all())


def attrs(var: Operand) -> dict[str, Any]:
    """The marks, shape and dtype."""
    x = as_var(var)
    marks = {"is_stop_fuse": x.is_stop_fuse(), "is_stop_grad": x.is_stop_grad()}
    return {**marks, "shape": x.shape, "dtype": x.dtype}


def _outline(x: object) -> str:
    if isinstance(x, Handle):
        return as_var(x).peek()
    if isinstance(x, Mapping):
        return "{" + "".join(f"{key}:{_outline(value)}, " for key, value in x.items()) + "}"
    if isinstance(x, list | tuple):
        return "[" + "".join(f"{_outline(item)}, " for item in x) + "]"
    return x if isinstance(x, str) else type(x).__name__


def peek(x: object) -> None:
    """Print the dtype and shape of each Var in nested lists and dicts. It computes nothing."""
    print(_outline(x))
