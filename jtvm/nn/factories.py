"""Making modules: of a function, and with no initial values computed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from jtvm.errors import DTypeError
from jtvm.nn.module import Module

M = TypeVar("M")


class FunctionModule(Module):
    """Calls `function` on its inputs, followed by the arguments that it was constructed with."""

    function: Callable[..., Any]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args = args
        self.kwargs = kwargs

    def execute(self, *inputs: Any) -> Any:
        return self.function(*inputs, *self.args, **self.kwargs)

    def extra_repr(self) -> str:
        return ", ".join([*map(repr, self.args), *(f"{k}={v!r}" for k, v in self.kwargs.items())])


def make_module(func: Callable[..., Any], exec_n_args: int = 1) -> type[FunctionModule]:
    """A module class for which `cls(*args, **kwargs)(x)` is `func(x, *args, **kwargs)`.

    A call passes on however many inputs it gets, so `exec_n_args` has no effect.
    """
    if not callable(func):
        raise DTypeError(f"make_module takes a function, not {func!r}")
    name = getattr(func, "__name__", type(func).__name__)
    return type(name, (FunctionModule,), {"function": staticmethod(func), "__doc__": func.__doc__})


def skip_init(module_cls: Callable[..., M], *args: Any, **kwargs: Any) -> M:
    """`module_cls(*args, **kwargs)`. Initial values are lazy, so loading over them skips them."""
    return module_cls(*args, **kwargs)
