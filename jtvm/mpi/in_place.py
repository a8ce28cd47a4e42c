"""Jittor's collectives that assign their result to what they are given. It has no history."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jtvm import ops
from jtvm.errors import DTypeError
from jtvm.ops.collectives import mpi_all_reduce, mpi_broadcast, mpi_reduce
from jtvm.var import Var


def _checked(name: str, x: Var) -> Var:
    if not isinstance(x, Var):
        raise DTypeError(f"{name} assigns to a Var, not to a {type(x).__name__}")
    return x


def var_all_reduce(x: Var) -> None:
    """Assign to `x` its sum over the ranks, with no history."""
    _checked("var_all_reduce", x).assign(mpi_all_reduce(x).detach())


def var_reduce(x: Var, root: int = 0) -> None:
    """Assign to `x` its sum over the ranks on `root`, and zeros elsewhere, with no history."""
    _checked("var_reduce", x).assign(mpi_reduce(x, root=root).detach())


def var_broadcast(x: Var, root: int = 0) -> None:
    """Assign to `x` its value on `root`, with no history."""
    _checked("var_broadcast", x).assign(mpi_broadcast(x, root).detach())


def broadcast(array: NDArray[Any], root: int = 0) -> None:
    """Overwrite a NumPy array with that of `root`."""
    if not isinstance(array, np.ndarray) or not array.flags.writeable:
        raise DTypeError("mpi.broadcast takes a writable NumPy array; see var_broadcast for a Var")
    own = ops.array(array, array.dtype, "cpu")
    array[...] = mpi_broadcast(own, root).numpy().reshape(array.shape)
