"""`save` and `load`. Each format's module is imported when a file needs it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from jtvm import ops
from jtvm.errors import ArgumentError, CheckpointError, DeviceError, DTypeError, JitError
from jtvm.runtime.default_device import using_device
from jtvm.runtime.devices import DeviceLike

FilePath = str | os.PathLike[str]

__all__ = ["FilePath", "load", "save"]


def save(params_dict: Any, path: FilePath) -> None:
    """Write Vars, arrays and plain values, nested in any way, as one safetensors file.

    A model, an optimizer or any other object with a `state_dict()` is saved as that. Whatever
    happens, `path` holds either its old content or all of the new.
    """
    from jtvm.serialization import native

    native.write(params_dict, _local_path("save", path))


def load(path: FilePath, map_location: DeviceLike = None, *, weights_only: bool = True) -> Any:
    """Read a file of jtvm, Jittor or PyTorch, or plain safetensors, gzipped or not, by its content.

    Vars go to `map_location`, or to the default device. Only with `weights_only=False` may a
    pickle make objects of any class, and so run any code, or take any amount of memory.
    """
    from jtvm.serialization.allowance import Allowance, LimitError
    from jtvm.serialization.kinds import read

    source = _local_path("load", path)
    if map_location is not None:
        with using_device(map_location):
            return load(source, weights_only=weights_only)
    with source.open("rb") as file, ops.enable_grad():
        try:
            size = os.fstat(file.fileno()).st_size
            return read(file, source, Allowance(size, trusted=weights_only is False))
        except LimitError as error:
            raise CheckpointError(
                f"cannot load {source}: {error}. If you trust the file, pass weights_only=False"
            ) from None
        except CheckpointError as error:
            raise CheckpointError(f"cannot load {source}: {error}") from error.__cause__
        except RecursionError:
            raise CheckpointError(f"cannot load {source}: it nests too deeply") from None
        except (DeviceError, JitError, ImportError, MemoryError):
            raise
        except Exception as error:
            # A parser that is fed a broken file may raise anything.
            raise CheckpointError(
                f"cannot load {source}: it is truncated or damaged "
                f"({type(error).__name__}: {error!s:.300})"
            ) from error


def _local_path(call: str, path: FilePath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise DTypeError(f"{call}: the path is a string or a Path, not a {type(path).__name__}")
    if isinstance(path, str) and path.startswith(("http://", "https://", "jittorhub://")):
        raise ArgumentError(f"{call} takes a file on this machine, and {path} is an address")
    return Path(path)
