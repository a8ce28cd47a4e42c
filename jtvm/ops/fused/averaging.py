"""Data parallelism for optimizers: equal parameters, and gradients of the whole batch."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence

from jtvm.backends.ranks.job import job as job
from jtvm.graph import elementwise as ew
from jtvm.graph.node import Node
from jtvm.graph.shapes import detach
from jtvm.graph.sources import constant, literal_like
from jtvm.ops.collectives import checked_rank, mpi_broadcast, summable
from jtvm.ops.fused.backward import checked_loss, reached_gradients
from jtvm.ops.fused.pooled_mean import AveragedLoss, averaged_loss
from jtvm.ops.fused.state import store
from jtvm.runtime.collectives import gather_values
from jtvm.runtime.shares import share_behind, weight_of
from jtvm.runtime.summing import sum_over_ranks
from jtvm.settings import flag_scope
from jtvm.var import Var, node_of
from jtvm.var.handle import rebind, wrap_on


def equalise(variables: Sequence[Var], root: int = 0) -> None:
    """Give the Vars the values that they have on `root`. Those that have them keep their nodes."""
    root = checked_rank("the broadcast of parameters", root)
    if not job.is_shared:
        return
    shared = [var for var in variables if not var._is_sharded]
    store(shared)
    kinds = [(node.shape, node.dtype) for node in map(node_of, shared)]
    what = (
        f"the broadcast of {len(shared)} parameters with "
        f"{sum(var.numel() for var in shared):,} elements from rank {root}"
    )
    rows = gather_values(what, [_digest(node_of(var)) for var in shared], kinds)
    for var, digests in zip(shared, zip(*rows, strict=True), strict=True):
        if len(set(digests)) > 1:
            value = detach(node_of(mpi_broadcast(var, root)))
            if digests[job.rank] != digests[root]:
                rebind(var, value)


def _digest(node: Node) -> bytes:
    return hashlib.sha256(node.buffer.to_numpy(node.shape).view("uint8").data).digest()


def common_metric(what: str, value: float) -> float:
    """The mean of the ranks' values. One that had no samples has NaN, and does not count."""
    if not job.is_shared:
        return value
    values = [each for each in gather_values(what, value) if not math.isnan(each)]
    return sum(values) / len(values) if values else value


def averaged_gradients(
    loss: Var, parameters: Sequence[Var], inputs: Sequence[Var], retain_graph: bool
) -> list[Var | None]:
    """As `reached_gradients`, for the mean of the ranks' losses, weighted by their samples.

    All of the scale goes on the loss: collectives on the way back mix the ranks' gradients, and a
    library's product has no epilogue that could take it.
    """
    weight = weight_of(share_behind(checked_loss(loss)))
    with flag_scope(no_grad=0):
        weighted = loss * (weight / job.size)
    token = averaged_loss.set(AveragedLoss(node_of(loss).tape, weight))
    try:
        found = reached_gradients(weighted, [*parameters, *inputs], retain_graph)
    finally:
        averaged_loss.reset(token)
    reached = [gradient is not None for gradient in found[: len(parameters)]]
    parts = [_part(node_of(p), g, weight) for p, g in zip(parameters, found, strict=False)]
    # Their Vars would have the plan store them as well.
    del found, weighted
    shared = [n for n, parameter in enumerate(parameters) if not parameter._is_sharded]
    own = [parts[n] for n, p in enumerate(parameters) if p._is_sharded and reached[n]]
    anywhere = sum_over_ranks(
        [parts[n] for n in shared], [reached[n] for n in shared], weight, [node_of(loss), *own]
    )
    for n, is_reached in zip(shared, anywhere, strict=True):
        reached[n] = is_reached
    return [
        wrap_on(part.device, ew.cast(part, node_of(parameter).dtype)) if is_reached else None
        for parameter, part, is_reached in zip(parameters, parts, reached, strict=True)
    ]


def _part(parameter: Node, gradient: Var | None, weight: float) -> Node:
    """This rank's term of the mean, as a new node, which a plan stores in a buffer of its own."""
    dtype = summable(parameter.dtype)
    if gradient is None:
        zeros = constant(0.0, parameter.shape, dtype)
        zeros.device = parameter.device
        return zeros
    own = ew.cast(node_of(gradient), dtype)
    if not weight:
        # The mean of no samples is NaN, and a weight of zero does not take that away.
        own = ew.masked(ew.compare("equal", ew.mul(own, literal_like(0, own)), 0), own)
    # It takes a pass only if something else has a claim on the gradient's buffer.
    part = ew.unary("copy", own)
    part.device = part.device or parameter.device
    return part
