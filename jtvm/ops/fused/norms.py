"""Batch, layer and group normalisation, which differ only in their axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from jtvm.errors import ArgumentError, ShapeError
from jtvm.graph import elementwise as ew
from jtvm.graph.autodiff import Gradients, composite
from jtvm.graph.macros import macro
from jtvm.graph.node import Node
from jtvm.graph.shapes import Reshape, broadcast, reduce, reshape, without
from jtvm.graph.sources import OP_CACHE_SIZE, constant, literal, literal_like
from jtvm.ir.dtypes import Shape
from jtvm.ops.fused.precision import float_operands
from jtvm.settings import flag_scope
from jtvm.var import Var, node_of, wrap
from jtvm.var.operands import as_node

# A scale or a shift: one value for each feature, one number for all, or none.
Affine = Var | float | None


class _Fold(NamedTuple):
    """A shape, and the smaller one that is left without some axes. There may be no such axes."""

    large: Shape
    axes: tuple[int, ...]
    small: Shape

    def sum(self, x: Node) -> Node:
        return reduce("add", x, self.axes, self.small) if self.axes else x

    def spread(self, x: Node) -> Node:
        return broadcast(x, self.large, self.axes) if self.axes else x


class _Axes(NamedTuple):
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
def _axes(shape: Shape, averaged: tuple[int, ...], shared: tuple[int, ...]) -> _Axes:
    """Statistics are taken along `averaged`, and the parameters are the same along `shared`."""
    cells = _fold(shape, tuple(n for n in averaged if n in shared))
    left = [n for n in range(len(shape)) if n not in cells.axes]
    return _Axes(
        math.prod(shape[n] for n in averaged),
        _fold(shape, averaged),
        _fold(shape, shared),
        cells,
        _fold(cells.small, tuple(i for i, n in enumerate(left) if n in averaged)),
        _fold(cells.small, tuple(i for i, n in enumerate(left) if n in shared)),
    )


def _moments(axes: _Axes, x: Node) -> tuple[Node, Node]:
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
    deviation = ew.unary("sqrt", ew.add(variance, literal_like(eps, variance)))
    return ew.div(literal_like(1, variance), deviation)


def _standardisers(mean: Node, variance: Node, eps: float, dtype: str) -> tuple[Node, Node]:
    return ew.cast(mean, dtype), ew.cast(_inverse_deviation(variance, eps), dtype)


def _affine(axes: _Axes, x: Node, gamma: Node, beta: Node, mean: Node, rstd: Node) -> Node:
    centred = ew.sub(x, axes.statistics.spread(mean))
    if axes.cells.axes:
        gain = ew.mul(axes.cell_statistics.spread(rstd), axes.cell_parameters.spread(gamma))
        scaled = ew.mul(centred, axes.cells.spread(gain))
    else:
        standard = ew.mul(centred, axes.statistics.spread(rstd))
        scaled = ew.mul(standard, axes.parameters.spread(gamma))
    return ew.add(scaled, axes.parameters.spread(beta))


def _forward(
    axes: _Axes, eps: float, x: Node, gamma: Node, beta: Node
) -> tuple[Node, tuple[Node, ...]]:
    mean, rstd = _standardisers(*_moments(axes, x), eps, x.dtype)
    return _affine(axes, x, gamma, beta, mean, rstd), (x, gamma, mean, rstd)


def _backward(axes: _Axes, dout: Node, kept: tuple[Node, ...], wanted: Sequence[bool]) -> Gradients:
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
def _normalise(axes: _Axes, eps: float, x: Node, gamma: Node, beta: Node) -> Node:
    return composite(partial(_forward, axes, eps), partial(_backward, axes), x, gamma, beta)


def _operands(
    name: str, x: Var, weight: Affine, bias: Affine, features: Shape, eps: float
) -> tuple[list[Node], str]:
    """The input, the scale and the shift in one working dtype, and the dtype of the result."""
    if not eps >= 0:
        raise ArgumentError(f"{name}: eps must be at least 0, not {eps}")
    tensors = [p for p in (weight, bias) if not (p is None or isinstance(p, int | float))]
    (data, *given), dtype = float_operands(x, *tensors)
    nodes = [data]
    for argument, value, neutral in (("weight", weight, 1), ("bias", bias, 0)):
        if value is None or isinstance(value, int | float):
            make = literal if value in (None, neutral) else constant
            nodes.append(make(neutral if value is None else value, features, data.dtype))
        else:
            nodes.append(_per_feature(name, argument, given.pop(0), features, data.shape))
    return nodes, dtype


def _per_feature(name: str, argument: str, node: Node, features: Shape, data: Shape) -> Node:
    if node.shape != features:
        raise ShapeError(
            f"{name}: an input of shape {list(data)} needs a {argument} of shape "
            f"{list(features)}, not {list(node.shape)}"
        )
    return node


def _with_channels(name: str, x: Var) -> Shape:
    shape = as_node(x).shape
    if len(shape) < 2:
        raise ShapeError(f"{name}: the input needs shape [N, C, ...], not {list(shape)}")
    return shape


def batch_norm(
    x: Var,
    running_mean: Var,
    running_var: Var,
    weight: Affine = 1,
    bias: Affine = 0,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Var:
    """Normalise each channel of `[N, C, ...]` by the running statistics.

    In `training` it uses those of the batch instead, and moves the running ones towards them.
    """
    shape = _with_channels("batch_norm", x)
    (data, gamma, beta), dtype = _operands("batch_norm", x, weight, bias, shape[1:2], eps)
    running = [
        _per_feature("batch_norm", argument, as_node(value), shape[1:2], shape)
        for argument, value in (("running_mean", running_mean), ("running_var", running_var))
    ]
    others = (0, *range(2, len(shape)))
    axes = _axes(shape, others, others)
    if not training:
        mean, variance = (ew.cast(node, data.dtype) for node in running)
        y = _affine(axes, data, gamma, beta, mean, _inverse_deviation(variance, eps))
        return wrap(ew.cast(y, dtype))
    y = _normalise((data, gamma, beta), axes, eps)
    if axes.population:
        with flag_scope(no_grad=1):
            rate = constant(float(momentum), shape[1:2], "float64")
            for is_variance, running_value in enumerate((running_mean, running_var)):
                nodes = (data, node_of(running_value), rate)
                running_value.assign(wrap(_running_statistic(nodes, axes, is_variance)))
    return wrap(ew.cast(y, dtype))


@macro
def _running_statistic(axes: _Axes, is_variance: int, x: Node, running: Node, rate: Node) -> Node:
    """The running mean or unbiased variance, moved towards that of the batch."""
    batch, variance = _moments(axes, x)
    if is_variance:
        batch = ew.scale(variance, axes.population / max(axes.population - 1, 1))
    old = ew.cast(running, batch.dtype)
    return ew.cast(ew.add(old, ew.mul(ew.sub(batch, old), rate)), running.dtype)


def statistic_before(node: Node) -> Node | None:
    """If the node is a running statistic that is still pending, the value that it moves on from."""
    while isinstance(node.op, Reshape):
        (node,) = node.inputs
    return node.inputs[1] if node.op and node.op.label == "running_statistic" else None


def layer_norm(
    x: Var,
    normalized_shape: int | Sequence[int],
    weight: Affine = 1,
    bias: Affine = 0,
    eps: float = 1e-5,
    elementwise_affine: bool = True,
) -> Var:
    """Normalise over the last axes, which have `normalized_shape`."""
    shape = as_node(x).shape
    features = (normalized_shape,) if isinstance(normalized_shape, int) else tuple(normalized_shape)
    first = len(shape) - len(features)
    if not features or first < 0 or shape[first:] != features:
        raise ShapeError(
            f"layer_norm: the input's shape {list(shape)} must end in {list(features)}"
        )
    if not elementwise_affine:
        weight = bias = None
    (data, gamma, beta), dtype = _operands("layer_norm", x, weight, bias, shape[first:], eps)
    axes = _axes(shape, tuple(range(first, len(shape))), tuple(range(first)))
    return wrap(ew.cast(_normalise((data, gamma, beta), axes, eps), dtype))


def group_norm(
    x: Var, num_groups: int, weight: Affine = 1, bias: Affine = 0, eps: float = 1e-5
) -> Var:
    """Normalise each sample of `[N, C, ...]` in `num_groups` groups of neighbouring channels."""
    shape = _with_channels("group_norm", x)
    if not isinstance(num_groups, int) or num_groups < 1 or shape[1] % num_groups:
        raise ShapeError(
            f"group_norm: the {shape[1]} channels of shape {list(shape)} do not make "
            f"{num_groups} equal groups"
        )
    (data, gamma, beta), dtype = _operands("group_norm", x, weight, bias, shape[1:2], eps)
    groups = (num_groups, shape[1] // num_groups)
    data = reshape(data, (shape[0], *groups, math.prod(shape[2:])))
    axes = _axes(data.shape, (2, 3), (0, 3))
    y = _normalise((data, reshape(gamma, groups), reshape(beta, groups)), axes, eps)
    return wrap(ew.cast(reshape(y, shape), dtype))
