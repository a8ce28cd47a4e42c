"""Batch, instance, layer, RMS and group normalisation, which differ in their axes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from jtvm.backends.ranks.job import job
from jtvm.errors import ArgumentError, ShapeError
from jtvm.graph import elementwise as ew
from jtvm.graph.node import Node
from jtvm.graph.shapes import Reshape, reshape
from jtvm.graph.sources import constant, literal
from jtvm.ir.dtypes import HALVES, Shape
from jtvm.ops.fused.precision import float_operands
from jtvm.ops.fused.standardising import (
    Axes,
    axes_of_norm,
    normalise,
    normalise_by,
    normalise_rms,
    running_statistic,
)
from jtvm.ops.fused.synced_norm import moved_statistic, normalise_over_ranks
from jtvm.settings import flag_scope
from jtvm.var import Var, node_of, wrap
from jtvm.var.arguments import Ints, distinct_axes, integer, integers
from jtvm.var.operands import as_node

# A scale or a shift: one value for each feature, one number for all, or none.
Affine = Var | float | None


def _operands(
    name: str, x: Var, weight: Affine, bias: Affine, features: Shape, eps: float
) -> tuple[list[Node], str]:
    """The input, the scale and the shift in one working dtype, and the dtype of the result."""
    if not eps >= 0:
        raise ArgumentError(f"{name}: eps must be at least 0, not {eps}")
    tensors = [p for p in (weight, bias) if not (p is None or isinstance(p, int | float))]
    (data, *given), dtype = float_operands(x, *tensors)
    if dtype == "float32" and isinstance(x, Var) and node_of(x).dtype in HALVES:
        # Parameters that are kept in float32 do not widen the data.
        dtype = float_operands(x)[1]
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
    running_mean: Var | None,
    running_var: Var | None,
    weight: Affine = 1,
    bias: Affine = 0,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    dims: Ints | None = None,
    sync: bool = True,
) -> Var:
    """Normalise each channel of `[N, C, ...]` by the running statistics.

    In `training` it uses those of the batch instead, and moves any running ones towards them.
    With `dims` it averages over those axes, and the others take the place of `C`. With `sync`, the
    batch is that of all ranks.
    """
    if dims is None:
        shape = _with_channels("batch_norm", x)
        averaged = (0, *range(2, len(shape)))
    else:
        shape = as_node(x).shape
        given = integers(dims, "batch_norm: dims")
        averaged = tuple(sorted(distinct_axes("batch_norm", given, shape)))
    axes, running = axes_of_norm(shape, averaged, averaged), (running_mean, running_var)
    settings = training, momentum, eps, sync and job.is_shared
    return _tracked_norm("batch_norm", axes, x, running, weight, bias, *settings)


def instance_norm(
    x: Var,
    running_mean: Var | None = None,
    running_var: Var | None = None,
    weight: Affine = 1,
    bias: Affine = 0,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    use_input_stats: bool = True,
) -> Var:
    """Normalise each channel of each sample of `[N, C, ...]`.

    Any running statistics move towards the mean of the samples'. Without `use_input_stats` they
    are used instead.
    """
    shape = as_node(x).shape
    if len(shape) < 3:
        raise ShapeError(f"instance_norm: the input needs shape [N, C, L, ...], not {list(shape)}")
    shared, running = (0, *range(2, len(shape))), (running_mean, running_var)
    axes = axes_of_norm(shape, shared[1:] if use_input_stats else shared, shared)
    settings = use_input_stats, momentum, eps
    return _tracked_norm("instance_norm", axes, x, running, weight, bias, *settings)


def _tracked_norm(
    name: str,
    axes: Axes,
    x: Var,
    running: tuple[Var | None, Var | None],
    weight: Affine,
    bias: Affine,
    measures: bool,
    momentum: float,
    eps: float,
    is_pooled: bool = False,
) -> Var:
    """By the input's own statistics if it `measures` them, and otherwise by the running ones."""
    features = axes.parameters.small
    (data, gamma, beta), dtype = _operands(name, x, weight, bias, features, eps)
    known = [
        _per_feature(name, argument, as_node(value), features, data.shape)
        for argument, value in zip(("running_mean", "running_var"), running, strict=True)
        if value is not None
    ]
    if not measures:
        if len(known) < 2:
            raise ArgumentError(f"{name}: inference needs running_mean and running_var")
        mean, variance = (ew.cast(node, data.dtype) for node in known)
        return wrap(ew.cast(normalise_by(axes, eps, data, gamma, beta, mean, variance), dtype))
    if is_pooled:
        y, measured = normalise_over_ranks(axes, eps, data, gamma, beta)
    else:
        measured, y = data, normalise((data, gamma, beta), axes, eps)
    if known and 0 not in measured.shape:
        with flag_scope(no_grad=1):
            rate = constant(float(momentum), features, "float64")
            for is_variance, statistic in enumerate(running):
                if statistic is not None:
                    nodes = (measured, node_of(statistic), rate)
                    moved = moved_statistic if is_pooled else running_statistic
                    statistic.assign(wrap(moved(nodes, axes, is_variance)))
    return wrap(ew.cast(y, dtype))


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
    axes = _last_axes("layer_norm", as_node(x).shape, normalized_shape)
    if not elementwise_affine:
        weight = bias = None
    nodes, dtype = _operands("layer_norm", x, weight, bias, axes.parameters.small, eps)
    return wrap(ew.cast(normalise(nodes, axes, eps), dtype))


def rms_norm(
    x: Var, normalized_shape: int | Sequence[int], weight: Affine = None, eps: float | None = None
) -> Var:
    """`x / sqrt(mean(x * x) + eps) * weight` over the last axes, which have `normalized_shape`.

    `eps` defaults to the precision of float32, or of float64 for such data.
    """
    node = as_node(x)
    axes = _last_axes("rms_norm", node.shape, normalized_shape)
    if eps is None:
        eps = 2.0**-52 if node.dtype == "float64" else 2.0**-23
    nodes, dtype = _operands("rms_norm", x, weight, None, axes.parameters.small, eps)
    return wrap(ew.cast(normalise_rms(nodes[:2], axes, eps), dtype))


def _last_axes(name: str, shape: Shape, normalized_shape: int | Sequence[int]) -> Axes:
    features = integers(normalized_shape, "the sizes of normalized_shape")
    first = len(shape) - len(features)
    if not features or first < 0 or shape[first:] != features:
        raise ShapeError(f"{name}: the input's shape {list(shape)} must end in {list(features)}")
    return axes_of_norm(shape, tuple(range(first, len(shape))), tuple(range(first)))


def group_norm(
    x: Var, num_groups: int, weight: Affine = 1, bias: Affine = 0, eps: float = 1e-5
) -> Var:
    """Normalise each sample of `[N, C, ...]` in `num_groups` groups of neighbouring channels."""
    shape = _with_channels("group_norm", x)
    num_groups = integer(num_groups, "group_norm: num_groups")
    if num_groups < 1 or shape[1] % num_groups:
        raise ShapeError(
            f"group_norm: the {shape[1]} channels of shape {list(shape)} do not make "
            f"{num_groups} equal groups"
        )
    (data, gamma, beta), dtype = _operands("group_norm", x, weight, bias, shape[1:2], eps)
    groups = (num_groups, shape[1] // num_groups)
    data = reshape(data, (shape[0], *groups, math.prod(shape[2:])))
    axes = axes_of_norm(data.shape, (2, 3), (0, 3))
    y = normalise((data, reshape(gamma, groups), reshape(beta, groups)), axes, eps)
    return wrap(ew.cast(reshape(y, shape), dtype))
