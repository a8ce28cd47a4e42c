"""Float formulas in Python's own operators, and functions whose derivatives are given by hand."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, wraps

from jtvm.graph import elementwise as ew
from jtvm.graph.autodiff import Gradients, composite
from jtvm.graph.macros import macro
from jtvm.graph.node import Node
from jtvm.graph.sources import literal_like
from jtvm.var.operands import Operand, conform, operands_of
from jtvm.var.promotion import float_for, working_float


def _operator(name: str, reflected: bool = False) -> Callable[[Term, Term | float], Term]:
    def operator(self: Term, other: Term | float) -> Term:
        a, b = self.node, self.beside(other)
        return Term(ew.binary(name, b, a) if reflected else ew.binary(name, a, b))

    return operator


class Term:
    """A node in a formula. The numbers beside it become literals, and no Var holds it."""

    __slots__ = ("node",)

    def __init__(self, node: Node) -> None:
        self.node = node

    def beside(self, other: Term | float) -> Node:
        return other.node if isinstance(other, Term) else literal_like(float(other), self.node)

    def of(self, function: str) -> Term:
        """The unary operator of that name."""
        return Term(ew.unary(function, self.node))

    def cast(self, dtype: str) -> Term:
        return Term(ew.cast(self.node, dtype))

    def unless(self, condition: Term, other: Term | float) -> Term:
        """`other` where the condition holds, and this term elsewhere."""
        return Term(ew.select(condition.node, self.beside(other), self.node))

    def __neg__(self) -> Term:
        return self.of("negative")

    def __abs__(self) -> Term:
        return self.of("abs")

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("multiply")
    __sub__ = _operator("subtract")
    __rsub__ = _operator("subtract", reflected=True)
    __truediv__ = _operator("divide")
    __rtruediv__ = _operator("divide", reflected=True)
    __rpow__ = _operator("pow", reflected=True)
    __lt__ = _operator("less")
    __gt__ = _operator("greater")
    __and__ = _operator("logical_and")
    __or__ = _operator("logical_or")
    equals = _operator("equal")


Formula = Callable[..., Term]


def polynomial(coefficients: Sequence[float], x: Term) -> Term:
    """The constant comes first."""
    total = Term(x.beside(coefficients[-1]))
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def with_slopes(*slopes: Formula) -> Callable[[Formula], Formula]:
    """Gives a formula its partial derivatives, so that its branches are never differentiated."""

    def decorate(formula: Formula) -> Formula:
        def forward(*nodes: Node) -> tuple[Node, tuple[Node, ...]]:
            return formula(*map(Term, nodes)).node, nodes

        @wraps(formula)
        def function(*terms: Term) -> Term:
            nodes = (term.node for term in terms)
            return Term(composite(forward, partial(_chain_rule, slopes), *nodes))

        return function

    return decorate


def _chain_rule(
    slopes: Sequence[Formula], dout: Node, kept: tuple[Node, ...], wanted: Sequence[bool]
) -> Gradients:
    return [
        ew.mul(dout, slope(*map(Term, kept)).node) if is_wanted else None
        for slope, is_wanted in zip(slopes, wanted, strict=True)
    ]


def as_macro(formula: Formula) -> Callable[[Sequence[Node]], Node]:
    @wraps(formula)
    def of_nodes(*nodes: Node) -> Node:
        return formula(*map(Term, nodes)).node

    return macro(of_nodes)


def working_operands(name: str, *operands: Operand) -> tuple[list[Node], str]:
    """The operands broadcast and in full precision, and the float dtype of their result."""
    values, shape, dtype = operands_of(name, *operands)
    return [conform(value, shape, working_float(dtype)) for value in values], float_for(dtype)


def elementwise(formula: Formula) -> Callable[..., Node]:
    """The formula as one node, over operands as users give them. Half floats are rounded once."""
    name, traced = formula.__name__.strip("_"), as_macro(formula)

    def build(*operands: Operand) -> Node:
        nodes, dtype = working_operands(name, *operands)
        return ew.cast(traced(nodes), dtype)

    return build
