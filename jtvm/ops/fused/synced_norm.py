"""Batch norm with the statistics of all ranks' samples."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from jtvm.backends.ranks.job import job
from jtvm.backends.ranks.transport import Collective
from jtvm.graph import elementwise as ew
from jtvm.graph.autodiff import Gradients
from jtvm.graph.indexing import band, concat, reindex
from jtvm.graph.macros import macro
from jtvm.graph.node import ALL_INPUTS, Node, Op, Tape, record
from jtvm.graph.shapes import broadcast, reduce, reshape
from jtvm.graph.sources import literal, literal_like
from jtvm.ops.collectives import exchanged, gathered
from jtvm.ops.fused.standardising import Axes, affine, moments, standardisers
from jtvm.settings import flag_scope, flags

# The second axis of a table of statistics. Its first has a row for each rank.
_MEAN, _VARIANCE, _COUNT = range(3)
# That of the sums in a gradient.
_SHIFT, _SCALE = range(2)


def _row(*columns: Node) -> Node:
    return concat([reshape(column, (1, 1, *column.shape)) for column in columns], 1)


def _column(table: Node, number: int) -> Node:
    rows, _, *features = table.shape
    return reshape(reindex(table, band(table.shape, 1, number, 1)), (rows, *features))


def _only(table: Node, number: int) -> Node:
    return reshape(_column(table, number), table.shape[2:])


@macro
def own_statistics(axes: Axes, x: Node) -> Node:
    mean, variance = moments(axes, x)
    return _row(mean, variance, literal(axes.population, mean.shape, "float64"))


@macro
def pooled_statistics(table: Node) -> Node:
    """One row for all. The variance is that within the ranks, and that between their means."""
    means, variances, counts = (_column(table, n) for n in (_MEAN, _VARIANCE, _COUNT))

    def over_ranks(x: Node) -> Node:
        return reduce("add", x, (0,), x.shape[1:])

    total = over_ranks(counts)
    divisor = ew.binary("maximum", total, literal_like(1, total))
    mean = ew.div(over_ranks(ew.mul(counts, means)), divisor)
    apart = ew.sub(means, broadcast(mean, means.shape, (0,)))
    squares = ew.mul(counts, ew.add(variances, ew.mul(apart, apart)))
    return _row(mean, ew.div(over_ranks(squares), divisor), total)


def _described(axes: Axes) -> str:
    return f"a batch norm of {list(axes.statistics.small)} features"


def _statistics_of_all(axes: Axes, x: Node) -> Node:
    what = f"the statistics of {_described(axes)}"
    return pooled_statistics([gathered(what, own_statistics([x], axes), [1] * job.peers)])


def _standardisers(eps: float, row: Node, dtype: str) -> tuple[Node, Node]:
    return standardisers(_only(row, _MEAN), _only(row, _VARIANCE), eps, dtype)


def _standard(axes: Axes, eps: float, x: Node, row: Node) -> Node:
    mean, rstd = map(axes.statistics.spread, _standardisers(eps, row, x.dtype))
    return ew.mul(ew.sub(x, mean), rstd)


@macro
def normalise_with(axes: Axes, eps: float, x: Node, gamma: Node, beta: Node, row: Node) -> Node:
    return affine(axes, x, gamma, beta, *_standardisers(eps, row, x.dtype))


@macro
def gradient_sums(axes: Axes, eps: float, dout: Node, x: Node, row: Node) -> Node:
    """This rank's gradients of the shift and the scale, as a row."""
    weighted = ew.mul(dout, _standard(axes, eps, x, row))
    return _row(axes.statistics.sum(dout), axes.statistics.sum(weighted))


@macro
def input_gradient(
    axes: Axes, eps: float, dout: Node, x: Node, gamma: Node, row: Node, totals: Node
) -> Node:
    spread, count = axes.statistics.spread, ew.cast(_only(row, _COUNT), x.dtype)
    offset, slope = (spread(ew.div(_only(totals, n), count)) for n in (_SHIFT, _SCALE))
    centred = ew.sub(ew.sub(dout, offset), ew.mul(_standard(axes, eps, x, row), slope))
    return ew.mul(centred, spread(ew.mul(gamma, _standardisers(eps, row, x.dtype)[1])))


@dataclass(frozen=True, eq=False, slots=True)
class _SyncedNorm(Op):
    """The way back, with one pass for the sums, one collective, and one pass for the result."""

    axes: Axes
    eps: float

    label = "batch_norm"
    saves = ALL_INPUTS
    has_fixed_gradient = False

    def gradients(self, tape: Tape, dout: Node, wanted: Sequence[bool]) -> Gradients:
        (x, gamma, _, row), dx = tape.saved, None
        if not flags.no_grad:
            # A gradient that may be differentiated again needs statistics that have a history.
            row = _statistics_of_all(self.axes, x)
        sums = gradient_sums((dout, x, row), self.axes, self.eps)
        if wanted[0]:
            what = f"the gradient of {_described(self.axes)}"
            totals = exchanged(what, Collective("all_reduce"), sums, sums.shape)
            dx = input_gradient((dout, x, gamma, row, totals), self.axes, self.eps)
        return dx, _only(sums, _SCALE), _only(sums, _SHIFT), None


def normalise_over_ranks(
    axes: Axes, eps: float, x: Node, gamma: Node, beta: Node
) -> tuple[Node, Node]:
    """The result, and the row of statistics for `moved_statistic`."""
    with flag_scope(no_grad=1):
        row = _statistics_of_all(axes, x)
        y = normalise_with((x, gamma, beta, row), axes, eps)
    record(y, _SyncedNorm(axes, eps), (x, gamma, beta, row))
    return y, row


@macro
def moved_statistic(_: Axes, is_variance: int, row: Node, running: Node, rate: Node) -> Node:
    """As `running_statistic`. With no samples on any rank it stays."""
    batch, count = _only(row, _VARIANCE if is_variance else _MEAN), _only(row, _COUNT)
    if is_variance:
        one = literal_like(1, count)
        batch = ew.mul(batch, ew.div(count, ew.binary("maximum", ew.sub(count, one), one)))
    old = ew.cast(running, batch.dtype)
    change = ew.masked(ew.compare("greater", count, 0), ew.mul(ew.sub(batch, old), rate))
    return ew.cast(ew.add(old, change), running.dtype)
