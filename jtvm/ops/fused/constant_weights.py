"""The weights of a model in inference, which no step changes."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from jtvm.compiler.translate import owner_of
from jtvm.errors import JtvmError
from jtvm.ops.fused.state import is_stored, store
from jtvm.var import Var, node_of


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
