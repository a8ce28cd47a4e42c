"""ReLU, GELU and SiLU. Their gradients keep nothing but the input."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from jtvm.errors import ArgumentError, DTypeError
from jtvm.graph import elementwise as ew
from jtvm.graph.autodiff import Gradients, composite
from jtvm.graph.macros import macro
from jtvm.graph.node import Node
from jtvm.graph.sources import literal_like
from jtvm.ops.fused.precision import float_operands
from jtvm.var.handle import part_by_part, wrap
from jtvm.var.operands import as_node

if TYPE_CHECKING:
    from jtvm.var.variable import Var

_LINEAR, _CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715


def relu(x: Var, inplace: bool = False) -> Var:
    """`max(x, 0)`. Values are immutable, so `inplace` changes nothing."""
    try:
        return wrap(_relu((as_node(x),)))
    except DTypeError as error:
        return part_by_part(error, relu, x)


def gelu(x: Var, approximate: str = "none") -> Var:
    """`x * (1 + erf(x / sqrt(2))) / 2`, or with `approximate="tanh"` the form that GPT-2 has."""
    if approximate not in ("none", "tanh"):
        raise ArgumentError(f"gelu: approximate is 'none' or 'tanh', not {approximate!r}")
    try:
        (node,), dtype = float_operands(x)
    except DTypeError as error:
        return part_by_part(error, lambda part: gelu(part, approximate), x)
    return wrap(ew.cast((_gelu if approximate == "none" else _gelu_tanh)((node,)), dtype))


def silu(x: Var, inplace: bool = False) -> Var:
    """`x * sigmoid(x)`. Values are immutable, so `inplace` changes nothing."""
    try:
        (node,), dtype = float_operands(x)
    except DTypeError as error:
        return part_by_part(error, silu, x)
    return wrap(ew.cast(_silu((node,)), dtype))


@macro
def _relu(x: Node) -> Node:
    return ew.unary("relu", x)


@macro
def _gelu(x: Node) -> Node:
    return composite(_gelu_value, _gelu_gradient, x)


@macro
def _gelu_tanh(x: Node) -> Node:
    return composite(_gelu_tanh_value, _gelu_tanh_gradient, x)


@macro
def _silu(x: Node) -> Node:
    return composite(_silu_value, _silu_gradient, x)


def _normal_cdf(x: Node) -> Node:
    half = literal_like(0.5, x)
    return ew.add(ew.mul(ew.unary("erf", ew.scale(x, math.sqrt(0.5))), half), half)


def _gelu_value(x: Node) -> tuple[Node, tuple[Node, ...]]:
    return ew.mul(x, _normal_cdf(x)), (x,)


def _gelu_gradient(dout: Node, kept: tuple[Node, ...], wanted: Sequence[bool]) -> Gradients:
    (x,) = kept
    density = ew.scale(ew.unary("exp", ew.scale(ew.mul(x, x), -0.5)), 1 / math.sqrt(math.tau))
    return (ew.mul(dout, ew.add(_normal_cdf(x), ew.mul(x, density))),)


def _gate_logit(x: Node) -> Node:
    """(1 + tanh(z)) / 2 is sigmoid(2z), which does not cancel for negative z."""
    return ew.scale(ew.mul(x, ew.plus(ew.scale(ew.mul(x, x), _CUBIC), 1)), _LINEAR)


def _gelu_tanh_value(x: Node) -> tuple[Node, tuple[Node, ...]]:
    return ew.mul(x, ew.unary("sigmoid", _gate_logit(x))), (x,)


def _gelu_tanh_gradient(dout: Node, kept: tuple[Node, ...], wanted: Sequence[bool]) -> Gradients:
    (x,) = kept
    # The cubic's slopes would magnify the rounding of a gate near 1, so its distance is computed.
    is_open, logit = ew.compare("greater", x, 0), _gate_logit(x)
    near = ew.unary("sigmoid", ew.select(is_open, ew.neg(logit), logit))
    far = ew.one_minus(near)
    slope = ew.plus(ew.scale(ew.mul(x, x), 3 * _CUBIC * _LINEAR), _LINEAR)
    through_gate = ew.mul(ew.mul(ew.mul(near, far), x), slope)
    return (ew.mul(dout, ew.add(ew.select(is_open, far, near), through_gate)),)


def _silu_value(x: Node) -> tuple[Node, tuple[Node, ...]]:
    return ew.mul(x, ew.unary("sigmoid", x)), (x,)


def _silu_gradient(dout: Node, kept: tuple[Node, ...], wanted: Sequence[bool]) -> Gradients:
    (x,) = kept
    gate, one = ew.unary("sigmoid", x), literal_like(1, x)
    return (ew.mul(dout, ew.mul(gate, ew.add(one, ew.mul(x, ew.sub(one, gate))))),)
