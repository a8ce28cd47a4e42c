"""Scan and argsort, in which an element of the result depends on a whole row of the input."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

from jtvm.graph.node import Node, Op, Tape, apply
from jtvm.graph.shapes import check_combiner
from jtvm.graph.sources import OP_CACHE_SIZE


@dataclass(frozen=True, eq=False, slots=True)
class AlongAxis(Op):
    """The result has the input's shape. Each row along `axis` is computed on its own."""

    axis: int


@dataclass(frozen=True, eq=False, slots=True)
class Scan(AlongAxis):
    """Each element folded with those before it, or with those behind it if `is_reversed`."""

    combine: str
    is_reversed: bool

    @property
    def label(self) -> str:
        return f"scan.{self.combine}"

    def gradient(self, tape: Tape, dout: Node, position: int) -> Node | None:
        if self.combine != "add":
            return Op.gradient(self, tape, dout, position)
        return scan("add", dout, self.axis, not self.is_reversed)


_scan_op = lru_cache(OP_CACHE_SIZE)(Scan)


def scan(combine: str, x: Node, axis: int, is_reversed: bool = False) -> Node:
    check_combiner(combine, x.dtype)
    return apply(_scan_op(axis, combine, is_reversed), (x,), x.shape, x.dtype)


@dataclass(frozen=True, eq=False, slots=True)
class Argsort(AlongAxis):
    """The positions that sort a row. Equal elements keep their order, and NaN is the largest."""

    descending: bool
    dtype: str


_argsort_op = lru_cache(OP_CACHE_SIZE)(Argsort)


def argsort(x: Node, axis: int, descending: bool, dtype: str) -> Node:
    """`dtype` is an integer type that holds every position."""
    return Node(_argsort_op(axis, descending, dtype), (x,), x.shape, dtype)
