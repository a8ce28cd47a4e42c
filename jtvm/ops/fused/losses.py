"""Cross entropy and the negative log-likelihood, and how any loss is reduced."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

from jtvm.backends.ranks.job import job
from jtvm.errors import ArgumentError, DTypeError, ShapeError
from jtvm.graph import elementwise as ew
from jtvm.graph.autodiff import Gradients, composite
from jtvm.graph.indexing import IndexMap, check_range, index_map, reindex
from jtvm.graph.macros import macro
from jtvm.graph.node import Node
from jtvm.graph.shapes import broadcast, reduce, reshape, without
from jtvm.graph.sources import OP_CACHE_SIZE, index, literal, literal_like
from jtvm.ir import expr
from jtvm.ir.dtypes import FLOATS, INTEGERS, ITEMSIZE, Shape
from jtvm.ops.fused.pooled_mean import pooled_mean
from jtvm.ops.fused.precision import float_operands
from jtvm.ops.fused.softmax import row_peak, row_sum
from jtvm.var import Var, wrap
from jtvm.var.operands import as_node

ALWAYS_IGNORED_LABEL = -100
_CLASS_AXIS = (1,)


def check_reduction(name: str, reduction: str) -> None:
    if reduction not in ("mean", "sum", "none"):
        raise ArgumentError(f"{name}: reduction is 'mean', 'sum' or 'none', not {reduction!r}")


def _total_of(x: Node) -> Node:
    return reduce("add", x, tuple(range(len(x.shape))), (1,))


def reduced(reduction: str, loss: Node) -> Node:
    if reduction == "none":
        return loss
    total = _total_of(loss)
    if reduction == "sum":
        return total
    count = loss.shape[0] if reduction == "batchmean" else math.prod(loss.shape)
    return ew.div(total, literal_like(count, total))


def cross_entropy_loss(
    output: Var,
    target: Var,
    weight: Var | None = None,
    ignore_index: int | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Var:
    """`-weight[target] * log_softmax(output, 1)[target]`, for logits `[N, C, ...]`.

    `target` has one integer label for each of `[N, ...]`. Those that equal `ignore_index` or -100
    count for nothing. The mean divides by the total weight of the others. A float `target` of the
    logits' shape holds probabilities. `label_smoothing` is the share spread over all classes.
    """
    name = "cross_entropy_loss"
    if not 0 <= label_smoothing <= 1:
        raise ArgumentError(f"{name}: label_smoothing is from 0 to 1, not {label_smoothing}")
    given = as_node(target)
    if given.dtype in FLOATS and given.shape == as_node(output).shape:
        return _against_chances(output, target, weight, reduction, float(label_smoothing))
    settings = reduction, float(label_smoothing)
    return _against_labels(name, _cross_entropy, output, given, weight, ignore_index, *settings)


def nll_loss(
    output: Var,
    target: Var,
    weight: Var | None = None,
    ignore_index: int | None = ALWAYS_IGNORED_LABEL,
    reduction: str = "mean",
) -> Var:
    """`cross_entropy_loss` for an output that holds log-probabilities already."""
    given = as_node(target)
    return _against_labels("nll_loss", _nll, output, given, weight, ignore_index, reduction)


def _against_labels(
    name: str,
    formula: Callable[..., Node],
    output: Var,
    given: Node,
    weight: Var | None,
    ignore_index: int | None,
    reduction: str,
    *settings: float,
) -> Var:
    check_reduction(name, reduction)
    (logits,), dtype = float_operands(output)
    if len(logits.shape) == 1:
        logits = reshape(logits, (1, *logits.shape))
    classes = logits.shape[1]
    labels = _one_label_per_row(name, given, logits.shape)
    ignore = ALWAYS_IGNORED_LABEL if ignore_index is None else int(ignore_index)
    what = f"the {classes} classes of {name}"
    nodes = [logits, labels, check_range(_used_labels((labels,), ignore), 0, classes - 1, what)]
    if weight is not None:
        nodes.append(_class_weights(name, weight, logits))
    if job.is_shared and reduction == "mean" and not (weight is None and ignore_index is None):
        total = formula(nodes, ignore, "sum", *settings)
        loss = pooled_mean(total, _weight_of_labels(nodes[1:], ignore, total.dtype))
    else:
        loss = formula(nodes, ignore, reduction, *settings)
    if reduction == "none":
        loss = reshape(loss, given.shape)
    return wrap(ew.cast(loss, dtype), is_scalar=reduction != "none")


def _against_chances(
    output: Var, target: Var, weight: Var | None, reduction: str, smoothing: float
) -> Var:
    check_reduction("cross_entropy_loss", reduction)
    operands, dtype = float_operands(output, target)
    nodes = [reshape(x, (1, *x.shape)) if len(x.shape) == 1 else x for x in operands]
    if weight is not None:
        nodes.append(_class_weights("cross_entropy_loss", weight, nodes[0]))
    loss = _soft_cross_entropy(nodes, reduction, smoothing)
    return wrap(ew.cast(loss, dtype), is_scalar=reduction != "none")


def _class_weights(name: str, weight: Var, logits: Node) -> Node:
    node, classes = as_node(weight), logits.shape[1]
    if node.shape != (classes,):
        raise ShapeError(
            f"{name}: {classes} classes need a weight of shape [{classes}], not {list(node.shape)}"
        )
    return ew.cast(node, logits.dtype)


def _is_ignored(ignore: int, labels: Node) -> Node:
    ignored = ew.compare("equal", labels, ALWAYS_IGNORED_LABEL)
    if ignore == ALWAYS_IGNORED_LABEL:
        return ignored
    return ew.binary("logical_or", ignored, ew.compare("equal", labels, ignore))


@macro
def _used_labels(ignore: int, labels: Node) -> Node:
    return ew.masked_out(_is_ignored(ignore, labels), labels)


@macro
def _weight_of_labels(
    ignore: int, dtype: str, given: Node, labels: Node, weight: Node | None = None
) -> Node:
    weights = _label_weights(weight, labels, literal(1, labels.shape, dtype))
    return _total_of(ew.masked_out(_is_ignored(ignore, given), weights))


@macro
def _cross_entropy(
    ignore: int,
    reduction: str,
    smoothing: float,
    logits: Node,
    given: Node,
    labels: Node,
    weight: Node | None = None,
) -> Node:
    ignored = _is_ignored(ignore, given)
    loss = composite(_negative_log_likelihood, _logits_gradient, logits, labels)
    weights = _label_weights(weight, labels, loss)
    loss = ew.mul(loss, weights)
    if smoothing:
        spread = row_sum(_surprises(logits, weight), _CLASS_AXIS)
        loss = ew.add(ew.scale(loss, 1 - smoothing), ew.scale(spread, smoothing / logits.shape[1]))
    return _over_used_labels(reduction, loss, weights, ignored)


@macro
def _nll(
    ignore: int, reduction: str, logs: Node, given: Node, labels: Node, weight: Node | None = None
) -> Node:
    picked = row_sum(ew.masked(_is_label(labels, logs.shape), logs), _CLASS_AXIS)
    weights = _label_weights(weight, labels, picked)
    loss = ew.mul(ew.neg(picked), weights)
    return _over_used_labels(reduction, loss, weights, _is_ignored(ignore, given))


@macro
def _soft_cross_entropy(
    reduction: str, smoothing: float, logits: Node, chances: Node, weight: Node | None = None
) -> Node:
    if smoothing:
        even = literal_like(smoothing / max(logits.shape[1], 1), chances)
        chances = ew.add(ew.scale(chances, 1 - smoothing), even)
    return reduced(reduction, row_sum(ew.mul(chances, _surprises(logits, weight)), _CLASS_AXIS))


def _surprises(logits: Node, weight: Node | None) -> Node:
    """`-weight * log_softmax(logits)`."""
    shape = logits.shape
    shifted = ew.sub(logits, broadcast(row_peak(logits, _CLASS_AXIS), shape, _CLASS_AXIS))
    log_total = ew.unary("log", row_sum(ew.unary("exp", shifted), _CLASS_AXIS))
    surprises = ew.sub(broadcast(log_total, shape, _CLASS_AXIS), shifted)
    if weight is None:
        return surprises
    return ew.mul(surprises, broadcast(weight, shape, (0, *range(2, len(shape)))))


def _over_used_labels(reduction: str, loss: Node, weights: Node, ignored: Node) -> Node:
    loss = ew.masked_out(ignored, loss)
    if reduction == "none":
        return loss
    loss = _total_of(loss)
    return ew.div(loss, _total_of(ew.masked_out(ignored, weights))) if reduction == "mean" else loss


def _one_label_per_row(name: str, labels: Node, logits: Shape) -> Node:
    """The labels in the shape of the rows, and in a dtype that holds the ignored ones."""
    rows = without(logits, _CLASS_AXIS)
    if labels.dtype not in INTEGERS:
        raise DTypeError(f"{name}: labels are integers, not {labels.dtype}")
    if labels.shape != rows:
        flat = (math.prod(rows),)
        if _squeezed(labels.shape) not in (_squeezed(rows), _squeezed(flat)):
            raise ShapeError(
                f"{name}: logits of shape {list(logits)} have their classes on axis 1 "
                f"and need labels of shape {list(rows)}, not {list(labels.shape)}"
            )
        labels = reshape(labels, rows)
    if logits[1] == 0:
        raise ShapeError(f"{name}: logits of shape {list(logits)} have no classes")
    fits_int32 = labels.dtype == "int32" or ITEMSIZE[labels.dtype] < 4
    return ew.cast(labels, "int32" if fits_int32 else "int64")


def _squeezed(shape: Shape) -> list[int]:
    return [extent for extent in shape if extent != 1]


@lru_cache(OP_CACHE_SIZE)
def _class_of_row(rows: Shape, classes: int) -> IndexMap:
    return index_map(rows, (classes,), (expr.lookup(0, expr.axes_of(rows)),))


def _label_weights(weight: Node | None, labels: Node, loss: Node) -> Node:
    if weight is None:
        return literal_like(1, loss)
    return reindex(weight, _class_of_row(labels.shape, weight.shape[0]), 0, (labels,))


def _is_label(labels: Node, shape: Shape) -> Node:
    classes = index(expr.axis(1, shape[1]), shape, labels.dtype)
    return ew.binary("equal", classes, broadcast(labels, shape, _CLASS_AXIS))


def _negative_log_likelihood(logits: Node, labels: Node) -> tuple[Node, tuple[Node, ...]]:
    peak = row_peak(logits, _CLASS_AXIS)
    powers = ew.unary("exp", ew.sub(logits, broadcast(peak, logits.shape, _CLASS_AXIS)))
    log_total = ew.unary("log", row_sum(powers, _CLASS_AXIS))
    # A masked sum, unlike a gather, stays in the loop over the row.
    picked = row_sum(ew.masked(_is_label(labels, logits.shape), logits), _CLASS_AXIS)
    return ew.add(ew.sub(peak, picked), log_total), (logits, labels, peak, log_total)


def _logits_gradient(dout: Node, kept: tuple[Node, ...], wanted: Sequence[bool]) -> Gradients:
    logits, labels, peak, log_total = kept
    shape = logits.shape
    # One after the other: added to a large peak, the logarithm would be rounded away.
    shifted = ew.sub(logits, broadcast(peak, shape, _CLASS_AXIS))
    chances = ew.unary("exp", ew.sub(shifted, broadcast(log_total, shape, _CLASS_AXIS)))
    excess = ew.sub(chances, ew.cast(_is_label(labels, shape), logits.dtype))
    return ew.mul(excess, broadcast(dout, shape, _CLASS_AXIS)), None
