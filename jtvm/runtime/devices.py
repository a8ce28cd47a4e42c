"""Devices, and the contexts that own them."""

from __future__ import annotations

import functools
import itertools
import operator
import re
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from jtvm.backends.cpu.pool import Pool, host_memory
from jtvm.backends.ranks.job import job
from jtvm.errors import ArgumentError, DeviceError, DTypeError
from jtvm.graph.placement import Placement
from jtvm.settings import NO_ASCEND, flags, watch_flag

if TYPE_CHECKING:
    from jtvm.backends.cuda.gpu import Gpu

# The library passes the placement of a Var, so that what it makes follows `use_cuda` if that does.
DeviceLike: TypeAlias = "Placement | str | tuple[str, int] | None"

_BACKENDS = {"cpu": "cpu", "native": "cpu", "cuda": "cuda"}
_SPELLING = re.compile(r"([a-z]+)(?::([0-9]{1,9}))?")

# Each GPU that a device was made for. While there is none, all memory is the host's.
gpus: list[Gpu] = []
_devices: weakref.WeakSet[Device] = weakref.WeakSet()
making_devices = threading.RLock()
_context_numbers = itertools.count()


class Device(Placement):
    """A CPU or GPU of one context, with a pool of memory. `jt.get_device` gives it.

    It is equal to itself, and to the strings that name it.
    """

    # With no `__dict__`, `jit` knows a device by its identity and does not look inside.
    __slots__ = ("__weakref__", "_new_pool", "backend", "context", "gpu", "index", "name", "pool")
    context: Context

    def __init__(self, backend: Backend, index: int, new_pool: Callable[[], Pool]) -> None:
        self.backend, self.index, self.context = backend, index, backend.context
        self.name = f"{backend.name}:{index}"
        self._new_pool, self.pool = new_pool, new_pool()
        self.pool.counting = flags.use_stat_allocator
        self.gpu = self.pool.gpu
        _devices.add(self)

    def resolved(self) -> Device:
        return self

    def use(self) -> None:
        """Make it this thread's default."""
        from jtvm.runtime.default_device import set_default_device

        set_default_device(self)

    def synchronize(self) -> None:
        """Compute the Vars that are pending on it, and wait until all its work is done."""
        from jtvm.runtime.sync import finish

        finish(self)

    def __repr__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str) and names_a_device(other):
            return _parsed(other, None) == (self.backend.name, self.index)
        return self is other

    __hash__ = object.__hash__

    def __deepcopy__(self, memo: object) -> Device:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        from jtvm.runtime.default_device import get_device

        return get_device, (self.name,)


class Following(Placement):
    """That of a Var for which no device was named: the one that `use_cuda` selects at the time."""

    __slots__ = ("_cpu", "_cuda", "context")
    context: Context

    def __init__(self, context: Context) -> None:
        self.context = context
        self._cpu, self._cuda = context.get_device("cpu"), context.get_backend("cuda")

    def resolved(self) -> Device:
        return self._cuda.get_device(selected_gpu()) if flags.use_cuda else self._cpu


def selected_gpu() -> int:
    return gpu_for(flags.device_id)


def gpu_for(device_id: int) -> int:
    """Below 0, that of this process's rank on its machine."""
    return device_id if device_id >= 0 else job.local_rank and _gpu_of_rank()


@functools.cache
def _gpu_of_rank() -> int:
    """A launcher may show each rank only its own GPU. If there is none, using it says why."""
    from jtvm.backends.cuda.gpu import present_targets

    return job.local_rank % max(len(present_targets()), 1)


class Backend:
    """The devices of one kind, "cpu" or "cuda", in one context."""

    __slots__ = ("_devices", "context", "name")

    def __init__(self, context: Context, name: str) -> None:
        self.context, self.name = context, name
        self._devices: dict[int, Device] = {}

    def get_device(self, index: int) -> Device:
        if index not in self._devices:
            with making_devices:
                if index not in self._devices:
                    self._devices[index] = Device(self, index, self._pool_maker(index))
        return self._devices[index]

    def _pool_maker(self, index: int) -> Callable[[], Pool]:
        if self.name == "cpu":
            is_first = index == 0 and self.context.number == 0
            return (lambda: host_memory.pool) if is_first else Pool
        from jtvm.backends.cuda.gpu import gpu_at
        from jtvm.backends.cuda.pool import GpuPool

        gpu = gpu_at(index)
        if gpu not in gpus:
            gpus.append(gpu)
        return functools.partial(GpuPool, gpu)

    def __repr__(self) -> str:
        return self.name


class _Choice(threading.local):
    """The default that a thread chose, and the value that `use_cuda` had then."""

    made: tuple[Device, int] | None = None


class Context:
    """A set of devices of its own, with their pools and with a default for each thread."""

    __slots__ = ("__weakref__", "_backends", "choice", "following", "number")

    def __init__(self) -> None:
        self.number = next(_context_numbers)
        self._backends = {name: Backend(self, name) for name in ("cpu", "cuda")}
        self.choice = _Choice()
        self.following = Following(self)

    def get_backend(self, name: str) -> Backend:
        return self._backends[_backend_name(name)]

    def get_device(self, device: DeviceLike = None, index: int | None = None) -> Device:
        """As `jt.get_device`, among the devices of this context."""
        if index is None and (device is None or isinstance(device, Placement)):
            return device_of(device or self.default_placement())
        name, index = _parsed(device, index)
        if name == "cuda":
            # A program with no GPU does not pay for the import.
            from jtvm.backends.cuda.driver import driver

            driver()
        return self._backends[name].get_device(index)

    def default_placement(self) -> Placement:
        """A later change of `use_cuda` outweighs a default of the other kind."""
        made = self.choice.made
        if made is not None:
            device, use_cuda = made
            if use_cuda == flags.use_cuda or bool(device.gpu) == bool(flags.use_cuda):
                return device
        return self.following

    def __repr__(self) -> str:
        return f"Context {self.number}"

    def __deepcopy__(self, memo: object) -> Context:
        return self


def device_of(placement: Placement) -> Device:
    device: Device = placement.resolved()
    return device


def names_a_device(text: str) -> bool:
    match = _SPELLING.fullmatch(text)
    return match is not None and match[1] in _BACKENDS


def _backend_name(name: str) -> str:
    if name in ("acl", "npu"):
        raise DeviceError(f"there is no device {name!r}: {NO_ASCEND}")
    if not isinstance(name, str) or name not in _BACKENDS:
        raise ArgumentError(f'there is no back end {name!r}; use "cpu", "native" or "cuda"')
    return _BACKENDS[name]


def _parsed(device: Any, index: Any) -> tuple[str, int]:
    if isinstance(device, tuple) and len(device) == 2 and index is None:
        device, index = device
    if not isinstance(device, str):
        raise DTypeError(f'a device is a Device, "cuda:1" or ("cuda", 1), not {device!r}')
    match = _SPELLING.fullmatch(device)
    if match is None:
        raise ArgumentError(f'{device!r} names no device; write "cpu", "cpu:1", "cuda" or "cuda:1"')
    name = _backend_name(match[1])
    if index is None:
        return name, int(match[2]) if match[2] else selected_gpu() if name == "cuda" else 0
    if match[2]:
        raise ArgumentError(
            f"the device {device!r} has an index already, and cannot take {index!r}"
        )
    if isinstance(index, bool) or not hasattr(index, "__index__"):
        raise DTypeError(f"the index of a device is an integer, not {index!r}")
    if index < 0:
        raise ArgumentError(f"the index of a device is 0 or more, not {index}")
    return name, operator.index(index)


def live_devices() -> list[Device]:
    """Those of all contexts."""
    with making_devices:
        return list(_devices)


def _restart_pools(counting: int) -> None:
    """Counting starts on empty pools, so that it sees all."""
    for device in live_devices():
        device.pool.trim()
        device.pool.counting = 0
        if counting:
            device.pool = device._new_pool()
            device.pool.counting = counting


watch_flag("use_stat_allocator", _restart_pools)
