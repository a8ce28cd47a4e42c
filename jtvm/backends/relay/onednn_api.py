"""Finds oneDNN 3, and calls its C functions."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator
from ctypes import c_char_p, c_int, c_size_t, c_uint, c_void_p
from typing import Any

from jtvm.errors import DeviceError

PATH_VARIABLE = "JTVM_ONEDNN"
_WHEEL = "onednn-cpu-gomp"
_FILE = "libdnnl.so.3"
_SEQUENTIAL, _OPENMP = 1, 2
_CPU_ENGINE = _IN_ORDER = _USERS_SCRATCHPAD = _SOFT_PAUSE = 1
_STRICT_MATH = 0
# By default OpenMP's idle threads spin for milliseconds, on the cores that the next kernel needs.
_SPINNING = {"GOMP_SPINCOUNT": "2000"}


class _Version(ctypes.Structure):
    _fields_ = (
        ("major", c_int),
        ("minor", c_int),
        ("patch", c_int),
        ("hash", c_char_p),
        ("cpu_runtime", c_uint),
    )


class Api:
    """The loaded library. Handles are `c_void_p`, since ctypes passes a bare number as an `int`."""

    def __init__(self, path: str) -> None:
        with _brief_spinning():
            self.c = c = ctypes.CDLL(path)
        c.dnnl_version.restype = ctypes.POINTER(_Version)
        version = c.dnnl_version().contents
        if version.major != 3:
            raise DeviceError(f"{path} is version {version.major}.{version.minor}, not 3")
        if version.cpu_runtime not in (_SEQUENTIAL, _OPENMP):
            raise DeviceError(f"{path} was not built for OpenMP")
        self.has_threads = version.cpu_runtime == _OPENMP
        c.dnnl_memory_desc_get_size.restype = c_size_t
        c.dnnl_primitive_desc_query_md.restype = c_void_p
        c.dnnl_status2str.restype = c_char_p
        self.engine = self.create("dnnl_engine_create", _CPU_ENGINE, c_size_t(0))
        self.stream = self.create("dnnl_stream_create", self.engine, _IN_ORDER)
        self.attributes = self.create("dnnl_primitive_attr_create")
        # The library's own scratchpad belongs to the thread that made the primitive.
        self.call("dnnl_primitive_attr_set_scratchpad_mode", self.attributes, _USERS_SCRATCHPAD)
        self.call("dnnl_primitive_attr_set_fpmath_mode", self.attributes, _STRICT_MATH)
        if self.has_threads and hasattr(c, "omp_pause_resource_all"):
            # A child would wait for ever for its parent's threads. Both start new ones instead.
            os.register_at_fork(before=lambda: c.omp_pause_resource_all(_SOFT_PAUSE))

    def call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self.c, name)(*arguments):
            raise DeviceError(f"oneDNN: {name} failed: {self.c.dnnl_status2str(status).decode()}")

    def create(self, name: str, *arguments: Any) -> c_void_p:
        handle = c_void_p()
        self.call(name, ctypes.byref(handle), *arguments)
        return handle

    def address_of(self, name: str) -> int:
        return ctypes.cast(getattr(self.c, name), c_void_p).value or 0

    @contextlib.contextmanager
    def threads(self, count: int) -> Iterator[None]:
        """PyTorch shares OpenMP's setting, so it is put back."""
        if not self.has_threads:
            yield
            return
        before = self.c.omp_get_max_threads()
        self.c.omp_set_num_threads(count)
        try:
            yield
        finally:
            self.c.omp_set_num_threads(before)


@contextlib.contextmanager
def _brief_spinning() -> Iterator[None]:
    """OpenMP reads its settings as it is loaded. The user's own stay; no child inherits ours."""
    is_chosen = any(name in os.environ for name in ("OMP_WAIT_POLICY", *_SPINNING))
    added = {} if is_chosen else _SPINNING
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]


def _path() -> str:
    """The wheel's library lies outside the loader's search path. A bare name is the system's."""
    from importlib import metadata

    with contextlib.suppress(metadata.PackageNotFoundError):
        for file in metadata.files(_WHEEL) or ():
            if file.name == _FILE:
                return str(file.locate())
    return _FILE


@functools.cache
def load() -> Api | str:
    """The library, or why it cannot be used."""
    chosen = os.environ.get(PATH_VARIABLE)
    try:
        return Api(chosen or _path())
    except (OSError, AttributeError, DeviceError) as error:
        remedy = f"correct {PATH_VARIABLE}" if chosen else "pip install 'jtvm[onednn]'"
        return f"oneDNN cannot be loaded ({error}); {remedy}"
