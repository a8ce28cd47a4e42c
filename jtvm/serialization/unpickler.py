"""An unpickler that makes only data: containers, numbers, strings, arrays and Vars."""

from __future__ import annotations

import functools
import pickle
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace
from typing import IO, Any, ClassVar

import numpy as np

from jtvm.errors import CheckpointError
from jtvm.ir.dtypes import NUMPY
from jtvm.serialization.tensors import Array, as_loaded
from jtvm.var import NanoString, NanoVector, Var

Names = Mapping[tuple[str, str], Any]


def _refusal(what: str) -> CheckpointError:
    return CheckpointError(
        f"it holds {what}, and loading that could run code. If you trust the file, pass "
        "weights_only=False"
    )


def _var(data: Any, dtype: str | None = None) -> Any:
    return as_loaded(np.asarray(data, dtype and NUMPY[dtype]))


def _dtype(code: str, *_: object) -> np.dtype[Any]:
    if code == "bfloat16":
        return NUMPY[code]
    # An array of objects is one of pointers, which a file must not get to spell.
    if not isinstance(code, str) or np.dtype(code).kind not in "biufcSU":
        raise _refusal(f"an array of dtype {code!r}")
    return np.dtype(code, copy=True)


def _checked(dtype: object) -> np.dtype[Any]:
    """Only `_dtype` makes these."""
    if not isinstance(dtype, np.dtype):
        raise pickle.UnpicklingError(f"{dtype!r} is no dtype")
    return dtype


def _scalar(dtype: object, data: bytes | str) -> Any:
    return np.frombuffer(_latin(data) if isinstance(data, str) else data, _checked(dtype))[0]


def _from_buffer(data: bytes, dtype: object, shape: Any, order: Any, axes: Any = None) -> Array:
    elements = np.frombuffer(bytes(data), _checked(dtype)).copy()
    if axes is None:
        return elements.reshape(shape, order=order)
    return elements.reshape(shape).transpose(axes)


def _latin(text: str, encoding: str = "latin1") -> bytes:
    """How protocols before 3 spell bytes."""
    if encoding != "latin1":
        raise _refusal(f"text for the codec {encoding!r}")
    return text.encode(encoding)


def _windows_path(*parts: str) -> Path:
    return Path(PureWindowsPath(*parts).as_posix())


def _whole_line(file: IO[bytes]) -> bytes:
    """A name that was cut short would otherwise be refused as a stranger's."""
    if not (line := file.readline()).endswith(b"\n"):
        raise EOFError("the pickle ends within a line")
    # Every string of a text pickle would silently end in a carriage return.
    if line.endswith(b"\r\n"):
        raise CheckpointError("it is no pickle, or one whose line ends were changed to Windows'")
    return line


# These stand for what this machine need not have, so they count for a trusted file too.
_STAND_INS: Names = {
    **{(home, "PosixPath"): Path for home in ("pathlib", "pathlib._local")},
    **{(home, "WindowsPath"): _windows_path for home in ("pathlib", "pathlib._local")},
    ("jittor", "jittor_core.Var"): _var,
    ("jittor_core", "Var"): _var,
    ("jittor.jittor_core", "Var"): _var,
    ("jtvm.var.variable", "Var"): _var,
}
_BUILT_IN = (set, frozenset, list, tuple, dict, int, float, complex, bytes, bytearray, slice, range)
_DATA: Names = {
    **{(home, kind.__name__): kind for kind in _BUILT_IN for home in ("builtins", "__builtin__")},
    **{("collections", kind.__name__): kind for kind in (OrderedDict, defaultdict, Counter, deque)},
    **{
        (f"numpy.{core}.{module}", name): maker
        for core in ("core", "_core")
        for module, name, maker in (
            ("multiarray", "_reconstruct", lambda *_: np.empty(0, np.uint8)),
            ("multiarray", "scalar", _scalar),
            ("numeric", "_frombuffer", _from_buffer),
        )
    },
    ("numpy", "ndarray"): "ndarray",
    ("numpy", "dtype"): _dtype,
    ("ml_dtypes", "bfloat16"): "bfloat16",
    ("_codecs", "encode"): _latin,
    ("argparse", "Namespace"): SimpleNamespace,
    ("types", "SimpleNamespace"): SimpleNamespace,
    ("jtvm.var.nano_string", "NanoString"): NanoString,
    ("jtvm.var.nano_vector", "NanoVector"): NanoVector,
}


class Unpickler(pickle._Unpickler):
    """Python's own, since the one in C has no say in what state an object is given."""

    stack: list[Any]

    def __init__(
        self, file: IO[bytes], trusted: bool, names: Names | None = None, encoding: str = "latin1"
    ) -> None:
        super().__init__(file, encoding=encoding)
        self._file_readline = functools.partial(_whole_line, file)
        self._trusted = trusted
        self._names = {**_STAND_INS, **({} if trusted else _DATA), **(names or {})}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in self._names:
            return self._names[module, name]
        # Any text that starts with a "c" gets this far.
        if not all(part.isidentifier() for part in name.split(".")):
            raise pickle.UnpicklingError(f"{name[:40]!r} is not the name of a class")
        if not self._trusted:
            raise _refusal(f"{module}.{name}")
        try:
            return super().find_class(module, name)
        except AttributeError:
            raise CheckpointError(
                f"it holds {module}.{name}, which this program does not define"
            ) from None

    def _set_state(self) -> None:
        if self._trusted:
            pickle._Unpickler.dispatch[pickle.BUILD[0]](self)  # type: ignore[arg-type]
            return
        state, target = self.stack.pop(), self.stack[-1]
        if isinstance(target, np.dtype):
            # Of the file's state only the byte order is taken: the rest describes memory.
            if target.kind != "V":
                own: Any = target.newbyteorder(state[1]).__reduce__()
                target.__setstate__(own[2])  # type: ignore[attr-defined]
        elif isinstance(target, np.ndarray) and target.size == 0:
            target.__setstate__((1, state[1], _checked(state[2]), state[3], state[4]))
        elif isinstance(target, Var):
            target.__setstate__(state)
        elif isinstance(target, SimpleNamespace):
            vars(target).update(state)
        elif not isinstance(target, OrderedDict):  # PyTorch notes its layers' versions on it.
            raise _refusal(f"attributes for a {type(target).__name__}")

    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = {
        **pickle._Unpickler.dispatch,
        pickle.BUILD[0]: _set_state,
    }
