"""A loss's mean over labels, of which the ranks may have other shares than of the samples."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass

from jtvm.backends.ranks.job import job
from jtvm.backends.ranks.transport import Collective
from jtvm.graph import elementwise as ew
from jtvm.graph.autodiff import Gradients
from jtvm.graph.node import ALL_INPUTS, Node, Op, Tape, record
from jtvm.graph.sources import constant, literal_like
from jtvm.ops.collectives import Exchanged, exchanged
from jtvm.runtime.collectives import tell
from jtvm.settings import flag_scope

_WHAT = "the mean of a loss over its labels"


@dataclass
class AveragedLoss:
    """The history of the loss that an optimizer differentiates, and this rank's weight."""

    history: Tape | None
    weight: float

    @functools.cached_property
    def pooled(self) -> set[Tape]:
        """Its means, but for those behind a collective: the program has combined these itself."""
        tapes, seen, means = [self.history], {self.history}, set()
        for tape in tapes:
            if tape is None or tape.stopped or isinstance(tape.op, Exchanged):
                continue
            if tape.op is _POOLED_MEAN:
                means.add(tape)
            else:
                tapes += set(tape.parents) - seen
                seen.update(tape.parents)
        if len(set(tell(_WHAT, len(means)))) == 1:
            return means
        warnings.warn(
            "the ranks' losses add up different numbers of means over labels, so each is divided "
            "by the labels of its own rank, and not by those of all",
            stacklevel=1,
        )
        return set()


averaged_loss: ContextVar[AveragedLoss | None] = ContextVar("averaged_loss", default=None)


class _PooledMean(Op):
    """Only an optimizer's way back is a collective, so one rank may evaluate the loss alone."""

    __slots__ = ()

    label = "mean"
    saves = ALL_INPUTS
    has_fixed_gradient = False

    def gradients(self, tape: Tape, dout: Node, wanted: Sequence[bool]) -> Gradients:
        total, divisor = tape.saved
        if (loss := averaged_loss.get()) and tape in loss.pooled:
            # The divisor of all ranks takes the place of the weighting by samples.
            dout = ew.mul(dout, constant(loss.weight and job.size / loss.weight, (1,), dout.dtype))
            divisor = _of_all_ranks(divisor, loss.weight)
            if wanted[1]:
                total = _of_all_ranks(total, loss.weight)
        slope = ew.div(dout, divisor)
        if not wanted[1]:
            return slope, None
        return slope, ew.neg(ew.mul(slope, ew.div(total, divisor)))


def _of_all_ranks(own: Node, weight: float) -> Node:
    term = own if weight else ew.mul(own, literal_like(0, own))
    return exchanged(_WHAT, Collective("all_reduce"), term, (1,))


_POOLED_MEAN = _PooledMean()


def pooled_mean(total: Node, divisor: Node) -> Node:
    """This rank's quotient. An optimizer trains on that of the ranks' sums."""
    with flag_scope(no_grad=1):
        mean = ew.div(total, divisor)
    record(mean, _POOLED_MEAN, (total, divisor))
    return mean
