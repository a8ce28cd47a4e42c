"""The parameters of distributions, which are Vars, arrays or numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jtvm import ops
from jtvm.errors import ArgumentError, ShapeError
from jtvm.var import Var
from jtvm.var.arguments import Ints, as_shape, broadcast_shapes
from jtvm.var.operands import Operand, placement_of
from jtvm.var.promotion import common_dtype, working_float


def as_floats(*values: Operand) -> list[Var]:
    """Each as a Var of one float dtype, which is that of the Vars and at least float32."""
    given = [value for value in values if isinstance(value, Var)]
    floats = (str(var.dtype) for var in given if var.dtype.is_float())
    dtype = working_float(common_dtype("float32", *floats))
    device = placement_of(given[0] if given else None)
    return [
        value.cast(dtype) if isinstance(value, Var) else ops.array(value, dtype, device)
        for value in values
    ]


def spread(name: str, shape: Ints | None, *parameters: Operand) -> list[Var]:
    """The parameters as floats, broadcast with each other and with a sample's shape."""
    values = as_floats(*parameters)
    wanted = as_shape(f"{name}.sample", () if shape is None else shape)
    own = broadcast_shapes(name, *(tuple(value.shape) for value in values))
    try:
        whole = broadcast_shapes(name, wanted, own)
    except ShapeError:
        raise ShapeError(
            f"{name}.sample takes the whole shape of the result, and parameters of shape "
            f"{list(own)} do not broadcast with {list(wanted)}; did you mean {[*wanted, *own]}?"
        ) from None
    return [value.broadcast(whole) for value in values]


def check(demand: str, holds: Callable[..., Any], *parameters: Operand) -> None:
    """Vars pass, since reading them would end the graph here."""
    if any(isinstance(value, Var) for value in parameters):
        return
    if not np.all(holds(*map(np.asarray, parameters))):
        raise ArgumentError(f"{demand}, but got {' and '.join(map(repr, parameters))}")


def one_of(name: str, **spellings: Operand | None) -> Operand:
    given = [value for value in spellings.values() if value is not None]
    if len(given) != 1:
        raise ArgumentError(f"{name} needs exactly one of {', '.join(spellings)}")
    return given[0]


def weighted(weights: Var, logarithms: Var) -> Var:
    """Their product, in which a weight of zero beats an infinity, also in the gradient."""
    return weights * ops.ternary((weights == 0) & logarithms.isinf(), 0, logarithms)
