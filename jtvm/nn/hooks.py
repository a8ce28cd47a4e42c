"""Functions that run around a module's call, and around its gradient."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jtvm.errors import DTypeError, GradientError
from jtvm.ops import Function
from jtvm.var import Var

HookFunction = Callable[..., Any]
_BACKWARD_KINDS = ("backward", "input_backward", "output_backward")


class Hook(NamedTuple):
    kind: str
    function: HookFunction


class HookHandle:
    """`remove()`, or the end of a `with` block, takes one hook away."""

    def __init__(self, module: Hookable, hook: Hook) -> None:
        self._module, self._hook = module, hook

    def remove(self) -> None:
        self._module._call_hooks = tuple(h for h in self._module._call_hooks if h is not self._hook)

    def __enter__(self) -> HookHandle:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()


class Hookable:
    """The part of `Module` that keeps hooks. Those of one kind run in the order they came in.

    What a hook returns, unless it is None, replaces what it was shown.
    """

    # A tuple that is replaced and never changed, so a copy of the module has hooks of its own.
    _call_hooks: tuple[Hook, ...] = ()

    def _add_hook(self, kind: str, function: HookFunction) -> HookHandle:
        if not callable(function):
            raise DTypeError(f"a hook is a function, not {function!r}")
        self._call_hooks += (hook := Hook(kind, function),)
        return HookHandle(self, hook)

    def _remove_hooks(self, *kinds: str) -> None:
        self._call_hooks = tuple(hook for hook in self._call_hooks if hook.kind not in kinds)

    def register_pre_forward_hook(self, func: HookFunction) -> HookHandle:
        """`func(module, args)` runs before a call. It gets its keywords too, if it takes them."""
        return self._add_hook("pre_forward", func)

    def register_forward_hook(self, func: HookFunction) -> HookHandle:
        """`func(module, args, output)` runs after a call, and likewise may take the keywords."""
        return self._add_hook("forward", func)

    def register_input_backward_hook(self, func: HookFunction) -> HookHandle:
        """`func(gradients)` gets a tuple with the gradient of each positional argument, or None."""
        return self._add_hook("input_backward", func)

    def register_output_backward_hook(self, func: HookFunction) -> HookHandle:
        """`func(gradients)` gets a tuple with the gradient of each output, or None."""
        return self._add_hook("output_backward", func)

    def register_backward_hook(self, func: HookFunction) -> HookHandle:
        """`func(module, grad_input, grad_output)` gets both tuples, and may replace the first."""
        return self._add_hook("backward", func)

    register_forward_pre_hook = register_pre_forward_hook
    register_full_backward_hook = register_backward_hook

    def remove_pre_forward_hook(self) -> None:
        """Remove all hooks of this kind, as each `remove_*_hook` does."""
        # A hook with a `remove` of its own, as `WeightNorm` has, is part of the module's formula.
        self._call_hooks = tuple(
            h for h in self._call_hooks if h.kind != "pre_forward" or hasattr(h.function, "remove")
        )

    def remove_forward_hook(self) -> None:
        self._remove_hooks("forward")

    def remove_input_backward_hook(self) -> None:
        self._remove_hooks("input_backward")

    def remove_output_backward_hook(self) -> None:
        self._remove_hooks("output_backward")

    def remove_backward_hook(self) -> None:
        """Remove the hooks on the gradients of the inputs and of the outputs too."""
        self._remove_hooks(*_BACKWARD_KINDS)


def call_with_hooks(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    hooks = module._call_hooks
    for kind, function in hooks:
        if kind == "pre_forward" and (new := _run(function, (module, args), kwargs)) is not None:
            args = new if isinstance(new, tuple) else (new,)
    if any(hook.kind in _BACKWARD_KINDS for hook in hooks):
        output = _execute_with_taps(module, hooks, args, kwargs)
    else:
        output = module.execute(*args, **kwargs)
    for kind, function in hooks:
        if kind == "forward":
            new = _run(function, (module, args, output), kwargs)
            output = output if new is None else new
    return output


def _run(function: HookFunction, given: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if kwargs:
        try:
            inspect.signature(function).bind(*given, kwargs)
        except (TypeError, ValueError):
            pass
        else:
            return function(*given, kwargs)
    return function(*given)


def _execute_with_taps(
    module: Any, hooks: Sequence[Hook], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    of_outputs: list[tuple[Any, ...]] = []

    def at_outputs(gradients: tuple[Any, ...]) -> tuple[Any, ...]:
        for kind, function in hooks:
            if kind == "output_backward":
                gradients = _replaced(gradients, function(gradients))
        of_outputs[:] = [gradients]
        return gradients

    def at_inputs(gradients: tuple[Any, ...]) -> tuple[Any, ...]:
        grad_output = of_outputs.pop() if of_outputs else ()
        for kind, function in hooks:
            if kind == "input_backward":
                gradients = _replaced(gradients, function(gradients))
            elif kind == "backward":
                gradients = _replaced(gradients, function(module, gradients, grad_output))
        return gradients

    # The parameters put the tap on a step's path, even if the inputs are plain data.
    parameters = [var for _, var in module._paths()]
    output = module.execute(*_Tap(at_inputs, len(args))(*args, *parameters), **kwargs)
    if not isinstance(output, tuple | list):
        return _Tap(at_outputs, 1)(output)[0]
    tapped = _Tap(at_outputs, len(output))(*output)
    return getattr(type(output), "_make", type(output))(tapped)


def _replaced(gradients: tuple[Any, ...], returned: Any) -> tuple[Any, ...]:
    if returned is None:
        return gradients
    new = tuple(returned) if isinstance(returned, tuple | list) else (returned,)
    if len(new) != len(gradients):
        raise GradientError(f"a backward hook returned {len(new)} gradients for {len(gradients)}")
    return new


class _Tap(Function):
    """Passes its first `count` arguments on, and their gradients through `change`."""

    def __init__(self, change: Callable[[tuple[Any, ...]], tuple[Any, ...]], count: int) -> None:
        self._change, self._count = change, count

    def execute(self, *values: Var) -> tuple[Var, ...]:
        self._others = len(values) - self._count
        return values[: self._count]

    def grad(self, *gradients: Var | None) -> tuple[Any, ...]:
        return (*self._change(gradients), *[None] * self._others)
