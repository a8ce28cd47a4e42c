"""One stage of a tensor expression as meta-operators.

Each value has an axis for each of the stage's loops, of size one where it does not depend on that
loop. So a product's factors are computed once and then broadcast, as in any other contraction.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

from jtvm.errors import CustomOpError, IndexingError
from jtvm.graph import elementwise as ew
from jtvm.graph import indexing, shapes, sources
from jtvm.graph.macros import Macro
from jtvm.graph.node import Node
from jtvm.ir import expr
from jtvm.ir.dtypes import FLOATS, Number, Shape, identity_of
from jtvm.ir.expr import FALSE, TRUE, Expr
from jtvm.ir.tensor_program import Reduction, Scalar, Stage, Tensor
from jtvm.ops.expressions.functions import FUNCTIONS, number
from jtvm.ops.expressions.positions import Positions, operator_of, opposite, stray_index
from jtvm.var.arguments import checked_shape
from jtvm.var.operands import fitted

Builder = Callable[..., Node]


def builder_of(name: str, stage: Stage, tensors: Sequence[Tensor]) -> Builder:
    """The function from the nodes of the stage's sources, which `tensors` describe, to its own."""

    def formula(*nodes: Node) -> Node:
        return _Translation(name, stage, tensors, nodes).result()

    trial = _Translation(name, stage, tensors, [Node(None, (), x.shape, x.dtype) for x in tensors])
    trial.result()
    # A check of indices carries the caller's line, which a macro cannot.
    if trial.has_checks or not tensors:
        return formula
    macro = Macro(name, formula, tuple((x.shape, x.dtype) for x in tensors))
    return lambda *nodes: cast(Node, macro.applied_to(nodes))


class _Guard(NamedTuple):
    """Where a branch is taken: a condition on the loops, and one on data."""

    fixed: Expr = TRUE
    mask: Node | None = None


def _aligned(*nodes: Node) -> list[Node]:
    shape = tuple(map(max, zip(*(node.shape for node in nodes), strict=True)))
    return [_stretched(node, shape) for node in nodes]


def _stretched(node: Node, shape: Shape) -> Node:
    if isinstance(node.op, sources.Constant) and node.op.value is not None:
        return sources.literal(node.op.value, shape, node.dtype)
    return shapes.stretch(node, shape)


def _is_product_of_reads(scalar: Scalar) -> bool:
    return scalar.op == "multiply" and all(arg.op == "read" for arg in scalar.args)


class _Translation:
    def __init__(
        self, name: str, stage: Stage, tensors: Sequence[Tensor], nodes: Sequence[Node]
    ) -> None:
        self._title = f"{name}: {stage.result.name!r}"
        self._stage = stage
        self._sources = list(zip(tensors, nodes, strict=True))
        reduced = stage.reduction.extents if stage.reduction else ()
        self._domain = checked_shape(name, (*stage.result.shape, *reduced))
        self._positions = Positions(self._domain)
        self._values: dict[tuple[Scalar, _Guard], Node] = {}
        self.has_checks = False

    def result(self) -> Node:
        (_, shape, dtype), reduction = self._stage.result, self._stage.reduction
        if 0 in shape:
            return sources.literal(0, shape, dtype)
        if reduction is None:
            return _stretched(self._value(self._stage.body, _Guard()), shape)
        total = self._reduced(reduction)
        if reduction.start is None:
            return total
        self._domain, self._positions, self._values = shape, Positions(shape), {}
        return ew.binary(
            reduction.combine, *_aligned(self._value(reduction.start, _Guard()), total)
        )

    def _reduced(self, reduction: Reduction) -> Node:
        _, shape, dtype = self._stage.result
        identity = identity_of(reduction.combine, dtype)
        if 0 in reduction.extents:
            return sources.literal(identity, shape, dtype)
        excluded = Scalar("number", dtype, value=identity)
        terms = self._select(reduction.where, self._stage.body, excluded, _Guard())
        axes = tuple(range(len(shape), len(self._domain)))
        return shapes.reduce(reduction.combine, _stretched(terms, self._domain), axes, shape)

    def _spanned(self, *positions: Expr) -> Shape:
        axes = frozenset[int]().union(*(position.axes for position in positions))
        return tuple(extent if n in axes else 1 for n, extent in enumerate(self._domain))

    def _of_position(self, position: Expr, dtype: str) -> Node:
        if position.is_const:
            return number(position.const, self._spanned(), dtype)
        return sources.index(position, self._spanned(position), dtype)

    def _value(self, scalar: Scalar, guard: _Guard) -> Node:
        """It is right where the guard holds. Elsewhere it may be anything, NaN included."""
        if (scalar, guard) not in self._values:
            self._values[scalar, guard] = self._computed(scalar, guard)
        return self._values[scalar, guard]

    def _computed(self, scalar: Scalar, guard: _Guard) -> Node:
        if position := self._positions.of(scalar):
            return self._of_position(position, scalar.dtype)
        args = scalar.args
        match op := operator_of(scalar):
            case "number":
                return number(scalar.value, self._spanned(), scalar.dtype)
            case "read":
                # The mask stops what the gradient of a branch that is not taken makes of zeros.
                view = self._view(scalar, guard)
                return self._masked(view, guard) if view.dtype in FLOATS else view
            case "select":
                return self._select(args[0], args[1], args[2], guard)
            case "cast":
                return ew.cast(self._value(args[0], guard), scalar.dtype)
            case "logical_and" | "logical_or":
                undecided = self._narrowed(guard, args[0], op == "logical_and")
                nodes = [self._value(args[0], guard), self._value(args[1], undecided)]
            case _ if op in FUNCTIONS:
                nodes = [self._value(arg, guard) for arg in args]
            case _:
                raise CustomOpError(f"{self._title} uses {op}, which has no translation")
        return FUNCTIONS[op](*_aligned(*nodes))

    def _narrowed(self, guard: _Guard, condition: Scalar, holds: bool) -> _Guard:
        if position := self._positions.of(condition):
            fixed = expr.all_of([guard.fixed, position if holds else opposite(position)])
            return _Guard(fixed, guard.mask)
        if operator_of(condition) == ("logical_and" if holds else "logical_or"):
            first, second = condition.args
            return self._narrowed(self._narrowed(guard, first, holds), second, holds)
        mask = self._value(condition, guard)
        mask = mask if holds else ew.unary("logical_not", mask)
        if guard.mask:
            mask = ew.binary("logical_and", *_aligned(guard.mask, mask))
        return _Guard(guard.fixed, mask)

    def _select(self, condition: Scalar, a: Scalar, b: Scalar, guard: _Guard) -> Node:
        position = self._positions.of(condition)
        if position and position.is_const:
            return self._value(a if position.const else b, guard)
        guards = [self._narrowed(guard, condition, holds) for holds in (True, False)]
        # These stay views, and products of views, which is what the compiler finds contractions in.
        for taken, other, inner in ((a, b, guards[0]), (b, a, guards[1])):
            if position and other.op == "number" and guard == _Guard():
                if taken.op == "read":
                    return self._view(taken, inner, other.value)
                if _is_product_of_reads(taken) and repr(float(other.value)) == "0.0":
                    return ew.mul(*_aligned(*(self._view(arg, inner) for arg in taken.args)))
        nodes = self._value(condition, guard), self._value(a, guards[0]), self._value(b, guards[1])
        return ew.select(*_aligned(*nodes))

    def _masked(self, value: Node, guard: _Guard) -> Node:
        fixed = None if guard.fixed == TRUE else self._of_position(guard.fixed, "bool")
        for mask in filter(None, (fixed, guard.mask)):
            value = ew.masked(*_aligned(mask, value))
        return value

    def _view(self, scalar: Scalar, guard: _Guard, fill: Number = 0) -> Node:
        """What a read gives, or `fill` where the guard's condition on the loops fails."""
        tensor, node = self._sources[int(scalar.value)]
        if guard.fixed == FALSE:
            return number(fill, self._spanned(), node.dtype)
        extras: list[Node] = []
        indices = tuple(self._index(x, tensor, n, guard, extras) for n, x in enumerate(scalar.args))
        domain = self._spanned(guard.fixed, *indices)
        mapping = indexing.index_map(domain, node.shape, indices or (expr.ZERO,), guard.fixed)
        return indexing.reindex(node, mapping, fitted(fill, node.dtype), tuple(extras))

    def _index(
        self, scalar: Scalar, tensor: Tensor, axis: int, guard: _Guard, extras: list[Node]
    ) -> Expr:
        """An index that only data can show to be in range is checked, and joins `extras`."""
        size = tensor.shape[axis]
        what = f"axis {axis} of {tensor.name!r}, of shape {list(tensor.shape)}"
        if position := self._positions.of(scalar):
            stray = stray_index(position, size, guard.fixed)
            if stray is None:
                return position
            if guard.mask is None:
                raise IndexingError(
                    f"{self._title} reads index {stray}, which is out of range for {what}; guard "
                    "the read with te.if_then_else"
                )
        taken = self._masked(self._value(scalar, guard), guard)
        self.has_checks = True
        extras.append(indexing.check_range(taken, 0, size - 1, f"{what}, in {self._title}"))
        return expr.lookup(len(extras) - 1, expr.axes_of(taken.shape))
