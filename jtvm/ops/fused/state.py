"""The Vars that training keeps from step to step: gradients, moments and loaded values."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from jtvm import ops
from jtvm.compiler.translate import owner_of
from jtvm.errors import DTypeError, JtvmError
from jtvm.graph import autodiff
from jtvm.graph.elementwise import cast
from jtvm.graph.folding import folded
from jtvm.graph.node import Node
from jtvm.graph.placement import Placement
from jtvm.graph.shapes import broadcast, detach
from jtvm.graph.sources import literal
from jtvm.ir.dtypes import FLOATS
from jtvm.ops.fused.norms import statistic_before
from jtvm.ops.gradient_hooks import registrations, through_hooks
from jtvm.ops.gradients import own_node
from jtvm.ops.moving import moved_node
from jtvm.runtime.recorder import recorders
from jtvm.var import Var, node_of, wrap
from jtvm.var.handle import rebind, wrap_on
from jtvm.var.operands import array_node, placement_of
from jtvm.var.promotion import working_float


def checked_loss(loss: Var) -> Node:
    if not isinstance(loss, Var) or node_of(loss).dtype not in FLOATS:
        given = loss.peek() if isinstance(loss, Var) else type(loss).__name__
        raise DTypeError(f"the loss must be a float Var, not {given}")
    return node_of(loss)


def reached_gradients(loss: Var, parameters: Sequence[Var], retain_graph: bool) -> list[Var | None]:
    """As `grad` under `no_grad`, but silently None for a parameter that the loss does not reach."""
    checked_loss(loss)
    # A recording for `jit` looks at every node that a plan computes.
    is_hooked = registrations[0] and any(var._gradient_hooks for var in parameters)
    propagate = autodiff.propagated if recorders or is_hooked else folded
    targets = list(map(node_of, parameters))
    found = autodiff.gradients(node_of(loss), targets, retain_graph, propagate=propagate)
    if is_hooked:
        pairs = zip(parameters, found, strict=True)
        found = [g and through_hooks(var._gradient_hooks, g) for var, g in pairs]
    return [
        None if gradient is None else wrap_on(target.device, own_node(gradient))
        for target, gradient in zip(targets, found, strict=True)
    ]


def zeros_view(like: Var, working: bool = False) -> Var:
    """Zeros that take no memory until they are asked for: no sync computes them by the way."""
    node = node_of(like)
    zero = literal(0, (1,), working_float(node.dtype) if working else node.dtype)
    zero.device = node.device
    return wrap(broadcast(zero, node.shape, tuple(range(len(node.shape))))).stop_grad()


def zeros_beside(like: Var, shape: Sequence[int]) -> Var:
    """Zeros with the dtype and the device of another Var."""
    node = literal(0, tuple(shape), node_of(like).dtype)
    return wrap_on(node_of(like).device, node).stop_grad()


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


def mark_constant(weights: Sequence[Var]) -> None:
    """Let plans move the weights, once, to the layouts that they read fastest."""
    movable = [var for var in weights if var.ndim > 1]
    # A weight that cannot be computed raises its error when it is read, and not here.
    with contextlib.suppress(JtvmError):
        store([var for var in movable if not _is_view(var)])
    for var in filter(is_stored, movable):
        node_of(var).buffer.set_constant(True)


def _is_view(var: Var) -> bool:
    op = owner_of(node_of(var)).op
    return op is not None and op.is_view


def unmark_constant(weights: Sequence[Var]) -> None:
    for var in filter(is_stored, weights):
        if node_of(var).buffer.is_constant:
            node_of(var).buffer.set_constant(False)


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
