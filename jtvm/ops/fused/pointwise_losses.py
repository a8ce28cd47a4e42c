"""Losses that compare an output with a target element by element. The two broadcast."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jtvm.errors import ArgumentError
from jtvm.graph import elementwise as ew
from jtvm.graph.autodiff import Gradients, composite
from jtvm.graph.macros import macro
from jtvm.graph.node import Node
from jtvm.graph.sources import literal_like
from jtvm.ops.fused.losses import check_reduction, reduced
from jtvm.ops.fused.rectifiers import log_one_plus, log_one_plus_exp, setting
from jtvm.ops.mixed_precision import autocast_dtype
from jtvm.var import Operand, Var, wrap
from jtvm.var.operands import conform, operands_of
from jtvm.var.promotion import float_for, working_float

# PyTorch's guards, which keep the loss of a probability of 0 or 1 and its gradient finite.
_LOWEST_LOG = -100
_LEAST_VARIANCE = 1e-12


def chosen_reduction(name: str, size_average: bool | None, reduction: str | None) -> str:
    """`reduction`, or without it what Jittor's `size_average` asks for."""
    if reduction is None:
        return "mean" if size_average or size_average is None else "sum"
    check_reduction(name, reduction)
    return reduction


def check_kl_reduction(name: str, reduction: str) -> None:
    if reduction not in ("mean", "batchmean", "sum", "none"):
        raise ArgumentError(
            f"{name}: reduction is 'mean', 'batchmean', 'sum' or 'none', not {reduction!r}"
        )


def _loss(
    name: str,
    formula: Callable[..., Node],
    operands: Sequence[Operand],
    reduction: str,
    *settings: float,
) -> Var:
    values, shape, common = operands_of(name, *operands)
    dtype = working_float(float_for(common)) if autocast_dtype() else float_for(common)
    nodes = [conform(value, shape, working_float(dtype)) for value in values]
    loss = formula(nodes, reduction, *settings)
    return wrap(ew.cast(loss, dtype), is_scalar=reduction != "none")


def mse_loss(output: Var, target: Var, reduction: str = "mean") -> Var:
    """`(output - target) ** 2`, averaged or summed unless `reduction` is "none"."""
    check_reduction("mse_loss", reduction)
    return _loss("mse_loss", _squared_error, (output, target), reduction)


@macro
def _squared_error(reduction: str, output: Node, target: Node) -> Node:
    error = ew.sub(output, target)
    return reduced(reduction, ew.mul(error, error))


def l1_loss(output: Var, target: Var, reduction: str = "mean") -> Var:
    """`abs(output - target)`."""
    check_reduction("l1_loss", reduction)
    return _loss("l1_loss", _absolute_error, (output, target), reduction, 0.0)


def smooth_l1_loss(y_true: Var, y_pred: Var, reduction: str = "mean", beta: float = 1.0) -> Var:
    """For the distance `d`, `d * d / (2 * beta)` below `beta`, and from there `d - beta / 2`."""
    check_reduction("smooth_l1_loss", reduction)
    if (beta := setting("smooth_l1_loss", "beta", beta)) < 0:
        raise ArgumentError(f"smooth_l1_loss: beta must not be negative, but is {beta}")
    return _loss("smooth_l1_loss", _absolute_error, (y_true, y_pred), reduction, beta)


@macro
def _absolute_error(reduction: str, beta: float, output: Node, target: Node) -> Node:
    error = ew.sub(output, target)
    loss = ew.unary("abs", error)
    if beta:
        is_near = ew.compare("less", loss, beta)
        near = ew.masked(is_near, error)
        far = ew.sub(loss, literal_like(beta / 2, loss))
        loss = ew.select(is_near, ew.scale(ew.mul(near, near), 0.5 / beta), far)
    return reduced(reduction, loss)


def bce_loss(
    output: Var,
    target: Var,
    weight: Var | None = None,
    size_average: bool = True,
    reduction: str | None = None,
) -> Var:
    """`-weight * (target * log(output) + (1 - target) * log(1 - output))`, for probabilities."""
    reduction = chosen_reduction("bce_loss", size_average, reduction)
    operands = (output, target) if weight is None else (output, target, weight)
    return _loss("bce_loss", _binary_cross_entropy, operands, reduction)


@macro
def _binary_cross_entropy(
    reduction: str, chance: Node, target: Node, weight: Node | None = None
) -> Node:
    loss = composite(_surprise, _surprise_gradient, chance, target)
    return reduced(reduction, loss if weight is None else ew.mul(loss, weight))


def _logs(chance: Node) -> tuple[Node, Node]:
    lowest = literal_like(_LOWEST_LOG, chance)
    of_rest = log_one_plus(ew.neg(chance))
    return (
        ew.binary("maximum", ew.unary("log", chance), lowest),
        ew.select(ew.compare("equal", chance, 1), lowest, of_rest),
    )


def _surprise(chance: Node, target: Node) -> tuple[Node, tuple[Node, ...]]:
    hit, miss = _logs(chance)
    total = ew.add(ew.mul(target, hit), ew.mul(ew.one_minus(target), miss))
    return ew.neg(total), (chance, target)


def _surprise_gradient(dout: Node, kept: tuple[Node, ...], wanted: Sequence[bool]) -> Gradients:
    chance, target = kept
    hit, miss = _logs(chance)
    variance = ew.mul(chance, ew.one_minus(chance))
    divisor = ew.binary("maximum", variance, literal_like(_LEAST_VARIANCE, chance))
    return ew.mul(dout, ew.div(ew.sub(chance, target), divisor)), ew.mul(dout, ew.sub(miss, hit))


def binary_cross_entropy_with_logits(
    output: Var,
    target: Var,
    weight: Var | None = None,
    pos_weight: Var | None = None,
    size_average: bool = True,
    reduction: str | None = None,
) -> Var:
    """`bce_loss` of `sigmoid(output)`, with no overflow. `pos_weight` scales the first term."""
    name = "binary_cross_entropy_with_logits"
    weights = (1 if w is None else w for w in (weight, pos_weight))
    reduction = chosen_reduction(name, size_average, reduction)
    return _loss(name, _logistic_loss, (output, target, *weights), reduction)


@macro
def _logistic_loss(reduction: str, x: Node, target: Node, weight: Node, pos_weight: Node) -> Node:
    hit = ew.mul(ew.mul(pos_weight, target), log_one_plus_exp(ew.neg(x)))
    miss = ew.mul(ew.one_minus(target), log_one_plus_exp(x))
    return reduced(reduction, ew.mul(weight, ew.add(hit, miss)))


def kl_div(input: Var, target: Var, reduction: str = "mean", log_target: bool = False) -> Var:
    """`target * (log(target) - input)`, for log-probabilities `input`. A target of 0 gives 0.

    "batchmean" divides the sum by the length of the first axis.
    """
    check_kl_reduction("kl_div", reduction)
    return _loss("kl_div", _divergence, (input, target), reduction, bool(log_target))


@macro
def _divergence(reduction: str, log_target: bool, x: Node, target: Node) -> Node:
    chance = ew.unary("exp", target) if log_target else target
    is_zero = ew.compare("equal", chance, 0)
    if not log_target:
        target = ew.unary("log", ew.one_where(is_zero, target))
    return reduced(reduction, ew.mul(chance, ew.masked_out(is_zero, ew.sub(target, x))))
