"""Finds NVIDIA's shared libraries, and binds their functions from a table of signatures."""

from __future__ import annotations

import contextlib
import ctypes
import importlib.util
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jtvm.errors import DeviceError

INSTALL_EXTRA = 'install it with `pip install "jtvm[cuda]"`, or `".[cuda]"` in a checkout'
DRIVER = "driver"
_DRIVER_FILE = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"

# The types of each function's parameters. Without them, ctypes cuts an address to 32 bits.
Signatures = Mapping[str, Sequence[Any]]


class MissingError(DeviceError):
    """A driver, a GPU or a library is not there. The message says how to get it."""


def _loaded_from_own_wheel(name: str) -> str | None:
    """Only a recent cuda-pathfinder knows cuDNN, and PyTorch is content with an older one."""
    package = importlib.util.find_spec("nvidia")
    for root in (package and package.submodule_search_locations) or ():
        for path in sorted(Path(root, name, "lib").glob(f"lib{name}.so.*")):
            with contextlib.suppress(OSError):
                ctypes.CDLL(str(path))
                return str(path)
    return None


def path_of(name: str) -> str:
    """Loads a library of the `cuda` extra, such as "cublas", and gives its file."""
    try:
        from cuda import pathfinder
    except ImportError:
        raise MissingError(f"{name} needs the package cuda-pathfinder; {INSTALL_EXTRA}") from None
    try:
        return str(pathfinder.load_nvidia_dynamic_lib(name).abs_path)
    except (pathfinder.DynamicLibNotFoundError, OSError, RuntimeError) as error:
        if path := _loaded_from_own_wheel(name):
            return path
        raise MissingError(f"the library {name} cannot be loaded; {INSTALL_EXTRA}") from error


def shared_object(name: str) -> Any:
    if name != DRIVER:
        return ctypes.CDLL(path_of(name))
    try:
        return ctypes.CDLL(_DRIVER_FILE)
    except OSError as error:
        raise MissingError(
            f"no NVIDIA driver is installed ({_DRIVER_FILE} cannot be loaded); install one of "
            "version 580 or newer from nvidia.com/drivers, or start the container with `--gpus all`"
        ) from error


class Library:
    """Has each function of `checked` as an attribute, which raises unless its status is zero.

    `unchecked` has the functions that return something else, each with that type first.
    `error_for` is given the function's name and the status.
    """

    def __init__(
        self,
        name: str,
        checked: Signatures,
        unchecked: Signatures,
        error_for: Callable[[Library, str, int], Exception],
    ) -> None:
        self.name = name
        self._handle = shared_object(name)

        def check(status: int, function: Any, _: object) -> int:
            if status:
                raise error_for(self, function.__name__, status)
            return status

        for symbol, parameters in checked.items():
            self._bind(symbol, ctypes.c_int, parameters).errcheck = check
        for symbol, (result, *parameters) in unchecked.items():
            self._bind(symbol, result, parameters)

    def _bind(self, symbol: str, result: Any, parameters: Sequence[Any]) -> Any:
        try:
            address = ctypes.cast(getattr(self._handle, symbol), ctypes.c_void_p).value
        except AttributeError:
            raise MissingError(
                f"NVIDIA's {self.name} is too old: it has no {symbol}. jtvm needs that of CUDA 13"
            ) from None
        function: Any = ctypes.CFUNCTYPE(result, *parameters)(address or 0)
        function.__name__ = symbol
        setattr(self, symbol, function)
        return function

    if TYPE_CHECKING:

        def __getattr__(self, symbol: str) -> Callable[..., Any]: ...


def result_of(function: Callable[..., Any], kind: Any, *arguments: Any) -> int:
    """What a function writes through its first parameter, which points to a `kind`."""
    result = kind()
    function(ctypes.byref(result), *arguments)
    return int(result.value or 0)
