"""Takes a request apart into its skeleton and its numbers. `rebuilding` puts it together again.

Extents of 0 and 1 are part of the skeleton, since they change what operators mean.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

from jtvm.compiler.plan import Request
from jtvm.graph.along import AlongAxis
from jtvm.graph.elementwise import Elementwise
from jtvm.graph.indexing import Check, Concat, IndexMap, Reindex, Scatter, in_bounds
from jtvm.graph.macros import Macro
from jtvm.graph.node import Node, Op
from jtvm.graph.shapes import Broadcast, Reduce, Reshape
from jtvm.graph.sources import OP_CACHE_SIZE, Constant, Index
from jtvm.ir import expr
from jtvm.ir.dtypes import Shape
from jtvm.ir.expr import Atom, Expr
from jtvm.ir.kernel import Kernel, Operand
from jtvm.ir.layout import Layout

# For each axis: 0, 1, or None for an extent among the numbers.
ShapeForm = tuple[int | None, ...]


class Numbers(NamedTuple):
    """All that a skeleton leaves open, in the order in which `rebuilding` asks for it."""

    extents: Sequence[Any]
    integers: Sequence[Any]
    literals: Sequence[Any]


@dataclass(frozen=True, eq=False)
class Form:
    """An operator without its numbers. Like operators, forms are cached and compare by identity."""

    kind: type[Op]
    details: tuple[Any, ...]


_form: Callable[..., Form] = lru_cache(OP_CACHE_SIZE)(Form)


# The operator, the dtype, and the inputs: places, or in a macro the positions among its parameters
# and then its body. Each new size makes one for each node, and a plain tuple is quickest to make.
NodeForm = tuple[Form, str, tuple[int, ...]]


class LeafForm(NamedTuple):
    """`digits` counts those of the layout. A leaf that the plan may move has None."""

    shape: ShapeForm
    dtype: str
    digits: int | None


class Skeleton(NamedTuple):
    leaves: tuple[LeafForm, ...]
    nodes: tuple[NodeForm, ...]
    hints: tuple[Hashable, ...]
    # The request, without its nodes and layouts.
    asked: Request


class KernelForm(NamedTuple):
    """`blank` has no loops, zero for each index, and operands of no size."""

    blank: Kernel
    extents: ShapeForm
    indices: tuple[Any, ...]


def kernel_taken_apart(kernel: Kernel) -> tuple[KernelForm, Numbers]:
    parts, indices = _Parts(), []
    extents = parts.shape(tuple(kernel.lengths))

    def blank(x: Expr) -> Expr:
        indices.append(parts.expression(x))
        return expr.ZERO

    operands = tuple(Operand(operand.dtype) for operand in kernel.operands)
    rest = dataclasses.replace(kernel.with_indices(blank), extents=(), operands=operands)
    return KernelForm(rest, extents, tuple(indices)), parts.numbers()


def taken_apart(request: Request) -> tuple[Skeleton, Numbers]:
    parts = _Parts()
    movable = {~old for old, _ in request.state or () if old not in request.escaping}
    leaves = tuple(
        parts.leaf(leaf, layout, n in movable)
        for n, (leaf, layout) in enumerate(zip(request.leaves, request.layouts, strict=True))
    )
    places = dict(zip(request.leaves, count(-1, -1)))
    places.update(zip(request.pending, count()))
    nodes = parts.nodes(request.pending, places)
    hints = tuple([(node.hints, len(node.args)) for node in request.pending])
    asked = dataclasses.replace(request, pending=(), leaves=(), layouts=(), constants=frozenset())
    return Skeleton(leaves, nodes, hints, asked), parts.numbers()


@lru_cache(OP_CACHE_SIZE)
def _op_taken_apart(op: Op) -> tuple[Form, Sequence[Any], Sequence[Any], Sequence[Any]]:
    parts = _Parts()
    return _form(type(op), parts.details(op)), *parts.numbers()


@lru_cache(OP_CACHE_SIZE)
def _leaf_taken_apart(
    shape: Shape, dtype: str, digits: tuple[tuple[int, int], ...] | None
) -> tuple[LeafForm, Sequence[int], Sequence[int]]:
    parts = _Parts()
    form = LeafForm(parts.shape(shape), dtype, None if digits is None else len(digits))
    extents, strides = zip(*digits, strict=True) if digits else ((), ())
    return form, (*parts.numbers().extents, *extents), strides


class _Parts:
    """Each method gives the form of something, and notes its numbers."""

    def __init__(self) -> None:
        self._extents: list[int] = []
        self._integers: list[int] = []
        self._literals: list[Any] = []

    def numbers(self) -> Numbers:
        return Numbers(tuple(self._extents), tuple(self._integers), tuple(self._literals))

    def shape(self, shape: Shape) -> ShapeForm:
        self._extents += [n for n in shape if n > 1]
        return tuple([None if n > 1 else n for n in shape])

    def leaf(self, leaf: Node, layout: Layout | None, is_movable: bool) -> LeafForm:
        digits = None if is_movable else layout.digits if layout else ()
        form, extents, strides = _leaf_taken_apart(leaf.shape, leaf.dtype, digits)
        self._extents += extents
        self._integers += strides
        return form

    def nodes(self, nodes: Sequence[Node], places: dict[Node, int]) -> tuple[NodeForm, ...]:
        forms, place_of = [], places.__getitem__
        for node in nodes:
            form, extents, integers, literals = _op_taken_apart(node.op)
            self._extents += extents
            self._integers += integers
            self._literals += literals
            forms.append((form, node.dtype, tuple(map(place_of, node.inputs))))
        return tuple(forms)

    def details(self, op: Op) -> tuple[Any, ...]:
        """What follows from the shapes of the inputs is left out."""
        match op:
            case Elementwise() | AlongAxis():
                return (op,)
            case Constant(shape=shape, value=value):
                self._literals += [] if value is None else [value]
                return self.shape(shape), value is None
            case Index(shape=shape, expression=expression):
                return self.shape(shape), self.expression(expression)
            case Reshape(shape=shape):
                return (self.shape(shape),)
            case Broadcast(shape=shape, axes=axes):
                return self.shape(shape), axes
            case Reduce(shape=shape, axes=axes, combine=combine):
                return self.shape(shape), axes, combine
            case Reindex(map=mapping, fill=fill):
                # Equality cannot tell -0.0 from 0.0.
                return self.shape(mapping.domain), self._map(mapping), fill, repr(fill)
            case Scatter(map=mapping, combine=combine):
                return self._map(mapping), combine
            case Concat(axis=axis):
                return (axis,)
            case Macro(result=Node() as result):
                places = {node: n for n, node in enumerate([*op.parameters, *op.body])}
                return op.label, self.nodes(op.body, places), places[result]
            case Check():
                # Its bounds are no part of any kernel.
                return ()
        raise AssertionError(f"the compiler does not know {op}")

    def _map(self, mapping: IndexMap) -> tuple[Any, ...]:
        """Every map checks its target's bounds. Which of those checks remain depends on sizes."""
        allowed = mapping.valid
        if allowed != expr.TRUE:
            implied = expr.conjuncts(in_bounds(mapping.indices, mapping.target))
            allowed = expr.all_of(c for c in expr.conjuncts(allowed) if c not in implied)
        return tuple(map(self.expression, (*mapping.indices, allowed)))

    def expression(self, x: Expr) -> tuple[Any, ...]:
        self._integers += [x.const, *x.terms.values()]
        return tuple(map(self._atom, x.terms))

    def _atom(self, atom: Atom) -> tuple[Any, ...]:
        data = atom.data
        if atom.op == "axis":
            data = (data[0], *self.shape(data[1:]))
        elif atom.op in ("arg", "div", "mod"):
            fixed = int(atom.op == "arg")
            self._integers += data[fixed:]
            data = (*data[:fixed], *[None] * (len(data) - fixed))
        return atom.op, data, repr(data), tuple(map(self.expression, atom.args))
