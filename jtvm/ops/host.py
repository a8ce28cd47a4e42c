"""Host operators as functions of Vars. `numpy_code`, `code` and `linalg` are made of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from jtvm.errors import GradientError
from jtvm.graph.autodiff import Gradients, alias
from jtvm.graph.host import Fill, HostCall, Signature, with_history
from jtvm.graph.node import Node
from jtvm.log import user_line
from jtvm.ops.mixed_precision import autocast
from jtvm.runtime.default_device import default_placement
from jtvm.var.handle import wrap

if TYPE_CHECKING:
    from jtvm.var.variable import Var


class Backward(NamedTuple):
    """A gradient `dout` has reached output `number`. `wanted` says which inputs need theirs."""

    inputs: list[Var]
    outputs: list[Var]
    number: int
    dout: Var
    wanted: Sequence[bool]


Derivative = Callable[[Backward], Sequence["Var | None"]]


def on_host(
    name: str,
    fill: Fill,
    signature: Signature,
    inputs: Sequence[Var],
    derivative: Derivative | None = None,
) -> list[Var]:
    """Pending Vars on the inputs' device, which one call of `fill` computes."""
    nodes = tuple(var._node for var in inputs)
    call = HostCall(name, fill, signature, user_line())
    values = tuple(Node(call, nodes, *output, (n,)) for n, output in enumerate(signature))
    for value in values:
        value.device = value.device or default_placement()
    rule = partial(_gradients, name, derivative)
    return [wrap(node) for node in with_history(name, rule, nodes, values)]


def _gradients(
    name: str,
    derivative: Derivative | None,
    inputs: Sequence[Node],
    outputs: Sequence[Node],
    number: int,
    dout: Node,
    wanted: Sequence[bool],
) -> Gradients:
    if derivative is None:
        raise GradientError(f"{name} has no gradient; detach its result or its inputs")
    given, results = [wrap(alias(node)) for node in inputs], [wrap(node) for node in outputs]
    with autocast(enabled=False):
        pieces = derivative(Backward(given, results, number, wrap(alias(dout)), wanted))
    return [None if piece is None else piece._node for piece in pieces]
