"""Operators with no tensor inputs: arrays, constants and indices."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

from jtvm.graph.node import Node, Op, Storage
from jtvm.ir.dtypes import Number, Shape
from jtvm.ir.expr import Expr

OP_CACHE_SIZE = 1 << 14


class Array(Op):
    """Data that came from outside. It has its buffer from the start, and dies at its first use."""


ARRAY = Array()


def array(buffer: Storage, shape: Shape, dtype: str) -> Node:
    node = Node(ARRAY, (), shape, dtype)
    node.buffer = buffer
    return node


@dataclass(frozen=True, eq=False, slots=True)
class Constant(Op):
    """One value everywhere: `value`, or the node's run-time argument if that is None."""

    shape: Shape
    dtype: str
    value: Number | None

    is_view = True


_constant_op = lru_cache(OP_CACHE_SIZE)(Constant)


def constant(value: Number, shape: Shape, dtype: str) -> Node:
    """A user's number, which must fit `dtype`. Another value runs the same plan."""
    return Node(_constant_op(shape, dtype, None), (), shape, dtype, (value,))


def literal(value: Number, shape: Shape, dtype: str) -> Node:
    """A number that is part of a formula, and so of the plan. Not for NaN or -0.0."""
    return Node(_constant_op(shape, dtype, value), (), shape, dtype)


def is_literal(node: Node, value: Number) -> bool:
    return isinstance(node.op, Constant) and node.op.value == value


def literal_like(value: Number, like: Node) -> Node:
    node = literal(value, like.shape, like.dtype)
    node.device = like.device
    return node


@dataclass(frozen=True, eq=False, slots=True)
class Index(Op):
    """The value of an expression over the axes, and over the inputs, which are its extras."""

    shape: Shape
    dtype: str
    expression: Expr

    is_view = True


_index_op = lru_cache(OP_CACHE_SIZE)(Index)


def index(
    expression: Expr,
    shape: Shape,
    dtype: str,
    extras: tuple[Node, ...] = (),
    args: tuple[int, ...] = (),
) -> Node:
    return Node(_index_op(shape, dtype, expression), extras, shape, dtype, args)
