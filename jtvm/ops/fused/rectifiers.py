"""The relatives of ReLU: leaky, bounded and smooth. At a corner the gradient is PyTorch's."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, cast

from jtvm.errors import ArgumentError, DTypeError, ShapeError
from jtvm.graph import elementwise as ew
from jtvm.graph.autodiff import Gradients, composite
from jtvm.graph.macros import macro
from jtvm.graph.node import Node
from jtvm.graph.shapes import broadcast, stretch
from jtvm.graph.sources import literal_like
from jtvm.ir.dtypes import FLOATS, INTEGERS
from jtvm.ops.fused.precision import float_operands
from jtvm.ops.selection import clamp
from jtvm.var.handle import InParts, part_by_part, wrap
from jtvm.var.operands import as_node, as_number

if TYPE_CHECKING:
    from jtvm.var.variable import Var


def setting(name: str, argument: str, value: object) -> float:
    """A number that a macro can have as a literal."""
    number = as_number(value)
    if number is None or math.isnan(number):
        raise ArgumentError(f"{name}: {argument} must be a number, not {value!r}")
    return number + 0.0


def _applied(formula: Callable[..., Node], x: Var, *settings: float) -> Var:
    try:
        nodes, dtype = float_operands(x)
    except DTypeError as error:
        return part_by_part(error, lambda part: _applied(formula, part, *settings), x)
    return wrap(ew.cast(formula(nodes, *settings), dtype))


def leaky_relu(
    x: Var, scale: float = 0.01, inplace: bool = False, *, negative_slope: float | None = None
) -> Var:
    """`x` where it is positive, and `scale * x` elsewhere. PyTorch's name is `negative_slope`."""
    slope = scale if negative_slope is None else negative_slope
    return _applied(_leaky_relu, x, setting("leaky_relu", "the slope", slope))


def prelu(x: Var, weight: Var) -> Var:
    """A leaky ReLU with one slope in `weight`, or one for each channel of `[N, C, ...]`."""
    nodes, dtype = float_operands(x, weight)
    return wrap(ew.cast(_prelu(nodes), dtype))


def hardtanh(x: Var, min_val: float = -1, max_val: float = 1, inplace: bool = False) -> Var:
    """`x` kept between the bounds. At a bound the gradient is zero."""
    low, high = setting("hardtanh", "min_val", min_val), setting("hardtanh", "max_val", max_val)
    if low > high:
        raise ArgumentError(f"hardtanh: min_val={min_val} is above max_val={max_val}")
    if isinstance(x, InParts):
        return cast("Var", x._elementwise(lambda part: hardtanh(part, min_val, max_val), x))
    if as_node(x).dtype in INTEGERS:
        return clamp(x, min_val, max_val)
    return _applied(_hardtanh, x, low, high)


def relu6(x: Var, inplace: bool = False) -> Var:
    """`min(max(x, 0), 6)`."""
    return hardtanh(x, 0, 6)


def hardsigmoid(x: Var, inplace: bool = False) -> Var:
    """`relu6(x + 3) / 6`."""
    return _applied(_hardsigmoid, x)


def hardswish(x: Var, inplace: bool = False) -> Var:
    """`x * relu6(x + 3) / 6`."""
    return _applied(_hardswish, x)


def elu(x: Var, alpha: float = 1.0, inplace: bool = False) -> Var:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return _applied(_elu, x, setting("elu", "alpha", alpha))


def softplus(x: Var, beta: float = 1.0, threshold: float = 20.0) -> Var:
    """`log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` is above `threshold`."""
    if (beta := setting("softplus", "beta", beta)) == 0:
        raise ArgumentError("softplus: beta must not be 0")
    return _applied(_softplus, x, beta, setting("softplus", "threshold", threshold))


def log_sigmoid(x: Var) -> Var:
    """`log(sigmoid(x))`, which stays finite for a very negative `x`."""
    return _applied(_log_sigmoid, x)


def mish(x: Var, inplace: bool = False) -> Var:
    """`x * tanh(softplus(x))`."""
    return _applied(_mish, x)


def sign(x: Var) -> Var:
    """-1, 0 or 1 in the dtype of `x`. NaN stays NaN."""
    return wrap(_sign((as_node(x),)))


def _clamped(x: Node, low: float, high: float) -> Node:
    below_top = ew.select(ew.compare("greater_equal", x, high), literal_like(high, x), x)
    return ew.select(ew.compare("less_equal", x, low), literal_like(low, x), below_top)


def _ramp(x: Node) -> Node:
    return ew.div(_clamped(ew.plus(x, 3), 0, 6), literal_like(6, x))


@macro
def _leaky_relu(slope: float, x: Node) -> Node:
    return ew.select(ew.compare("greater", x, 0), x, ew.scale(x, slope))


@macro
def _prelu(x: Node, weight: Node) -> Node:
    if weight.shape == (1,):
        slopes = stretch(weight, x.shape)
    elif weight.shape == x.shape[1:2]:
        slopes = broadcast(weight, x.shape, (0, *range(2, len(x.shape))))
    else:
        raise ShapeError(
            f"prelu: an input of shape {list(x.shape)} takes one slope, or one for each channel "
            f"on axis 1, not a weight of shape {list(weight.shape)}"
        )
    return ew.select(ew.compare("greater", x, 0), x, ew.mul(x, slopes))


@macro
def _hardtanh(low: float, high: float, x: Node) -> Node:
    return _clamped(x, low, high)


@macro
def _hardsigmoid(x: Node) -> Node:
    return _ramp(x)


@macro
def _hardswish(x: Node) -> Node:
    return ew.mul(x, _ramp(x))


@macro
def _elu(alpha: float, x: Node) -> Node:
    is_positive = ew.compare("greater", x, 0)
    tail = composite(_expm1_value, _expm1_gradient, ew.masked_out(is_positive, x))
    return ew.select(is_positive, x, ew.scale(tail, alpha))


@macro
def _softplus(beta: float, threshold: float, x: Node) -> Node:
    scaled = ew.scale(x, beta)
    smooth = ew.scale(log_one_plus_exp(scaled), 1 / beta)
    return ew.select(ew.compare("greater", scaled, threshold), x, smooth)


@macro
def _log_sigmoid(x: Node) -> Node:
    return ew.neg(log_one_plus_exp(ew.neg(x)))


@macro
def _mish(x: Node) -> Node:
    # tanh(softplus(x)) is a ratio of polynomials in exp(-|x|). Near 1 the ratio is its distance
    # from 1, whose slopes keep their digits.
    is_open = ew.compare("greater", x, 0)
    small = ew.unary("exp", ew.select(is_open, ew.neg(x), x))
    twice = ew.scale(small, 2)
    above = ew.mul(small, ew.select(is_open, twice, ew.plus(small, 2)))
    ratio = ew.div(above, ew.add(above, ew.select(is_open, ew.plus(twice, 1), literal_like(2, x))))
    return ew.mul(x, ew.select(is_open, ew.one_minus(ratio), ratio))


@macro
def _sign(x: Node) -> Node:
    signs = ew.cast(ew.compare("greater", x, 0), x.dtype)
    if x.dtype == "bool":
        return signs
    signs = ew.sub(signs, ew.cast(ew.compare("less", x, 0), x.dtype))
    return ew.select(ew.binary("equal", x, x), signs, x) if x.dtype in FLOATS else signs


def _expm1_value(x: Node) -> tuple[Node, tuple[Node, ...]]:
    """For `x <= 0`, with no cancellation near zero."""
    half = ew.unary("tanh", ew.scale(x, 0.5))
    return ew.div(ew.scale(half, 2), ew.one_minus(half)), (x,)


def _expm1_gradient(dout: Node, kept: tuple[Node, ...], wanted: Sequence[bool]) -> Gradients:
    return (ew.mul(dout, ew.unary("exp", kept[0])),)


def log_one_plus(x: Node) -> Node:
    """For finite `x > -1`. The second term gives back what rounding `1 + x` lost."""
    one = literal_like(1, x)
    total = ew.add(one, x)
    return ew.add(ew.unary("log", total), ew.div(ew.sub(x, ew.sub(total, one)), total))


def log_one_plus_exp(x: Node) -> Node:
    return composite(_softplus_value, _softplus_gradient, x)


def _softplus_value(x: Node) -> tuple[Node, tuple[Node, ...]]:
    small = ew.unary("exp", ew.neg(ew.unary("abs", x)))
    return ew.add(ew.unary("relu", x), log_one_plus(small)), (x,)


def _softplus_gradient(dout: Node, kept: tuple[Node, ...], wanted: Sequence[bool]) -> Gradients:
    return (ew.mul(dout, ew.unary("sigmoid", kept[0])),)
