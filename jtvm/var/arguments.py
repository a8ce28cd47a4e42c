"""Shapes, axes and counts as users spell them, checked and made plain."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, SupportsIndex

import numpy as np

from jtvm.errors import DTypeError, ShapeError
from jtvm.graph.sources import OP_CACHE_SIZE
from jtvm.ir.dtypes import Shape

MAX_RANK = 10
_MAX_ELEMENTS = 2**60

Ints = SupportsIndex | Iterable[SupportsIndex]


def integer(value: Any, what: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise DTypeError(f"{what} must be an integer, not {value!r}") from None


def integers(values: Any, what: str) -> tuple[int, ...]:
    """One integer, or any sequence of them."""
    try:
        if isinstance(values, int | np.integer):
            return (operator.index(values),)
        return tuple(map(operator.index, values))
    except TypeError:
        raise DTypeError(f"{what} must be integers, not {values!r}") from None


def spread_integers(values: Sequence[Any], what: str) -> tuple[int, ...]:
    """The integers of `f(2, 3)` and of `f([2, 3])` alike."""
    return integers(values[0] if len(values) == 1 else values, what)


@lru_cache(OP_CACHE_SIZE)
def checked_shape(name: str, shape: Shape) -> Shape:
    """`shape` as that of a Var, which has at least one axis."""
    if any(extent < 0 for extent in shape):
        raise ShapeError(f"{name}: the shape {list(shape)} has a negative size")
    if len(shape) > MAX_RANK:
        raise ShapeError(f"{name}: the shape {list(shape)} has more than {MAX_RANK} axes")
    if math.prod(filter(None, shape)) > _MAX_ELEMENTS:
        raise ShapeError(f"{name}: the shape {list(shape)} has too many elements")
    return shape or (1,)


def as_shape(name: str, shape: Ints) -> Shape:
    return checked_shape(name, integers(shape, f"{name}: the sizes of a shape"))


def as_axis(name: str, dim: SupportsIndex, shape: Shape, new_axes: int = 0) -> int:
    """The axis counted from the front, of `shape` with `new_axes` more."""
    axis = dim if type(dim) is int else integer(dim, f"{name}: an axis")
    rank = len(shape) + new_axes
    if not -rank <= axis < rank:
        raise ShapeError(
            f"{name}: axis {axis} is out of range for shape {list(shape)}; "
            f"it must be from {-rank} to {rank - 1}"
        )
    return axis % rank


def distinct_axes(
    name: str, dims: tuple[int, ...], shape: Shape, new_axes: int = 0
) -> tuple[int, ...]:
    """The axes counted from the front, in the order given."""
    axes = tuple(as_axis(name, dim, shape, new_axes) for dim in dims)
    if len(set(axes)) != len(axes):
        raise ShapeError(f"{name}: {list(dims)} names an axis of shape {list(shape)} twice")
    return axes


@lru_cache(OP_CACHE_SIZE)
def broadcast_shapes(name: str, *shapes: Shape) -> Shape:
    """The shape that all stretch to, by NumPy's rule."""
    rank = max(map(len, shapes), default=0)
    result = []
    for extents in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        stretched = set(extents) - {1}
        if len(stretched) > 1:
            listed = " and ".join(str(list(shape)) for shape in shapes)
            raise ShapeError(f"{name}: the shapes {listed} cannot be broadcast together")
        result.append(stretched.pop() if stretched else 1)
    return tuple(result)
