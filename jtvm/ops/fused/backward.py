"""The backward pass of an optimizer's step."""

from __future__ import annotations

from collections.abc import Sequence

from jtvm.errors import DTypeError
from jtvm.graph import autodiff
from jtvm.graph.folding import folded
from jtvm.graph.node import Node
from jtvm.ir.dtypes import FLOATS
from jtvm.ops.gradient_hooks import registrations, through_hooks
from jtvm.ops.gradients import own_node
from jtvm.runtime.recorder import recorders
from jtvm.var import Var, node_of
from jtvm.var.handle import wrap_on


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
