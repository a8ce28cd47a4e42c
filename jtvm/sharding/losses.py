"""The losses of `nn`, over the whole of sharded tensors."""

from __future__ import annotations

from functools import partial
from typing import Any

from jtvm import nn, ops
from jtvm.errors import ArgumentError, ShapeError
from jtvm.ops.fused.losses import ALWAYS_IGNORED_LABEL
from jtvm.sharding.placements import broadcast
from jtvm.sharding.pointwise import elementwise, first_sharded
from jtvm.sharding.tensor import Sharded


def _reduced(losses: Sharded, reduction: str, weights: Sharded | None = None) -> Sharded:
    if reduction not in ("mean", "sum", "none"):
        raise ArgumentError(f'the reduction is "mean", "sum" or "none", not {reduction!r}')
    if reduction != "mean":
        return losses.sum() if reduction == "sum" else losses
    return losses.mean() if weights is None else losses.sum() / weights.sum()


def mse_loss(output: Any, target: Any, reduction: str = "mean") -> Sharded:
    """`nn.mse_loss` for sharded tensors."""
    return _reduced(elementwise(partial(nn.mse_loss, reduction="none"), output, target), reduction)


def l1_loss(output: Any, target: Any, reduction: str = "mean") -> Sharded:
    """`nn.l1_loss` for sharded tensors."""
    return _reduced(elementwise(partial(nn.l1_loss, reduction="none"), output, target), reduction)


def smooth_l1_loss(output: Any, target: Any, reduction: str = "mean", beta: float = 1.0) -> Sharded:
    """`nn.smooth_l1_loss` for sharded tensors."""
    each = partial(nn.smooth_l1_loss, reduction="none", beta=beta)
    return _reduced(elementwise(each, output, target), reduction)


def binary_cross_entropy_with_logits(output: Any, target: Any, reduction: str = "mean") -> Sharded:
    """`nn.binary_cross_entropy_with_logits` for sharded tensors."""
    each = partial(nn.binary_cross_entropy_with_logits, reduction="none")
    return _reduced(elementwise(each, output, target), reduction)


def cross_entropy_loss(
    output: Any,
    target: Any,
    weight: Any = None,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Sharded:
    """For scores of `[N, C, ...]` and classes of `[N, ...]`. Split classes are never gathered."""
    first = first_sharded("cross_entropy_loss", (output, target))
    scores, classes = first._lifted(output)._summed(), first._lifted(target)._summed()
    if scores.ndim < 2 or classes.shape != (scores.shape[0], *scores.shape[2:]):
        raise ShapeError(
            f"cross_entropy_loss: scores of shape {list(scores.shape)} do not fit classes of "
            f"shape {list(classes.shape)}"
        )
    counts = classes != ALWAYS_IGNORED_LABEL
    if ignore_index is not None:
        counts = counts & (classes != ignore_index)
    classes = elementwise(ops.ternary, counts, classes, 0)
    # A gather counts a negative index from the end, but no class is negative.
    places = classes.map(lambda c: ops.ternary(c < 0, c - scores.shape[1], c))
    picked = scores.log_softmax(1).gather(1, places.reshape(scores.shape[0], 1, *scores.shape[2:]))
    losses = -picked.reshape(classes.shape)
    weights = counts
    if weight is not None:
        of_classes = first._lifted(weight).to(broadcast).index_select(0, classes)
        losses, weights = losses * of_classes, of_classes * counts
    return _reduced(elementwise(ops.ternary, counts, losses, 0.0), reduction, weights)
