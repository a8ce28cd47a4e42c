"""The formulas of the norms, over any axes, with their gradients."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from jtvm.graph import elementwise as ew
from jtvm.graph.autodiff import Gradients, composite
from jtvm.graph.macros import macro
from jtvm.graph.node import Node
from jtvm.graph.shapes import broadcast, reduce, without
from jtvm.graph.sources import OP_CACHE_SIZE
from jtvm.ir.dtypes import Shape


class _Fold(NamedTuple):
    """A shape, and the smaller one that is left without some axes. There may be no such axes."""

    large: Shape
    axes: tuple[int, ...]
    small: Shape

    def sum(self, x: Node) -> Node:
        return reduce("add", x, self.axes, self.small) if self.axes else x

    def spread(self, x: Node) -> Node:
        return broadcast(x, self.large, self.axes) if self.axes else x


class Axes(NamedTuple):
    """How the input relates to the statistics and to the parameters.

    A *cell* is a part of the input with one statistic and one parameter: a channel in batch norm,
    a channel of one sample in group norm, and a single element in layer norm. Work is done per
    cell wherever it can be.
    """

    population: int
    statistics: _Fold
    parameters: _Fold
    cells: _Fold
    cell_statistics: _Fold
    cell_parameters: _Fold


def _fold(shape: Shape, axes: tuple[int, ...]) -> _Fold:
    return _Fold(shape, axes, without(shape, axes) or (1,))


@lru_cache(OP_CACHE_SIZE)
def axes_of_norm(shape: Shape, averaged: tuple[int, ...], shared: tuple[int, ...]) -> Axes:
    """Statistics are taken along `averaged`, and the parameters are the same along `shared`."""
    cells = _fold(shape, tuple(n for n in averaged if n in shared))
    left = [n for n in range(len(shape)) if n not in cells.axes]
    return Axes(
        math.prod(shape[n] for n in averaged),
        _fold(shape, averaged),
        _fold(shape, shared),
        cells,
        _fold(cells.small, tuple(i for i, n in enumerate(left) if n in averaged)),
        _fold(cells.small, tuple(i for i, n in enumerate(left) if n in shared)),
    )


def moments(axes: Axes, x: Node) -> tuple[Node, Node]:
    """The mean and the biased variance, in float64."""
    rows, share = axes.statistics, 1 / max(axes.population, 1)
    wide = ew.cast(x, "float64")
    mean = ew.scale(rows.sum(wide), share)
    if x.dtype == "float64":
        centred = ew.sub(x, rows.spread(mean))
        return mean, ew.scale(rows.sum(ew.mul(centred, centred)), share)
    # One pass is enough: float64 has the digits that this difference cancels.
    variance = ew.sub(ew.scale(rows.sum(ew.mul(wide, wide)), share), ew.mul(mean, mean))
    return mean, ew.masked_out(ew.compare("less", variance, 0), variance)


def _inverse_deviation(variance: Node, eps: float) -> Node:
    return ew.reciprocal(ew.unary("sqrt", ew.plus(variance, eps)))


def standardisers(mean: Node, variance: Node, eps: float, dtype: str) -> tuple[Node, Node]:
    return ew.cast(mean, dtype), ew.cast(_inverse_deviation(variance, eps), dtype)


def affine(axes: Axes, x: Node, gamma: Node, beta: Node, mean: Node, rstd: Node) -> Node:
    centred = ew.sub(x, axes.statistics.spread(mean))
    if axes.cells.axes:
        gain = ew.mul(axes.cell_statistics.spread(rstd), axes.cell_parameters.spread(gamma))
        scaled = ew.mul(centred, axes.cells.spread(gain))
    else:
        standard = ew.mul(centred, axes.statistics.spread(rstd))
        scaled = ew.mul(standard, axes.parameters.spread(gamma))
    return ew.add(scaled, axes.parameters.spread(beta))


def _forward(
    axes: Axes, eps: float, x: Node, gamma: Node, beta: Node
) -> tuple[Node, tuple[Node, ...]]:
    mean, rstd = standardisers(*moments(axes, x), eps, x.dtype)
    return affine(axes, x, gamma, beta, mean, rstd), (x, gamma, mean, rstd)


def _backward(axes: Axes, dout: Node, kept: tuple[Node, ...], wanted: Sequence[bool]) -> Gradients:
    x, gamma, mean, rstd = kept
    rows, share = axes.statistics, 1 / max(axes.population, 1)
    spread_rstd = rows.spread(rstd)
    standard = ew.mul(ew.sub(x, rows.spread(mean)), spread_rstd)
    plain, weighted = axes.cells.sum(dout), axes.cells.sum(ew.mul(dout, standard))
    dx = None
    if wanted[0]:
        cell_gamma = axes.cell_parameters.spread(gamma)
        offset, slope = (
            rows.spread(ew.scale(axes.cell_statistics.sum(ew.mul(sums, cell_gamma)), share))
            for sums in (plain, weighted)
        )
        direct = ew.mul(dout, axes.parameters.spread(gamma))
        dx = ew.mul(ew.sub(ew.sub(direct, offset), ew.mul(standard, slope)), spread_rstd)
    return dx, axes.cell_parameters.sum(weighted), axes.cell_parameters.sum(plain)


@macro
def normalise(axes: Axes, eps: float, x: Node, gamma: Node, beta: Node) -> Node:
    return composite(partial(_forward, axes, eps), partial(_backward, axes), x, gamma, beta)


@macro
def running_statistic(axes: Axes, is_variance: int, x: Node, running: Node, rate: Node) -> Node:
    """The running mean or unbiased variance, moved towards that of the batch."""
    batch, variance = moments(axes, x)
    if is_variance:
        batch = ew.scale(variance, axes.population / max(axes.population - 1, 1))
    if batch.shape != running.shape:
        # Instance norm has statistics for each sample.
        batch = ew.scale(reduce("add", batch, (0,), running.shape), 1 / batch.shape[0])
    old = ew.cast(running, batch.dtype)
    return ew.cast(ew.add(old, ew.mul(ew.sub(batch, old), rate)), running.dtype)


def normalise_by(
    axes: Axes, eps: float, x: Node, gamma: Node, beta: Node, mean: Node, variance: Node
) -> Node:
    """With statistics that are given."""
    return affine(axes, x, gamma, beta, mean, _inverse_deviation(variance, eps))


def _rms_forward(axes: Axes, eps: float, x: Node, gamma: Node) -> tuple[Node, tuple[Node, ...]]:
    rows, wide = axes.statistics, ew.cast(x, "float64")
    mean_square = ew.scale(rows.sum(ew.mul(wide, wide)), 1 / max(axes.population, 1))
    rstd = ew.cast(_inverse_deviation(mean_square, eps), x.dtype)
    return ew.mul(ew.mul(x, rows.spread(rstd)), axes.parameters.spread(gamma)), (x, gamma, rstd)


def _rms_backward(
    axes: Axes, dout: Node, kept: tuple[Node, ...], wanted: Sequence[bool]
) -> Gradients:
    x, gamma, rstd = kept
    rows, spread_rstd = axes.statistics, axes.statistics.spread(rstd)
    standard, direct = ew.mul(x, spread_rstd), ew.mul(dout, axes.parameters.spread(gamma))
    slope = rows.spread(ew.scale(rows.sum(ew.mul(direct, standard)), 1 / max(axes.population, 1)))
    dx = ew.mul(ew.sub(direct, ew.mul(standard, slope)), spread_rstd)
    return dx, axes.parameters.sum(ew.mul(dout, standard))


@macro
def normalise_rms(axes: Axes, eps: float, x: Node, gamma: Node) -> Node:
    return composite(partial(_rms_forward, axes, eps), partial(_rms_backward, axes), x, gamma)
