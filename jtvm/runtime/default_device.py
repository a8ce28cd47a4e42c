"""The default context and the default device, and the scopes that change them for one thread."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ContextDecorator
from typing import Any, Self

from jtvm.errors import DeviceError, DTypeError
from jtvm.graph.node import Node
from jtvm.graph.placement import Placement
from jtvm.runtime.devices import Context, Device, DeviceLike, device_of
from jtvm.settings import flags

_FIRST_CONTEXT = Context()


class _Current(threading.local):
    """The class has the global context, and an instance the thread's own, if that has one."""

    context = _FIRST_CONTEXT

    def __init__(self) -> None:
        # What each open scope has to put back.
        self.outer: list[Any] = []


_current = _Current()


def _checked(context: object) -> Context:
    if not isinstance(context, Context):
        raise DTypeError(f"a context is a jt.Context, not {context!r}")
    return context


def get_default_context() -> Context:
    """This thread's, or the global one if it has none."""
    return _current.context


def set_default_context(context: Context | None) -> None:
    """For this thread. With None it uses the global one again."""
    if context is None:
        vars(_current).pop("context", None)
    else:
        _current.context = _checked(context)


def get_global_default_context() -> Context:
    """The context of the threads that have none of their own."""
    return _Current.context


def set_global_default_context(context: Context | None) -> None:
    """For the threads that have none of their own. None is the one that jtvm started with."""
    _Current.context = _FIRST_CONTEXT if context is None else _checked(context)


class context_scope(ContextDecorator):
    """A `with` block or a decorator under which `context` is this thread's default."""

    def __init__(self, context: Context) -> None:
        self.context = _checked(context)

    def __enter__(self) -> Self:
        _current.outer.append(vars(_current).get("context"))
        _current.context = self.context
        return self

    def __exit__(self, *exception: object) -> None:
        set_default_context(_current.outer.pop())


def get_device(device: DeviceLike = None, index: int | None = None) -> Device:
    """The one object for `"cuda:1"` or `("cuda", 1)`. With no argument, the default device."""
    return _current.context.get_device(device, index)


def get_default_device() -> Device:
    """Where this thread's new Vars are."""
    return _current.context.get_device()


def default_placement() -> Placement:
    return _current.context.default_placement()


def placement_for(device: DeviceLike) -> Placement:
    """What the `device` argument of a creation function means."""
    if device is None:
        return _current.context.default_placement()
    return device if isinstance(device, Placement) else get_device(device)


def device_of_node(node: Node) -> Device:
    return device_of(node.device or default_placement())


def by_device(nodes: Sequence[Node]) -> list[list[Node]]:
    """The largest group is last, and also has the nodes that may go anywhere."""
    groups: defaultdict[Placement | None, list[Node]] = defaultdict(list)
    for node in nodes:
        groups[node.device and node.device.resolved()].append(node)
    anywhere = groups.pop(None, [])
    *others, largest = sorted(groups.values(), key=len)
    return [*others, largest + anywhere]


def _of_this_context(device: Device) -> Device:
    if device.context is not _current.context:
        raise DeviceError(
            f"{device} of {device.context} cannot be the default of {_current.context}; enter "
            "jt.context_scope(device.context) first"
        )
    return device


def set_default_device(device: DeviceLike, index: int | None = None) -> None:
    """For this thread, in its context. With None, `use_cuda` decides again."""
    is_reset = device is None and index is None
    made = None if is_reset else (_of_this_context(get_device(device, index)), flags.use_cuda)
    _current.context.choice.made = made


class using_device(ContextDecorator):
    """A `with` block or a decorator under which `device` is this thread's default."""

    def __init__(self, device: DeviceLike = None, index: int | None = None) -> None:
        self.device = get_device(device, index)

    def __enter__(self) -> Self:
        choice = _of_this_context(self.device).context.choice
        _current.outer.append(choice.made)
        set_default_device(self.device)
        return self

    def __exit__(self, *exception: object) -> None:
        self.device.context.choice.made = _current.outer.pop()
