"""Elementwise operators. The first operand that is split decides where the result is."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

from jtvm.errors import DTypeError, ShapeError
from jtvm.ir.dtypes import Shape
from jtvm.sharding.placed import Placed
from jtvm.sharding.placements import Placement, broadcast, partial_sum
from jtvm.var import Var
from jtvm.var.arguments import broadcast_shapes
from jtvm.var.operands import as_number

if TYPE_CHECKING:
    from jtvm.sharding.tensor import Sharded

T = TypeVar("T", bound=Placed)


def first_sharded(name: str, operands: Sequence[Any]) -> Sharded:
    for operand in operands:
        if isinstance(operand, Placed):
            return cast("Sharded", operand)
    raise DTypeError(f"{name} takes at least one Sharded tensor; see sharding.shard")


def leading_split(tensors: Sequence[Placed], shape: Shape, spared: int = 0) -> Placement:
    """The first split that holds for a result of `shape`, among all but its last `spared` axes."""
    for tensor in tensors:
        axis = tensor.placement.axis + len(shape) - tensor.ndim
        is_kept = tensor.placement.is_split and axis < len(shape) - spared
        if is_kept and tensor.shape[tensor.placement.axis] == shape[axis]:
            return tensor.placement.on(axis)
    return broadcast


def aligned(tensor: T, placement: Placement, shape: Shape) -> Var:
    """Its part for a result of that placement and shape. Along an axis that it repeats, all."""
    axis = placement.axis - len(shape) + tensor.ndim
    if placement.is_split and axis >= 0 and tensor.shape[axis] == shape[placement.axis]:
        return tensor.to_local(placement.on(axis))
    return tensor.to_local(broadcast)


def elementwise(function: Callable[..., Var], *operands: Any) -> Sharded:
    """Any function of Vars that works element by element, such as `nn.gelu` or `jt.ternary`.

    Operands that are not `Sharded` must be the same on all ranks.
    """
    first = first_sharded("elementwise", operands)
    given = [x if as_number(x) is not None else first._lifted(x) for x in operands]
    tensors = [x for x in given if isinstance(x, Placed)]
    shape = broadcast_shapes("elementwise", *(tensor.shape for tensor in tensors))
    placement = leading_split(tensors, shape)
    parts = [aligned(x, placement, shape) if isinstance(x, Placed) else x for x in given]
    result = function(*parts)
    expected = broadcast_shapes(
        "elementwise", *(tuple(x.shape) for x in parts if isinstance(x, Var))
    )
    if not isinstance(result, Var) or tuple(result.shape) != expected:
        name = getattr(function, "__name__", "the function")
        raise ShapeError(f"elementwise: {name} must give one Var of the shape of its operands")
    return first._with(result, placement)


def _is_partial(x: Any) -> bool:
    return isinstance(x, Placed) and x.placement == partial_sum and x.dtype.is_float()


def _is_plain_factor(x: Any) -> bool:
    """Zero times infinity on one rank would make the sum NaN."""
    number = as_number(x)
    return number is not None and math.isfinite(number) and number != 0


def arithmetic(function: Callable[[Any, Any], Var], a: Any, b: Any) -> Sharded:
    """Partial sums stay so where the operator is linear in them, which saves a collective."""
    if function in (operator.add, operator.sub):
        if _is_partial(a) and _is_partial(b) and a.dtype == b.dtype:
            return first_sharded("", [a])._with(function(a.local, b.local), partial_sum)
    elif function in (operator.mul, operator.truediv) and _is_partial(a) and _is_plain_factor(b):
        return first_sharded("", [a])._with(function(a.local, b), partial_sum)
    elif function is operator.mul and _is_partial(b) and _is_plain_factor(a):
        return arithmetic(function, b, a)
    return elementwise(function, a, b)
