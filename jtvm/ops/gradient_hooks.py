"""`register_hook`: a function that sees a Var's gradient, and may replace it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from jtvm.errors import DTypeError, GradientError
from jtvm.graph.autodiff import Gradients, alias
from jtvm.graph.elementwise import cast
from jtvm.graph.liveness import SPENT
from jtvm.graph.node import Node, Op, Tape
from jtvm.ir.dtypes import FLOATS
from jtvm.var.handle import Handle, wrap

if TYPE_CHECKING:
    from jtvm.var.variable import Var

GradientHook = Callable[["Var"], Any]

# Its item counts the registrations, so that `jit` knows when to look at the Vars again.
registrations = [0]
# By the gradient that came, and the hooks that it went through.
_answers: ContextVar[dict[tuple[object, ...], Node]] = ContextVar("answers")


def register_hook(v: Var, hook: GradientHook) -> Var:
    """Call `hook(gradient)` whenever a gradient gets to `v`. A Var that it returns replaces that.

    On a parameter it stays from step to step. It returns `v`.
    """
    if not isinstance(v, Handle) or v._node.dtype not in FLOATS or not callable(hook):
        given = v.peek() if isinstance(v, Handle) else type(v).__name__
        raise DTypeError(f"register_hook takes a float Var and a function, not {given}, {hook!r}")
    # The Var has it for where a gradient ends, and the tape for where one passes through.
    v._gradient_hooks += (hook,)
    tape = v._node.tape
    if tape is not None and tape.op is not None and tape.op is not SPENT:
        inner, earlier = (
            (tape.op.inner, tape.op.hooks) if type(tape.op) is _Hooked else (tape.op, ())
        )
        tape.op = _Hooked(inner, (*earlier, hook))
    registrations[0] += 1
    return v


@contextmanager
def each_hook_once() -> Iterator[None]:
    """For a backward pass, in which a gradient may both end at a Var and pass through it."""
    token = _answers.set({})
    try:
        yield
    finally:
        _answers.reset(token)


def through_hooks(hooks: Sequence[GradientHook], gradient: Node) -> Node:
    answers, key = _answers.get({}), (gradient, *map(id, hooks))
    if key not in answers:
        answers[key] = _after(hooks, gradient)
    return answers[key]


def _after(hooks: Sequence[GradientHook], gradient: Node) -> Node:
    for hook in hooks:
        returned = hook(wrap(alias(gradient)))
        if returned is None:
            continue
        if not isinstance(returned, Handle) or returned._node.shape != gradient.shape:
            given = list(returned._node.shape) if isinstance(returned, Handle) else repr(returned)
            raise GradientError(
                f"a hook must return None or a Var of shape {list(gradient.shape)}, not {given}"
            )
        gradient = alias(cast(returned._node, gradient.dtype))
    return gradient


class _Hooked(Op):
    """An operator whose result's gradient goes through hooks first."""

    has_fixed_gradient = False

    def __init__(self, inner: Op, hooks: tuple[GradientHook, ...]) -> None:
        self.inner, self.hooks, self.saves = inner, hooks, inner.saves

    @property
    def label(self) -> str:
        return self.inner.label

    def gradients(self, tape: Tape, dout: Node, wanted: Sequence[bool]) -> Gradients:
        return self.inner.gradients(tape, through_hooks(self.hooks, dout), wanted)
