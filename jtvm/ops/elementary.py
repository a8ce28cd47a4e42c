"""Elementwise functions that are short formulas of the primitive ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from jtvm.graph import elementwise as ew
from jtvm.graph.autodiff import Gradients, composite
from jtvm.graph.node import Node
from jtvm.graph.sources import literal_like
from jtvm.ir.dtypes import FLOATS
from jtvm.ops.terms import Term, elementwise, with_slopes, working_operands
from jtvm.var.handle import wrap
from jtvm.var.headroom import with_headroom
from jtvm.var.operands import Operand, as_node, conform, operands_of

if TYPE_CHECKING:
    from jtvm.var.variable import Var

# For each dtype: a magnitude beyond which squares are at risk, and the factor that brings it back.
_SQUARING = {"float32": (2.0**50, 2.0**90), "float64": (2.0**400, 2.0**600)}
_SAFE_LOG_RANGE = (1e-30, 1e30)


@with_slopes(lambda x: x.of("exp"))
def _expm1(x: Term) -> Term:
    # An identity in which nothing cancels.
    return (x * 0.5).of("tanh") * (x.of("exp") + 1)


@with_slopes(lambda x: 1 / (x + 1))
def _log1p(x: Term) -> Term:
    # The quotient undoes the rounding of the sum.
    rounded = x + 1
    corrected = rounded.of("log") * (x / (rounded - 1))
    return corrected.unless(rounded.equals(1) | x.equals(math.inf), x)


@with_slopes(lambda x: math.log2(math.e) / x)
def _log2(x: Term) -> Term:
    result = x.cast("float64").of("log") * math.log2(math.e)
    if x.node.dtype != "float64":
        return result.cast(x.node.dtype)
    whole = result.of("round")
    return result.unless((2**whole).equals(x), whole)


@with_slopes(lambda x: math.log10(math.e) / x)
def _log10(x: Term) -> Term:
    return (x.cast("float64").of("log") * math.log10(math.e)).cast(x.node.dtype)


def _over_length(side: Term, other: Term, power: int) -> Term:
    """`side / hypot ** power`, which is zero at the origin."""
    length = _hypot(side, other)
    length = length.unless(length.equals(0), math.inf)
    return side / length if power == 1 else side / length / length


@with_slopes(lambda a, b: _over_length(a, b, 1), lambda a, b: _over_length(b, a, 1))
def _hypot(a: Term, b: Term) -> Term:
    limit, factor = _SQUARING[a.node.dtype]
    size = abs(a) + abs(b)
    scale = Term(a.beside(1)).unless(size > limit, 1 / factor).unless(size < 1 / limit, factor)
    x, y = a * scale, b * scale
    length = (x * x + y * y).of("sqrt") / scale
    return length.unless(abs(a).equals(math.inf) | abs(b).equals(math.inf), math.inf)


def has_sign(x: Term) -> Term:
    """Also true of -0.0."""
    return (x < 0) | (1 / x < 0)


@with_slopes(lambda y, x: _over_length(x, y, 2), lambda y, x: -_over_length(y, x, 2))
def _atan2(y: Term, x: Term) -> Term:
    is_diagonal = abs(y).equals(abs(x))
    ratio = abs(y / x).unless(is_diagonal, 1).unless(is_diagonal & y.equals(0), 0)
    angle = ratio.of("atan")
    angle = angle.unless(has_sign(x), math.pi - angle)
    return angle.unless(has_sign(y), -angle)


def _deg2rad(x: Term) -> Term:
    return x * (math.pi / 180)


def _rad2deg(x: Term) -> Term:
    return x * (180 / math.pi)


FORMULAS = {"log1p": _log1p, "log2": _log2, "log10": _log10, "hypot": _hypot, "atan2": _atan2}
_built = cache(elementwise)


def expm1(x: Operand) -> Var:
    """`exp(x) - 1`, with all its digits near zero."""
    return wrap(_built(_expm1)(x))


def log1p(x: Operand) -> Var:
    """`log(1 + x)`, with all its digits near zero."""
    return wrap(_built(_log1p)(x))


def log2(x: Operand) -> Var:
    """The logarithm to base 2, which is exact for powers of 2."""
    return wrap(_built(_log2)(x))


def log10(x: Operand) -> Var:
    """The logarithm to base 10."""
    return wrap(_built(_log10)(x))


def hypot(a: Operand, b: Operand) -> Var:
    """`sqrt(a * a + b * b)`, also where the squares would overflow."""
    return wrap(_built(_hypot)(a, b))


def atan2(y: Operand, x: Operand) -> Var:
    """The angle of the point `(x, y)`, from -pi to pi."""
    return wrap(_built(_atan2)(y, x))


def deg2rad(x: Operand) -> Var:
    """Degrees as radians."""
    return wrap(_built(_deg2rad)(x))


def rad2deg(x: Operand) -> Var:
    """Radians as degrees."""
    return wrap(_built(_rad2deg)(x))


def _equals_infinity(x: Node, infinity: float) -> Var:
    if x.dtype not in FLOATS:
        return wrap(literal_like(False, ew.cast(x, "bool")))
    return wrap(ew.compare("equal", x, infinity))


def isposinf(x: Operand) -> Var:
    """True where `x` is plus infinity."""
    return _equals_infinity(as_node(x), math.inf)


def isneginf(x: Operand) -> Var:
    """True where `x` is minus infinity."""
    return _equals_infinity(as_node(x), -math.inf)


def _clipped(x: Node, left: Node, right: Node) -> tuple[Node, tuple[Node, ...]]:
    return ew.binary("minimum", ew.binary("maximum", x, left), right), ()


def _straight_through(dout: Node, kept: tuple[Node, ...], wanted: Sequence[bool]) -> Gradients:
    return dout, None, None


def safe_clip(x: Operand, left: Operand = -1e300, right: Operand = 1e300) -> Var:
    """`x` kept within the bounds. Its gradient passes as if nothing were clipped."""
    operands = operands_of("safe_clip", x, left, right)
    values, shape, dtype = with_headroom("clamp", operands)
    nodes = (conform(value, shape, dtype) for value in values)
    return wrap(ew.cast(composite(_clipped, _straight_through, *nodes), operands.dtype))


def safe_log(x: Operand) -> Var:
    """The logarithm of `safe_clip(x, 1e-30, 1e30)`."""
    (node,), dtype = working_operands("safe_log", x)
    bounds = (literal_like(bound, node) for bound in _SAFE_LOG_RANGE)
    return wrap(
        ew.cast(ew.unary("log", composite(_clipped, _straight_through, node, *bounds)), dtype)
    )
