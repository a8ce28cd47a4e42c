"""Broadcast and reduce, each the gradient of the other, and reshape."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import lru_cache, partial

from jtvm.errors import ArgumentError, DTypeError, ShapeError
from jtvm.graph import elementwise as ew
from jtvm.graph.node import ALL_INPUTS, NO_INPUTS, Node, Op, Tape, apply
from jtvm.graph.sources import OP_CACHE_SIZE
from jtvm.ir.dtypes import HALVES, Shape

COMBINERS = (
    "add",
    "multiply",
    "maximum",
    "minimum",
    *(f"{kind}_{name}" for kind in ("logical", "bitwise") for name in ("and", "or", "xor")),
)


def check_combiner(combine: str, dtype: str) -> None:
    if combine not in COMBINERS:
        raise ArgumentError(f"cannot reduce with {combine!r}; use one of {', '.join(COMBINERS)}")
    if dtype not in ew.BINARY[combine].takes:
        raise DTypeError(f"cannot reduce {dtype} with {combine}")


def without(shape: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple(extent for n, extent in enumerate(shape) if n not in axes)


def _check_collapses(name: str, full: Shape, axes: tuple[int, ...], small: Shape) -> None:
    """Apart from axes of size one, `small` must be `full` without `axes`."""
    fits = [n for n in without(full, axes) if n != 1] == [n for n in small if n != 1]
    if not fits or list(axes) != sorted(set(axes) & set(range(len(full)))):
        raise ShapeError(f"{name}: {list(full)} without axes {list(axes)} is not {list(small)}")


@dataclass(frozen=True, eq=False, slots=True)
class Broadcast(Op):
    """Repeat the input along `axes` of the result."""

    source: Shape
    shape: Shape
    axes: tuple[int, ...]

    is_view = True
    label = "broadcast_to"

    def __post_init__(self) -> None:
        _check_collapses("broadcast", self.shape, self.axes, self.source)

    def gradient(self, tape: Tape, dout: Node, position: int) -> Node:
        return reduce("add", dout, self.axes, self.source)


_broadcast_op = lru_cache(OP_CACHE_SIZE)(Broadcast)


def broadcast(x: Node, shape: Shape, axes: tuple[int, ...]) -> Node:
    """`x` repeated along the sorted `axes` of `shape`. Axes of size one come and go freely."""
    return apply(_broadcast_op(x.shape, shape, axes), (x,), shape, x.dtype)


@lru_cache(OP_CACHE_SIZE)
def _stretch_op(source: Shape, shape: Shape) -> Broadcast:
    padded = (1,) * (len(shape) - len(source)) + source
    pairs = list(zip(padded, shape, strict=False))
    if len(source) > len(shape) or any(have not in (1, want) for have, want in pairs):
        raise ShapeError(f"cannot broadcast the shape {list(source)} to {list(shape)}")
    return _broadcast_op(source, shape, tuple(n for n, (a, b) in enumerate(pairs) if a != b))


def stretch(x: Node, shape: Shape) -> Node:
    """`x` broadcast to `shape` by NumPy's rule, or `x` itself if it has that shape."""
    return x if x.shape == shape else apply(_stretch_op(x.shape, shape), (x,), shape, x.dtype)


@dataclass(frozen=True, eq=False, slots=True)
class Reduce(Op):
    """Fold `axes` of the input with a binary operator."""

    combine: str
    source: Shape
    axes: tuple[int, ...]
    shape: Shape
    saves: slice = field()

    @property
    def label(self) -> str:
        return f"reduce.{self.combine}"

    def gradient(self, tape: Tape, dout: Node, position: int) -> Node:
        if self.combine == "add":
            return self._spread(dout)
        (x,) = tape.saved
        if self.combine == "multiply":
            products, sums = partial(self._totals, "multiply"), partial(self._totals, "add")
            return ew.mul(self._spread(dout), ew.product_of_others(x, products, sums))
        best = self._totals(self.combine, x)
        chosen = ew.binary("logical_or", ew.binary("equal", x, best), ew.is_nan(x))
        ties = self._fold("add", ew.cast(chosen, "float32" if x.dtype in HALVES else x.dtype))
        return ew.masked(
            chosen, self._spread(ew.cast(ew.div(ew.cast(dout, ties.dtype), ties), x.dtype))
        )

    def _fold(self, combine: str, x: Node) -> Node:
        return reduce(combine, x, self.axes, self.shape)

    def _spread(self, x: Node) -> Node:
        return broadcast(x, self.source, self.axes)

    def _totals(self, combine: str, x: Node) -> Node:
        return self._spread(self._fold(combine, x))


@lru_cache(OP_CACHE_SIZE)
def _reduce_op(
    combine: str, source: Shape, axes: tuple[int, ...], shape: Shape, dtype: str
) -> Reduce:
    check_combiner(combine, dtype)
    _check_collapses(combine, source, axes, shape)
    if combine in ("maximum", "minimum") and any(source[n] == 0 for n in axes):
        raise ShapeError(f"{combine} of no elements: axes {list(axes)} of shape {list(source)}")
    return Reduce(combine, source, axes, shape, NO_INPUTS if combine == "add" else ALL_INPUTS)


def reduce(combine: str, x: Node, axes: tuple[int, ...], shape: Shape) -> Node:
    """`x` folded over the sorted `axes`, as `shape`. Axes of size one come and go freely."""
    return apply(_reduce_op(combine, x.shape, axes, shape, x.dtype), (x,), shape, x.dtype)


@dataclass(frozen=True, eq=False, slots=True)
class Reshape(Op):
    """The same elements in the same row-major order. Once stored it shares the input's buffer."""

    source: Shape
    shape: Shape

    is_view = True

    def __post_init__(self) -> None:
        if math.prod(self.source) != math.prod(self.shape):
            raise ShapeError(f"cannot reshape {list(self.source)} to {list(self.shape)}")

    def gradient(self, tape: Tape, dout: Node, position: int) -> Node:
        return dout if self.source == self.shape else reshape(dout, self.source)


_reshape_op = lru_cache(OP_CACHE_SIZE)(Reshape)


def reshape(x: Node, shape: Shape) -> Node:
    """Always a new node."""
    return apply(_reshape_op(x.shape, shape), (x,), shape, x.dtype)


def detach(x: Node) -> Node:
    """A new node for the same value and buffer, with no history."""
    if x.buffer is None:
        return Node(_reshape_op(x.shape, x.shape), (x,), x.shape, x.dtype)
    node = Node(None, (), x.shape, x.dtype)
    node.buffer, node.device = x.buffer, x.device
    return node
