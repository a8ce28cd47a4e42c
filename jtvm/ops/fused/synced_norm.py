"""Batch norm with the statistics of all ranks' samples."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from jtvm.backends.ranks.job import job
from jtvm.graph import elementwise as ew
from jtvm.graph.autodiff import Gradients, composite
from jtvm.graph.indexing import band, concat, reindex
from jtvm.graph.macros import macro
from jtvm.graph.node import Node
from jtvm.graph.shapes import broadcast, reduce, reshape
from jtvm.graph.sources import literal, literal_like
from jtvm.ops.collectives import gathered
from jtvm.ops.fused.standardising import Axes, moments, normalise_by

# The second axis of a table of statistics. Its first has a row for each rank.
_MEAN, _VARIANCE, _COUNT = range(3)


def _row(*columns: Node) -> Node:
    return concat([reshape(column, (1, 1, *column.shape)) for column in columns], 1)


def _column(table: Node, number: int) -> Node:
    rows, _, *features = table.shape
    return reshape(reindex(table, band(table.shape, 1, number, 1)), (rows, *features))


def _only(table: Node, number: int) -> Node:
    return reshape(_column(table, number), table.shape[2:])


def _own_forward(axes: Axes, x: Node) -> tuple[Node, tuple[Node, ...]]:
    mean, variance = moments(axes, x)
    count = literal(axes.population, mean.shape, "float64")
    return _row(mean, variance, count), (x, ew.cast(mean, x.dtype))


def _own_backward(axes: Axes, dout: Node, kept: tuple[Node, ...], _: Sequence[bool]) -> Gradients:
    """Written out, so that the pass over the data is not in float64."""
    (x, mean), spread, share = kept, axes.statistics.spread, 1 / max(axes.population, 1)
    offset = ew.cast(ew.scale(_only(dout, _MEAN), share), x.dtype)
    slope = ew.cast(ew.scale(_only(dout, _VARIANCE), 2 * share), x.dtype)
    return [ew.add(spread(offset), ew.mul(spread(slope), ew.sub(x, spread(mean))))]


@macro
def own_statistics(axes: Axes, x: Node) -> Node:
    return composite(partial(_own_forward, axes), partial(_own_backward, axes), x)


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


def statistics_of_all(axes: Axes, x: Node) -> Node:
    what = f"the statistics of a batch norm of {list(axes.statistics.small)} features"
    return pooled_statistics([gathered(what, own_statistics([x], axes), [1] * job.size)])


@macro
def normalise_with(axes: Axes, eps: float, x: Node, gamma: Node, beta: Node, row: Node) -> Node:
    mean, variance = (ew.cast(_only(row, n), x.dtype) for n in (_MEAN, _VARIANCE))
    return normalise_by(axes, eps, x, gamma, beta, mean, variance)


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
