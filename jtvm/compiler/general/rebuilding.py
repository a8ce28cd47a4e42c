"""Builds the request that a skeleton stands for, from numbers of which some may be sizes."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from jtvm.compiler.general.skeleton import (
    Form,
    KernelForm,
    LeafForm,
    NodeForm,
    Numbers,
    ShapeForm,
    Skeleton,
)
from jtvm.compiler.plan import Request
from jtvm.graph import indexing, shapes, sources
from jtvm.graph.along import AlongAxis
from jtvm.graph.elementwise import Elementwise
from jtvm.graph.indexing import Check, Concat, IndexMap, Reindex, Scatter
from jtvm.graph.macros import Macro
from jtvm.graph.node import Node
from jtvm.graph.shapes import Broadcast, Reduce, Reshape
from jtvm.graph.sources import Constant, Index
from jtvm.ir import expr
from jtvm.ir.dtypes import Shape
from jtvm.ir.expr import Expr
from jtvm.ir.kernel import Kernel
from jtvm.ir.layout import Layout
from jtvm.ir.sizes import Size, UndecidedError
from jtvm.settings import flag_scope

# An instance of the plan takes the real check from its own graph.
_SOME_CHECK = Check(0, -1, "a check of a general plan")


def rebuilt(skeleton: Skeleton, numbers: Numbers, example: Request) -> Request:
    """The example, which has the skeleton, gives the layouts that movable leaves start from."""
    builder = _Builder(numbers)
    pairs = map(builder.leaf, skeleton.leaves, example.layouts)
    leaves, layouts = zip(*pairs, strict=True) if skeleton.leaves else ((), ())
    pending: list[Node] = []
    with flag_scope(no_grad=1):
        for (form, dtype, places), real in zip(skeleton.nodes, example.pending, strict=True):
            inputs = tuple(pending[n] if n >= 0 else leaves[~n] for n in places)
            node = builder.node(form, dtype, inputs)
            node.hints, node.args = real.hints, real.args
            pending.append(node)
    return dataclasses.replace(
        skeleton.asked, pending=pending, leaves=leaves, layouts=list(layouts)
    )


def rebuilt_kernel(form: KernelForm, numbers: Numbers) -> Kernel:
    builder, indices = _Builder(numbers), iter(form.indices)
    extents = tuple(map(expr.const, builder.shape(form.extents)))
    kernel = form.blank.with_indices(lambda _: builder.expression(next(indices)))
    return dataclasses.replace(kernel, extents=extents)


class _Builder:
    def __init__(self, numbers: Numbers) -> None:
        self._extents, self._integers, self._literals = map(iter, numbers)

    def shape(self, form: ShapeForm) -> Shape:
        return tuple([next(self._extents) if n is None else n for n in form])

    def leaf(self, form: LeafForm, current: Layout | None) -> tuple[Node, Layout | None]:
        node = Node(None, (), self.shape(form.shape), form.dtype)
        if form.digits is None:
            return node, None if any(isinstance(n, Size) for n in node.shape) else current
        digits = [(next(self._extents), next(self._integers)) for _ in range(form.digits)]
        return node, Layout(tuple(digits)) if digits else None

    def node(self, form: Form, dtype: str, inputs: tuple[Node, ...]) -> Node:
        kind, details = form.kind, form.details
        if kind is Elementwise or issubclass(kind, AlongAxis):
            if len({source.shape for source in inputs}) > 1:
                raise UndecidedError(f"the operands of {details[0].label} may differ in shape")
            return Node(details[0], inputs, inputs[0].shape, dtype)
        if kind is Check:
            return Node(_SOME_CHECK, inputs, inputs[0].shape, dtype)
        if kind is Concat:
            return indexing.concat(inputs, *details)
        if kind is Scatter:
            base, values = inputs[:2]
            mapping = self._map(values.shape, base.shape, details[0])
            return indexing.scatter(details[1], base, values, mapping, inputs[2:])
        if kind is Macro:
            return self._macro(inputs, *details)
        return self._with_shape(form, self.shape(details[0]), dtype, inputs)

    def _with_shape(self, form: Form, shape: Shape, dtype: str, inputs: tuple[Node, ...]) -> Node:
        kind, details = form.kind, form.details[1:]
        if kind is Constant:
            if details[0]:
                return sources.constant(0, shape, dtype)
            return sources.literal(next(self._literals), shape, dtype)
        if kind is Index:
            return sources.index(self.expression(details[0]), shape, dtype, inputs)
        if kind is Reshape:
            return shapes.reshape(inputs[0], shape)
        if kind is Broadcast:
            return shapes.broadcast(inputs[0], shape, details[0])
        if kind is Reduce:
            return shapes.reduce(details[1], inputs[0], details[0], shape)
        assert kind is Reindex
        mapping = self._map(shape, inputs[0].shape, details[0])
        return indexing.reindex(inputs[0], mapping, details[1], inputs[1:])

    def _macro(
        self, inputs: tuple[Node, ...], name: str, body: Sequence[NodeForm], result: int
    ) -> Node:
        def formula(*parameters: Node) -> Node:
            nodes = list(parameters)
            for form, dtype, positions in body:
                nodes.append(self.node(form, dtype, tuple(nodes[n] for n in positions)))
            return nodes[result]

        node = Macro(name, formula, tuple((x.shape, x.dtype) for x in inputs)).applied_to(inputs)
        assert node is not None
        return node

    def _map(self, domain: Shape, target: Shape, forms: Sequence[Any]) -> IndexMap:
        *indices, allowed = map(self.expression, forms)
        return indexing.index_map(domain, target, tuple(indices), allowed)

    def expression(self, atoms: Sequence[Any]) -> Expr:
        const, *factors = [next(self._integers) for _ in range(len(atoms) + 1)]
        return expr.weighted_sum(zip(map(self._atom, atoms), factors, strict=True), const)

    def _atom(self, form: Sequence[Any]) -> Expr:
        op, data, _, args = form
        numbers = self._extents if op == "axis" else self._integers
        data = tuple([next(numbers) if item is None else item for item in data])
        return expr.call(op, tuple(map(self.expression, args)), data)
