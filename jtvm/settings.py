"""`jt.flags`, and the scopes that change flags for one thread."""

from __future__ import annotations

import contextlib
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
    "gopt_disable",
    "jit_search_kernel",
    "lazy_execution",
    "no_fuse",
    "symbolic_shapes",
    "use_mkl",
    "use_winograd",
)

_NO_BACK_END = "jtvm has no {} back end, only those for the CPU and for CUDA"
NO_ASCEND = _NO_BACK_END.format("Ascend")
_OTHER_HARDWARE = {"use_acl": "Ascend", "use_corex": "Corex", "use_rocm": "ROCm"}

# The bits of `amp_reg` that mean something here.
AMP_PREFER_32, AMP_PREFER_16, AMP_BFLOAT16 = 1, 2, 64
# The `amp_reg` that Jittor gives each level.
_AMP_REGISTERS = (0, 0, 0, 0, 2, 18, 30)

# Each pair is two names of one flag.
_SYNONYMS = (
    ("amp_level", "auto_mixed_precision_level"),
    ("cuda_allow_tf32", "use_tensorcore"),
    ("use_cuda", "use_device"),
)
_WITH_SYNONYMS = frozenset(name for pair in _SYNONYMS for name in pair)
_COUNTS = frozenset(
    {"jit_search_rerun", "jit_search_warmup", "profiler_rerun", "profiler_warmup", "trace_depth"}
)
_PATHS = frozenset({"cache_path", "log_file"})
# The flags that choose a device.
_DEVICE_FLAGS = frozenset({"device_id", "use_cuda", "use_device", *_OTHER_HARDWARE})
# Further environment variables that give a flag its start value.
_VARIABLES = {"check_kernels": "JTVM_CHECK", "check_nan": "JTVM_CHECK_NAN"}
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


def with_home(path: str | os.PathLike[str], setting: str) -> Path:
    """The path with a home folder for its leading `~` or `~user`."""
    try:
        return Path(path).expanduser()
    except (RuntimeError, ValueError):
        home = Path(path).parts[0]
        raise ArgumentError(
            f"{setting} is {os.fspath(path)!r}, but this system knows no home folder for {home!r}; "
            "give the full path, or put ./ before a name that starts with ~"
        ) from None


def _default_cache_path() -> str:
    if home := os.environ.get("JTVM_HOME"):
        return str(with_home(home, "JTVM_HOME").absolute())
    if user_cache := os.environ.get("XDG_CACHE_HOME"):
        return str(with_home(user_cache, "XDG_CACHE_HOME") / "jtvm")
    try:
        return str(Path.home() / ".cache" / "jtvm")
    except RuntimeError:  # A user without an account has no home. Containers give such a one "/".
        return "/.cache/jtvm"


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
    cache_size_limit: int = 1 << 30
    check_graph: int = 0
    check_kernels: int = 0
    check_nan: int = 0
    compile_options: Mapping[str, int] = MappingProxyType({})
    cpu_mem_limit: int = -1
    cuda_allow_tf32: int = 0
    cuda_graphs: int = 1
    deterministic: int = 0
    device_id: int = -1
    device_mem_limit: int = -1
    enable_tuner: int = 1
    exclude_pass: str = ""
    gopt_disable: int = 0
    jit_search_kernel: int = 0
    jit_search_rerun: int = 0
    jit_search_warmup: int = 0
    l1_cache_size: int = 32768
    lazy_execution: int = 1
    log_file: str = ""
    log_silent: int = 0
    log_sync: int = 1
    log_v: int = 0
    log_vprefix: str = ""
    no_fuse: int = 0
    mpi_bucket_bytes: int = 8 << 20
    mpi_timeout: int = 600
    no_grad: int = 0
    profile_memory_enable: int = 0
    profiler_enable: int = 0
    profiler_hide_relay: int = 0
    profiler_record_peek: int = 0
    profiler_record_shape: int = 0
    profiler_rerun: int = 0
    profiler_warmup: int = 0
    reuse_array: int = 0
    symbolic_shapes: int = 1
    sync_run: int = 0
    th_mode: int = 0
    trace_depth: int = 10
    trace_py_var: int = 0
    trace_var_data: int = 0
    use_acl: int = 0
    use_corex: int = 0
    use_cuda: int = 0
    use_device: int = 0
    use_mkl: int = 0
    use_parallel_op_compiler: int = 16
    use_rocm: int = 0
    use_sfrl_allocator: int = 1
    use_stat_allocator: int = 0
    use_tensorcore: int = 0
    use_winograd: int = 1

    def __setattr__(self, name: str, value: Any) -> None:
        values = _with_implied({name: _checked(name, value)})
        if name in _DEVICE_FLAGS:
            _before_device_change(values, is_request=True)
        for each, setting in values.items():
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


def while_flag_is_set(
    name: str, scope: Callable[[], contextlib.AbstractContextManager[object]]
) -> None:
    """Enter `scope()` when any thread turns the flag on, and leave it when one turns it off."""
    entered: list[contextlib.AbstractContextManager[object]] = []
    switching = threading.RLock()

    def switch(value: int) -> None:
        with switching:
            if value and not entered:
                (new := scope()).__enter__()
                entered.append(new)
            elif entered and not value:
                entered.pop().__exit__(None, None, None)

    def forget_other_threads() -> None:
        nonlocal switching
        switching = threading.RLock()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=forget_other_threads)
    watch_flag(name, switch)
    switch(getattr(flags, name))


def _notify(name: str) -> None:
    for watcher in _watchers[name]:
        watcher(getattr(flags, name))


def guard_device_flags(guard: Callable[[Mapping[str, int], bool], None]) -> None:
    """Call `guard` before flags that choose a device change, with their new values.

    It is also told whether that is a request, which it may refuse, or the end of a scope.
    """
    _guards.append(guard)


def _before_device_change(values: Mapping[str, Any], is_request: bool) -> None:
    for name, hardware in _OTHER_HARDWARE.items():
        if values.get(name):
            raise DeviceError(f"{name}={values[name]}: {_NO_BACK_END.format(hardware)}")
    for guard in _guards:
        guard(values, is_request)


def _checked(name: str, value: Any) -> Any:
    if name not in _NAMES:
        problem = "is read-only" if hasattr(Flags, name) else "does not exist"
        raise AttributeError(f"the flag {name!r} {problem}; the flags are {sorted(_NAMES)}")
    if name == "compile_options":
        return MappingProxyType(_checked_options(value))
    if name in _PATHS and isinstance(value, str | Path) and str(value).startswith("~"):
        return str(with_home(value, f"the flag {name}"))
    current = getattr(Flags, name)
    try:
        if isinstance(current, str):
            return str(os.fspath(value))
        number = int(value)
    except (TypeError, ValueError, OverflowError):
        kind = "a string" if isinstance(current, str) else "an integer"
        raise ArgumentError(f"the flag {name} takes {kind}, not {value!r}") from None
    if abs(number) >= 2**63:
        raise ArgumentError(f"the flag {name} takes an integer of 64 bits at most")
    if name == "l1_cache_size" and number < 1:
        raise ArgumentError(f"the flag l1_cache_size is a number of bytes, not {number}")
    if number < 0 and name in _COUNTS:
        raise ArgumentError(f"the flag {name} is a whole number from 0 up, not {number}")
    if number and name == "th_mode":
        raise ArgumentError(
            f"th_mode={number} changes which Vars get gradients, and jtvm has no such mode; "
            "use stop_grad() or requires_grad"
        )
    return number


def _with_implied(values: dict[str, Any]) -> dict[str, Any]:
    """A flag also sets its other name, and a level of mixed precision sets `amp_reg`."""
    if _WITH_SYNONYMS.isdisjoint(values):
        return values
    for first, second in _SYNONYMS:
        if first in values or second in values:
            value = values[first if first in values else second]
            values = {**values, first: value, second: value}
    if "amp_level" not in values:
        return values
    level = values["amp_level"]
    if not 0 <= level < len(_AMP_REGISTERS):
        raise ArgumentError(
            f"the flag amp_level, or auto_mixed_precision_level, takes 0 to 6, not {level}"
        )
    return {"amp_reg": _AMP_REGISTERS[level], **values}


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
        # A watcher may read the scope's other flags.
        for name in self._values:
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
    variables = [*_VARIABLES.items(), *((name, name) for name in _NAMES - {"compile_options"})]
    given = {}
    for name, variable in variables:
        try:
            if text := os.environ.get(variable):
                given[name] = _checked(name, text)
        except ArgumentError as error:
            raise ArgumentError(f"the environment variable {variable}: {error}") from None
    for name, value in _with_implied(given).items():
        setattr(Flags, name, value)
    _before_device_change({n: getattr(Flags, n) for n in _OTHER_HARDWARE}, is_request=True)


_read_environment()
