"""`jt.flags`, and the scopes that change flags for one thread."""

from __future__ import annotations

import functools
import operator
import os
import re
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, ParamSpec, TypeVar

from jtvm.errors import ArgumentError, DeviceError

P = ParamSpec("P")
R = TypeVar("R")

# The flags that change a plan or its schedules.
PLANNING_FLAGS = (
    "cuda_allow_tf32",
    "deterministic",
    "enable_tuner",
    "exclude_pass",
    "jit_search_kernel",
    "symbolic_shapes",
    "use_mkl",
    "use_winograd",
)

NO_ASCEND = "jtvm has no Ascend back end, only those for the CPU and for CUDA"

# The bits of `amp_reg` that mean something here.
AMP_PREFER_32, AMP_PREFER_16, AMP_BFLOAT16 = 1, 2, 64
# Two names of one flag, and the `amp_reg` that Jittor gives each of its values.
_AMP_LEVELS = ("amp_level", "auto_mixed_precision_level")
_AMP_REGISTERS = (0, 0, 0, 0, 2, 18, 30)

# The flags that choose a device.
_DEVICE_FLAGS = frozenset({"device_id", "use_acl", "use_cuda"})
_LOOP_KNOB = re.compile(r"(split|order|relay)([0-9]{1,9})")
_watchers: dict[str, list[Callable[[Any], None]]] = {}
_guards: list[Callable[[Mapping[str, int], bool], None]] = []


class AllocatorCounters:
    """What the memory pools counted since `use_stat_allocator` was last set."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.alloc_call = self.alloc_byte = self.free_call = self.free_byte = 0


allocator_counters = AllocatorCounters()


def _default_cache_path() -> str:
    if home := os.environ.get("JTVM_HOME"):
        return str(Path(home).expanduser().absolute())
    user_cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return str(Path(user_cache) / "jtvm")


class Flags(threading.local):
    """The switches of jtvm. An environment variable of the same name gives the start value.

    Setting a flag changes it for every thread. Inside a `flag_scope` that names the flag, and
    always for `no_grad`, the change is the calling thread's alone.
    """

    # Process-wide values are the class's attributes and a thread's own are the instance's, so
    # that reading a flag runs no Python code.
    amp_level: int = 0
    amp_reg: int = 0
    auto_convert_64_to_32: int = 1
    auto_mixed_precision_level: int = 0
    cache_path: str = _default_cache_path()
    compile_options: Mapping[str, int] = MappingProxyType({})
    cuda_allow_tf32: int = 0
    cuda_graphs: int = 1
    deterministic: int = 0
    device_id: int = -1
    enable_tuner: int = 1
    exclude_pass: str = ""
    jit_search_kernel: int = 0
    l1_cache_size: int = 32768
    lazy_execution: int = 1
    log_silent: int = 0
    log_v: int = 0
    log_vprefix: str = ""
    no_grad: int = 0
    symbolic_shapes: int = 1
    sync_run: int = 0
    use_acl: int = 0
    use_cuda: int = 0
    use_mkl: int = 0
    use_stat_allocator: int = 0
    use_winograd: int = 1

    def __setattr__(self, name: str, value: Any) -> None:
        value = _checked(name, value)
        if name in _DEVICE_FLAGS:
            _before_device_change({name: value}, is_request=True)
        for each, setting in _with_implied({name: value}).items():
            if each in self.__dict__ or each == "no_grad":
                self.__dict__[each] = setting
            else:
                setattr(Flags, each, setting)
        if name in _watchers:
            _notify(name)

    @property
    def stat_allocator_total_alloc_call(self) -> int:
        return allocator_counters.alloc_call

    @property
    def stat_allocator_total_alloc_byte(self) -> int:
        return allocator_counters.alloc_byte

    @property
    def stat_allocator_total_free_call(self) -> int:
        return allocator_counters.free_call

    @property
    def stat_allocator_total_free_byte(self) -> int:
        return allocator_counters.free_byte


flags = Flags()
_NAMES = frozenset(Flags.__annotations__)


def watch_flag(name: str, watcher: Callable[[Any], None]) -> None:
    """Call `watcher` with the new value whenever the flag is set."""
    _watchers.setdefault(name, []).append(watcher)


def _notify(name: str) -> None:
    for watcher in _watchers[name]:
        watcher(getattr(flags, name))


def guard_device_flags(guard: Callable[[Mapping[str, int], bool], None]) -> None:
    """Call `guard` before flags that choose a device change, with their new values.

    It is also told whether that is a request, which it may refuse, or the end of a scope.
    """
    _guards.append(guard)


def _before_device_change(values: Mapping[str, Any], is_request: bool) -> None:
    if values.get("use_acl"):
        raise DeviceError(f"use_acl={values['use_acl']}: {NO_ASCEND}")
    for guard in _guards:
        guard(values, is_request)


def _checked(name: str, value: Any) -> Any:
    if name not in _NAMES:
        problem = "is read-only" if hasattr(Flags, name) else "does not exist"
        raise AttributeError(f"the flag {name!r} {problem}; the flags are {sorted(_NAMES)}")
    if name == "compile_options":
        return MappingProxyType(_checked_options(value))
    current = getattr(Flags, name)
    try:
        if isinstance(current, str):
            return str(os.fspath(value))
        number = int(value)
    except (TypeError, ValueError):
        kind = "a string" if isinstance(current, str) else "an integer"
        raise ArgumentError(f"the flag {name} takes {kind}, not {value!r}") from None
    if name == "l1_cache_size" and number < 1:
        raise ArgumentError(f"the flag l1_cache_size is a number of bytes, not {number}")
    return number


def _with_implied(values: dict[str, Any]) -> dict[str, Any]:
    """A level of mixed precision also sets its other name, and `amp_reg`."""
    for name in _AMP_LEVELS:
        if name in values:
            level = values[name]
            if not 0 <= level < len(_AMP_REGISTERS):
                raise ArgumentError(f"the flag {name} takes 0 to 6, not {level}")
            return {"amp_reg": _AMP_REGISTERS[level], **values, **dict.fromkeys(_AMP_LEVELS, level)}
    return values


def _checked_options(given: Any) -> dict[str, int]:
    """What depends on the kernel is checked by its template."""
    try:
        options = {str(knob): operator.index(value) for knob, value in given.items()}
    except (TypeError, AttributeError):
        raise ArgumentError(f"compile_options takes a dict of integers, not {given!r}") from None
    for knob, value in options.items():
        if match := _LOOP_KNOB.fullmatch(knob):
            limits = {"split": (1, 2**31 - 1), "order": (0, int(match[2])), "relay": (0, 1)}
            low, high = limits[match[1]]
            if not low <= value <= high:
                raise ArgumentError(
                    f"compile_options: {knob}={value} is impossible; it takes {low} to {high}"
                )
    return options


class flag_scope:
    """Set flags for this thread, as a `with` block or a decorator. `compile_options` merge."""

    _chooses_device = False

    def __init__(self, **values: Any) -> None:
        self._values = _with_implied({name: _checked(name, x) for name, x in values.items()})
        self._outer: list[dict[str, Any]] = []
        self._chooses_device = not _DEVICE_FLAGS.isdisjoint(values)

    def __enter__(self) -> None:
        if self._chooses_device:
            _before_device_change(self._values, is_request=True)
        own = flags.__dict__
        self._outer.append(own.copy())
        for name, value in self._values.items():
            merges = name == "compile_options"
            own[name] = MappingProxyType({**flags.compile_options, **value}) if merges else value
            if name in _watchers:
                _notify(name)

    def __exit__(self, *exception: object) -> None:
        own, outer = flags.__dict__, self._outer.pop()
        try:
            if self._chooses_device:
                restored = {name: outer.get(name, getattr(Flags, name)) for name in self._values}
                _before_device_change(restored, is_request=False)
        finally:
            for name in self._values:
                if name in outer:
                    own[name] = outer[name]
                else:
                    del own[name]
                if name in _watchers:
                    _notify(name)

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def scoped(*args: P.args, **kwargs: P.kwargs) -> R:
            with flag_scope(**self._values):
                return function(*args, **kwargs)

        return scoped


def _read_environment() -> None:
    given = [name for name in _NAMES - {"compile_options"} if os.environ.get(name)]
    for name, value in _with_implied({n: _checked(n, os.environ[n]) for n in given}).items():
        setattr(Flags, name, value)
    _before_device_change({"use_acl": Flags.use_acl}, is_request=True)


_read_environment()
