"""Weighting the ranks by their numbers of samples."""

from __future__ import annotations

from jtvm import ops
from jtvm.errors import ArgumentError
from jtvm.runtime import shares
from jtvm.runtime.collectives import tell
from jtvm.runtime.recorder import current_recorder
from jtvm.var import Var, as_var
from jtvm.var.arguments import integer
from jtvm.var.operands import Operand, placement_of


def _checked_count(name: str, count: int) -> int:
    if (number := integer(count, f"{name}: count")) < 0:
        raise ArgumentError(f"{name} takes a number of samples from 0 up, not {number}")
    return number


def batch_mean(x: Operand, count: int | Var) -> Var:
    """The mean over the whole batch, from each rank's mean `x` over its `count` samples.

    As a Var, `count` is summed: it may be a mask of the labels that count, or their weights.
    """
    own = as_var(x)
    if isinstance(count, Var):
        samples = count.detach().float64().sum()
    else:
        count = _checked_count("batch_mean", count)
        samples = ops.full((1,), count, "float64", device=placement_of(own))
    # The mean of no samples is NaN. Choosing by a Var keeps every rank on the way back.
    terms = ops.ternary(samples > 0, own.float64().reshape(-1) * samples, 0.0)
    sums = ops.concat([terms, samples]).mpi_all_reduce()
    mean = (sums[:-1] / sums[-1]).reshape(own.shape)
    return mean.cast(own.dtype if own.dtype.is_float() else "float32")


def set_sample_count(count: int | None) -> None:
    """For a program that splits its batches itself: this rank's samples in the steps that follow.

    Every rank must call it. None makes the ranks count equally again.
    """
    if recorder := current_recorder():
        recorder.fault = "it calls set_sample_count"
    if count is not None:
        count = _checked_count("set_sample_count", count)
    counts = tell("set_sample_count" + "(None)" * (count is None), count)
    if count is None:
        shares.end_batches(set_sample_count)
    else:
        shares.begin_batch(set_sample_count, shares.share_of(tuple(counts)))
