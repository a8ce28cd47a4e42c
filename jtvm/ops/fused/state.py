"""The Vars that training keeps from step to step: gradients, moments and loaded values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jtvm import ops
from jtvm.errors import JtvmError
from jtvm.graph.elementwise import cast
from jtvm.graph.node import Node
from jtvm.graph.placement import Placement
from jtvm.graph.shapes import broadcast, detach
from jtvm.graph.sources import literal
from jtvm.ops.fused.norms import statistic_before
from jtvm.ops.moving import moved_node
from jtvm.var import Var, node_of, wrap
from jtvm.var.handle import rebind
from jtvm.var.operands import array_node, placement_of
from jtvm.var.promotion import working_float


def zeros_view(like: Var, working: bool = False) -> Var:
    """Zeros that take no memory until they are asked for: no sync computes them by the way."""
    node = node_of(like)
    zero = literal(0, (1,), working_float(node.dtype) if working else node.dtype)
    zero.device = node.device
    return wrap(broadcast(zero, node.shape, tuple(range(len(node.shape))))).stop_grad()


def copied(value: Any, dtype: str, beside: Var) -> Var:
    """A Var or an array as a Var with a buffer of its own and no history, on another's device."""
    return ops.array(value, dtype, placement_of(beside)).detach().stop_grad()


def setting_var(value: Any) -> Var:
    """A number in float64 with no device, which goes to the parameters that it is used with."""
    number = value.item() if isinstance(value, Var) else value
    var = wrap(array_node([number] if isinstance(number, int | float) else number, "float64"))
    setting_node(var)
    return var.stop_grad()


def setting_node(var: Var) -> Node:
    """The node of such a Var. One that came from a pickle loses the device that it got there."""
    node = var._node
    node.device = None
    return node


def move(var: Var, placement: Placement | None, dtype: str | None = None) -> None:
    """In place, and with no history. Its marks stay."""
    if placement in (None, node_of(var).device) and dtype in (None, node_of(var).dtype):
        return
    node = detach(node_of(var))
    if placement is not None and placement is not node.device:
        node = moved_node(node, placement)
    rebind(var, cast(node, dtype or node.dtype))
    node_of(var).device = node.device


def follow(state: Sequence[Var], parameters: Sequence[Var]) -> None:
    """Move each Var of the state whose parameter has moved."""
    for var, parameter in zip(state, parameters, strict=True):
        if var._node.device is not parameter._node.device:
            move(var, parameter._node.device)


def is_stored(var: Var) -> bool:
    return node_of(var).buffer is not None


def store(state: Sequence[Var]) -> None:
    """Compute what is still pending, so that the first step has the graph of all the others."""
    if pending := [var for var in state if node_of(var).buffer is None]:
        ops.sync(pending, weak_sync=False)


def skip_failed_batches(state: Sequence[Var]) -> None:
    """Take running statistics back past a bad batch, whose error they would raise for ever."""
    for var in state:
        while (before := statistic_before(node_of(var))) is not None:
            try:
                store([var])
            except JtvmError:
                var.assign(wrap(detach(before)))
            else:
                break
