"""What `jit` makes of a module: the module itself in all but being called."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def is_module(value: object) -> bool:
    return hasattr(type(value), "named_modules")


class StandIn:
    """It passes for the module, so that a parent finds its parameters and sets its mode."""

    __slots__ = ("__weakref__", "__wrapped__", "_jitted_call")
    _is_jitted = True

    def __init__(self, module: Any, call: Callable[..., Any]) -> None:
        object.__setattr__(self, "__wrapped__", module)
        object.__setattr__(self, "_jitted_call", call)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._jitted_call(*args, **kwargs)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.__wrapped__)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self.__wrapped__, name)

    def __getitem__(self, key: Any) -> Any:
        return self.__wrapped__[key]

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce__(self) -> tuple[Any, ...]:
        return StandIn, (self.__wrapped__, self._jitted_call)

    def train(self, mode: bool = True) -> StandIn:
        self.__wrapped__.train(mode)
        return self

    def eval(self) -> StandIn:
        self.__wrapped__.eval()
        return self
