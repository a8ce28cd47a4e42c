"""`jt.checkpoint`, which trades a second forward pass for the memory of its activations."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from jtvm.errors import DTypeError
from jtvm.graph.node import Node, count_id
from jtvm.graph.recomputing import recompute_later
from jtvm.settings import flags
from jtvm.var.handle import Handle

R = TypeVar("R")


def checkpoint(
    function: Callable[..., R],
    /,
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> R:
    """`function(*args, **kwargs)`, whose inner values the gradient computes again.

    The function is called once, and its random draws always repeat. So PyTorch's `use_reentrant`
    and `preserve_rng_state` have nothing to choose.
    """
    if not callable(function):
        raise DTypeError(f"checkpoint takes a function or a module first, not {function!r}")
    if flags.no_grad:
        return function(*args, **kwargs)
    arguments, first_id = set(_nodes_in((args, kwargs))), count_id()
    result = function(*args, **kwargs)
    recompute_later(_nodes_in(result), arguments, first_id)
    return result


def _nodes_in(value: Any) -> Iterator[Node]:
    if isinstance(value, Handle):
        yield value._node
    elif isinstance(value, list | tuple | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _nodes_in(item)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        for field in dataclasses.fields(value):
            yield from _nodes_in(getattr(value, field.name, None))
