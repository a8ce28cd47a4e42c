"""Writes out one stage as a nest of loops, with the nodes that have no stage inlined."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import lru_cache

from jtvm.compiler import views
from jtvm.compiler.nest import Nest
from jtvm.compiler.plan import BufferSpec, ChangingLiteral, NodeArgument, PlanConstant
from jtvm.graph.elementwise import Elementwise
from jtvm.graph.indexing import Reindex
from jtvm.graph.node import Node
from jtvm.graph.shapes import Reshape
from jtvm.graph.sources import OP_CACHE_SIZE, Constant, Index
from jtvm.ir import expr
from jtvm.ir.dtypes import FLOATS, Number, is_plain_zero
from jtvm.ir.expr import FALSE, TRUE, Atom, Expr
from jtvm.ir.kernel import Apply, Literal, Load, Position, Scalar
from jtvm.ir.layout import offset_of

Indices = tuple[Expr, ...]

# Other numbers are arguments, so that a mean's kernel, say, does not depend on its count.
_LITERAL_FLOATS = (0.0, 1.0, -1.0, 0.5, 2.0)
_LARGEST_LITERAL_INTEGER = 64

cached_offset = lru_cache(OP_CACHE_SIZE)(offset_of)


class Lowering:
    """`buffer_of` has the nodes that are read from memory, and `specs` their layouts."""

    def __init__(
        self,
        nest: Nest,
        buffer_of: Mapping[Node, int],
        specs: list[BufferSpec],
        arguments: list[NodeArgument | PlanConstant],
        constants: dict[str, int],
    ) -> None:
        self._nest = nest
        self._buffer_of = buffer_of
        self._specs = specs
        self._arguments = arguments
        self._constants = constants
        self._done: dict[tuple[Node, Indices, Expr], int] = {}

    def value(self, node: Node, indices: Indices, guard: Expr = TRUE) -> int:
        """The node's element at `indices`, which are in range wherever `guard` holds."""
        key = (node, indices, guard)
        if key not in self._done:
            self._done[key] = self._lower(node, indices, guard)
        return self._done[key]

    def _lower(self, node: Node, indices: Indices, guard: Expr) -> int:
        add = self._nest.add
        if guard == FALSE:
            return self.number(0, node.dtype)
        stored = (
            node.inputs[0] if isinstance(node.op, Reshape) and node not in self._buffer_of else node
        )
        if stored in self._buffer_of:
            buffer = self._buffer_of[stored]
            offset = cached_offset(self._specs[buffer].layout, node.shape).substitute(indices)
            return add(Load(node.dtype, buffer, offset, guard))
        match node.op:
            case Constant(value=value):
                return (
                    add(Scalar(node.dtype, node.args[0]))
                    if value is None
                    else self.number(value, node.dtype)
                )
            case Index(expression=expression):
                return add(
                    Position(node.dtype, self.index(expression, indices, node.inputs, guard))
                )
            case Elementwise(name="copy"):
                return self.value(node.inputs[0], indices, guard)
            case Elementwise(name=name):
                operands = tuple(self.value(source, indices, guard) for source in node.inputs)
                return add(Apply(node.dtype, name, operands))
            case Reshape(source=source):
                inner = views.of_reshape(source, node.shape).indices
                return self.value(
                    node.inputs[0], tuple(x.substitute(indices) for x in inner), guard
                )
            case Reindex() as op:
                return self._gather(node, op, indices, guard)
        raise AssertionError(f"{node} should have had a stage")

    def _gather(self, node: Node, op: Reindex, indices: Indices, guard: Expr) -> int:
        source, extras = node.inputs[0], node.inputs[1:]
        valid = self.index(op.map.valid, indices, extras, guard)
        if valid == FALSE:
            return self.number(op.fill, node.dtype)
        inner = tuple(self.index(x, indices, extras, guard) for x in op.map.indices)
        both = expr.all_of([guard, valid])
        value = self.value(source, inner, both)
        fills_itself = isinstance(self._nest.values[value], Load) and is_plain_zero(op.fill)
        if valid == TRUE or fills_itself:
            return value
        operands = (
            self._nest.add(Position("bool", valid)),
            value,
            self.number(op.fill, node.dtype),
        )
        return self._nest.add(Apply(node.dtype, "select", operands))

    def index(self, x: Expr, indices: Indices, extras: tuple[Node, ...], guard: Expr) -> Expr:
        """An expression of a node at `indices`. Its lookups become values, with safe loads."""

        def replace(atom: Atom, args: Indices) -> Expr | None:
            if atom.op == "lookup":
                extra = extras[atom.data[0]]
                safe = expr.all_of([guard, expr.inside(args, extra.shape)])
                return expr.value_of(self.value(extra, args, safe), atom.data[1])
            return indices[atom.data[0]] if atom.op == "axis" else None

        return x.rewrite(replace)

    def number(self, value: Number, dtype: str) -> int:
        is_float = dtype in FLOATS
        if isinstance(value, ChangingLiteral):
            is_literal = False
        elif is_float:
            value = float(value)
            is_literal = math.isinf(value) or repr(value) in map(repr, _LITERAL_FLOATS)
        else:
            value = int(value)
            is_literal = abs(value) <= _LARGEST_LITERAL_INTEGER
        if is_literal:
            return self._nest.add(Literal(dtype, value))
        key = f"{value!r} {is_float}"
        if key not in self._constants:
            self._constants[key] = len(self._arguments)
            self._arguments.append(PlanConstant(value, is_float))
        return self._nest.add(Scalar(dtype, self._constants[key]))
