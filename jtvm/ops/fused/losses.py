"""Cross entropy and the mean squared error."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

from jtvm.errors import ArgumentError, DTypeError, ShapeError
from jtvm.graph import elementwise as ew
from jtvm.graph.autodiff import Gradients, composite
from jtvm.graph.indexing import IndexMap, check_range, index_map, reindex
from jtvm.graph.macros import macro
from jtvm.graph.node import Node
from jtvm.graph.shapes import broadcast, reduce, reshape, without
from jtvm.graph.sources import OP_CACHE_SIZE, index, literal, literal_like
from jtvm.ir import expr
from jtvm.ir.dtypes import INTEGERS, ITEMSIZE, Shape
from jtvm.ops.arithmetic import subtract
from jtvm.ops.fused.precision import float_operands
from jtvm.ops.fused.softmax import row_peak, row_sum
from jtvm.var import Var, wrap
from jtvm.var.operands import as_node

ALWAYS_IGNORED_LABEL = -100
_CLASS_AXIS = (1,)


def check_reduction(name: str, reduction: str) -> None:
    if reduction not in ("mean", "sum", "none"):
        raise ArgumentError(f"{name}: reduction is 'mean', 'sum' or 'none', not {reduction!r}")


def _total(x: Node) -> Node:
    return reduce("add", x, tuple(range(len(x.shape))), (1,))


def mse_loss(output: Var, target: Var, reduction: str = "mean") -> Var:
    """`(output - target) ** 2`, averaged or summed unless `reduction` is "none"."""
    check_reduction("mse_loss", reduction)
    (error,), dtype = float_operands(subtract(output, target))
    return wrap(ew.cast(_squared_error((error,), reduction), dtype), is_scalar=reduction != "none")


@macro
def _squared_error(reduction: str, error: Node) -> Node:
    loss = ew.mul(error, error)
    if reduction != "none":
        loss = _total(loss)
    if reduction == "mean":
        loss = ew.div(loss, literal(math.prod(error.shape), (1,), loss.dtype))
    return loss


def cross_entropy_loss(
    output: Var,
    target: Var,
    weight: Var | None = None,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Var:
    """`-weight[target] * log_softmax(output, 1)[target]`, for logits `[N, C, ...]`.

    `target` has one integer label for each of `[N, ...]`. Those that equal `ignore_index` or -100
    count for nothing. The mean divides by the total weight of the others.
    """
    check_reduction("cross_entropy_loss", reduction)
    (logits,), dtype = float_operands(output)
    given = as_node(target)
    if len(logits.shape) == 1:
        logits = reshape(logits, (1, *logits.shape))
    classes = logits.shape[1]
    labels = _one_label_per_row(given, logits.shape)
    ignore = ALWAYS_IGNORED_LABEL if ignore_index is None else int(ignore_index)
    what = f"the {classes} classes of cross_entropy_loss"
    nodes = [logits, labels, check_range(_used_labels((labels,), ignore), 0, classes - 1, what)]
    if weight is not None:
        nodes.append(ew.cast(as_node(weight), logits.dtype))
    loss = _cross_entropy(nodes, ignore, reduction)
    if reduction == "none":
        loss = reshape(loss, given.shape)
    return wrap(ew.cast(loss, dtype), is_scalar=reduction != "none")


def _is_ignored(ignore: int, labels: Node) -> Node:
    ignored = ew.compare("equal", labels, ALWAYS_IGNORED_LABEL)
    if ignore == ALWAYS_IGNORED_LABEL:
        return ignored
    return ew.binary("logical_or", ignored, ew.compare("equal", labels, ignore))


@macro
def _used_labels(ignore: int, labels: Node) -> Node:
    return ew.masked_out(_is_ignored(ignore, labels), labels)


@macro
def _cross_entropy(
    ignore: int, reduction: str, logits: Node, given: Node, labels: Node, weight: Node | None = None
) -> Node:
    ignored = _is_ignored(ignore, given)
    loss = composite(_negative_log_likelihood, _logits_gradient, logits, labels)
    weights = literal_like(1, loss)
    if weight is not None:
        weights = _label_weights(weight, labels, logits.shape[1])
    loss = ew.masked_out(ignored, ew.mul(loss, weights))
    if reduction == "none":
        return loss
    loss = _total(loss)
    return ew.div(loss, _total(ew.masked_out(ignored, weights))) if reduction == "mean" else loss


def _one_label_per_row(labels: Node, logits: Shape) -> Node:
    """The labels in the shape of the rows, and in a dtype that holds the ignored ones."""
    rows = without(logits, _CLASS_AXIS)
    if labels.dtype not in INTEGERS:
        raise DTypeError(f"cross_entropy_loss: labels are integers, not {labels.dtype}")
    if labels.shape != rows:
        flat = (math.prod(rows),)
        if _squeezed(labels.shape) not in (_squeezed(rows), _squeezed(flat)):
            raise ShapeError(
                f"cross_entropy_loss: logits of shape {list(logits)} have their classes on axis 1 "
                f"and need labels of shape {list(rows)}, not {list(labels.shape)}"
            )
        labels = reshape(labels, rows)
    if logits[1] == 0:
        raise ShapeError(f"cross_entropy_loss: logits of shape {list(logits)} have no classes")
    fits_int32 = labels.dtype == "int32" or ITEMSIZE[labels.dtype] < 4
    return ew.cast(labels, "int32" if fits_int32 else "int64")


def _squeezed(shape: Shape) -> list[int]:
    return [extent for extent in shape if extent != 1]


@lru_cache(OP_CACHE_SIZE)
def _class_of_row(rows: Shape, classes: int) -> IndexMap:
    return index_map(rows, (classes,), (expr.lookup(0, expr.axes_of(rows)),))


def _label_weights(weight: Node, labels: Node, classes: int) -> Node:
    if weight.shape != (classes,):
        raise ShapeError(
            f"cross_entropy_loss: {classes} classes need a weight of shape [{classes}], "
            f"not {list(weight.shape)}"
        )
    return reindex(weight, _class_of_row(labels.shape, classes), 0, (labels,))


def _is_label(labels: Node, shape: Shape) -> Node:
    classes = index(expr.axis(1, shape[1]), shape, labels.dtype)
    return ew.binary("equal", classes, broadcast(labels, shape, _CLASS_AXIS))


def _negative_log_likelihood(logits: Node, labels: Node) -> tuple[Node, tuple[Node, ...]]:
    peak = row_peak(logits, _CLASS_AXIS)
    powers = ew.unary("exp", ew.sub(logits, broadcast(peak, logits.shape, _CLASS_AXIS)))
    log_total = ew.unary("log", row_sum(powers, _CLASS_AXIS))
    # A masked sum, unlike a gather, stays in the loop over the row.
    picked = row_sum(ew.masked(_is_label(labels, logits.shape), logits), _CLASS_AXIS)
    return ew.add(ew.sub(peak, picked), log_total), (logits, labels, ew.add(peak, log_total))


def _logits_gradient(dout: Node, kept: tuple[Node, ...], wanted: Sequence[bool]) -> Gradients:
    logits, labels, log_sum_exp = kept
    shape = logits.shape
    chances = ew.unary("exp", ew.sub(logits, broadcast(log_sum_exp, shape, _CLASS_AXIS)))
    excess = ew.sub(chances, ew.cast(_is_label(labels, shape), logits.dtype))
    return ew.mul(excess, broadcast(dout, shape, _CLASS_AXIS)), None
