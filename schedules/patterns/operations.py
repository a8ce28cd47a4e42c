"""The operations that libraries offer, and how a kernel's loops map to one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from jtvm.ir.dtypes import Shape
from jtvm.ir.expr import Expr
from jtvm.ir.kernel import Value

FORWARD, BACKWARD_X, BACKWARD_W = "conv", "conv_backward_x", "conv_backward_w"
# Which tensors a convolution reads, and then the one that it writes.
TENSORS = {FORWARD: "xwy", BACKWARD_X: "ywx", BACKWARD_W: "xyw"}


@dataclass(frozen=True)
class Matmul:
    """`[rows, depth]` times `[depth, columns]`."""

    dtype: str
    rows: int
    depth: int
    columns: int

    @property
    def shapes(self) -> tuple[Shape, ...]:
        """Those of the two inputs, and of the result."""
        return (self.rows, self.depth), (self.depth, self.columns), (self.rows, self.columns)


class Window(NamedTuple):
    """At place `o`, tap `k` meets pixel `o * stride + k * dilation - before`, if there is one."""

    pixels: int
    places: int
    taps: int
    stride: int
    dilation: int
    before: int

    @property
    def after(self) -> int:
        """The padding behind the last pixel."""
        reach = (self.places - 1) * self.stride + (self.taps - 1) * self.dilation + 1
        return max(reach - self.before - self.pixels, 0)

    @property
    def overlaps(self) -> bool:
        return min(self.places, self.taps) > 1 and (self.taps - 1) * self.dilation >= self.stride


@dataclass(frozen=True)
class Convolution:
    """`y` is `x` correlated with `w`. `channels` and `filters` count those of one group."""

    dtype: str
    direction: str
    batch: int
    groups: int
    channels: int
    filters: int
    windows: tuple[Window, ...]

    def shape_of(self, tensor: str) -> Shape:
        if tensor == "w":
            return (self.groups, self.filters, self.channels, *(w.taps for w in self.windows))
        if tensor == "x":
            return (self.batch, self.groups * self.channels, *(w.pixels for w in self.windows))
        return (self.batch, self.groups * self.filters, *(w.places for w in self.windows))

    @property
    def shapes(self) -> tuple[Shape, ...]:
        """Those of the two inputs, and of the result."""
        return tuple(map(self.shape_of, TENSORS[self.direction]))

    @property
    def is_one_matmul(self) -> bool:
        is_pointwise = all(w.taps == 1 and w.pixels == w.places for w in self.windows)
        return is_pointwise and self.batch == self.groups == 1


@dataclass(frozen=True)
class Input:
    """At each point of some loops, the last of `values` is the input's element at `indices`."""

    extents: tuple[int, ...]
    indices: tuple[Expr, ...]
    values: tuple[Value, ...]


@dataclass(frozen=True)
class Match:
    """The kernel's value `fold` is the operation's result at `indices`, and zero outside it.

    `traits` say for the logs in which order the program has each tensor's axes.
    """

    operation: Matmul | Convolution
    inputs: tuple[Input, ...]
    fold: int
    indices: tuple[Expr, ...]
    traits: tuple[tuple[str, str], ...]
