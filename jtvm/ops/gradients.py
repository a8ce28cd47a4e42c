"""`jt.grad`, and the scopes that switch the recording of history."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ClassVar, ParamSpec, TypeVar, overload

from jtvm.errors import DTypeError
from jtvm.graph import autodiff
from jtvm.graph.node import Node
from jtvm.graph.shapes import detach
from jtvm.graph.sources import literal_like
from jtvm.ir.dtypes import FLOATS
from jtvm.log import log
from jtvm.ops.gradient_hooks import each_hook_once, registrations, through_hooks
from jtvm.settings import flag_scope, flags
from jtvm.var.handle import Handle, wrap_on

if TYPE_CHECKING:
    from jtvm.var.variable import Var

P = ParamSpec("P")
R = TypeVar("R")


class _GradientScope(flag_scope):
    _own: ClassVar[dict[str, int]]

    def __init__(self, **others: Any) -> None:
        if others:
            super().__init__(**{**others, **self._own})
        else:
            # These need no check, and such a scope may be around a single operator.
            self._values, self._outer = self._own, []


class no_grad(_GradientScope):
    """A scope or decorator under which new Vars are stopped and record no history."""

    _own: ClassVar[dict[str, int]] = {"no_grad": 1}


class enable_grad(_GradientScope):
    """A scope or decorator that undoes an outer `no_grad`."""

    _own: ClassVar[dict[str, int]] = {"no_grad": 0}


class set_grad_enabled:
    """Switches the recording of history at once. As a scope or decorator, it switches back."""

    def __init__(self, mode: bool) -> None:
        self._scope = enable_grad() if mode else no_grad()
        self._scope.__enter__()
        # The first `with` takes over the scope that is open already.
        self._is_unclaimed = True

    def __enter__(self) -> None:
        if not self._is_unclaimed:
            self._scope.__enter__()
        self._is_unclaimed = False

    def __exit__(self, *exception: object) -> None:
        self._scope.__exit__()

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        self.__enter__()
        self.__exit__()
        return self._scope(function)


def _float_node(var: object, role: str) -> Node:
    if not isinstance(var, Handle):
        raise DTypeError(f"grad: {role} must be a Var, not {type(var).__name__}")
    node = var._node
    if node.dtype not in FLOATS:
        raise DTypeError(f"grad: {role} must be a float Var, not {node.dtype}{list(node.shape)}")
    return node


@overload
def grad(loss: Var, targets: Var, retain_graph: bool = True) -> Var: ...  # type: ignore[overload-overlap]
@overload
def grad(loss: Var, targets: Iterable[Var], retain_graph: bool = True) -> list[Var]: ...
def grad(loss: Var, targets: Var | Iterable[Var], retain_graph: bool = True) -> Var | list[Var]:
    """The gradient of the sum of `loss`: a Var for one target, and a list for several.

    A target that the loss does not reach, or that is stopped, gets zeros and a warning. The
    results can be differentiated again, unless they are made under `no_grad`.
    """
    if type(targets) is not list and (
        isinstance(targets, Handle) or not isinstance(targets, Iterable)
    ):
        return grad(loss, [targets], retain_graph)[0]
    # The list keeps the Vars of a generator alive, and with them their place in the history.
    wanted = list(targets)
    if registrations[0] and any(getattr(target, "_gradient_hooks", ()) for target in wanted):
        with each_hook_once():
            return _gradients(loss, wanted, retain_graph)
    return _gradients(loss, wanted, retain_graph)


def _gradients(loss: Var, wanted: list[Var], retain_graph: bool) -> list[Var]:
    nodes = [_float_node(target, "a target") for target in wanted]
    found = autodiff.gradients(_float_node(loss, "the loss"), nodes, retain_graph)
    results = []
    for position, gradient in enumerate(found):
        wanted[position]._is_state = True
        target = nodes[position]
        if gradient and (hooks := wanted[position]._gradient_hooks):
            gradient = through_hooks(hooks, gradient)
        node = own_node(gradient) if gradient else _zeros_for(target, position)
        results.append(wrap_on(target.device, node))
    return results


def own_node(gradient: Node) -> Node:
    """A node for a Var to hold: `gradient` itself may be in use in other gradients."""
    if not flags.no_grad:
        return autodiff.alias(gradient)
    return gradient if gradient.tape is None else detach(gradient)


def _zeros_for(target: Node, position: int) -> Node:
    is_stopped = target.tape is None or target.tape.stopped
    named = f" {target.name!r}" if target.name else ""
    log(
        "w",
        f"grad: target {position}{named}, {target.dtype}{list(target.shape)}, gets a gradient "
        f"of zeros, because {'it is stopped' if is_stopped else 'none reaches it from the loss'}",
    )
    return literal_like(0, target)
