"""The classes and functions that a file of plain data may name, and what it may give them."""

from __future__ import annotations

import math
import pickle
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from types import FunctionType, NoneType, SimpleNamespace
from typing import Any

import numpy as np

from jtvm.errors import CheckpointError
from jtvm.ir.dtypes import DTYPES, NUMPY
from jtvm.serialization.allowance import LimitError
from jtvm.serialization.tensors import Array, as_loaded
from jtvm.var import NanoString, NanoVector, Var

Names = Mapping[tuple[str, str], Any]

_PLAIN = (int, float, str, np.generic, NoneType)
_MOST_AXES = 64
# Making a range divides, which takes the square of the digits.
_MOST_RANGE_BITS = 4096
# NumPy and others take the address in such an attribute at its word.
_ADDRESS_ATTRIBUTES = ("__array", "__cuda_array")


def refusal(what: str) -> CheckpointError:
    return CheckpointError(
        f"it holds {what}, and loading that could run code. If you trust the file, pass "
        "weights_only=False"
    )


def expect(value: Any, kinds: Any, role: str) -> Any:
    if not isinstance(value, kinds):
        raise pickle.UnpicklingError(f"a {type(value).__name__} stands for {role}")
    return value


def sizes(values: object) -> tuple[int, ...]:
    found = expect(values, tuple | list, "sizes")
    if len(found) > _MOST_AXES or not all(isinstance(n, int) and 0 <= n < 2**63 for n in found):
        raise pickle.UnpicklingError("a shape, a stride or an offset is impossible")
    return tuple(found)


def _var(data: object, dtype: str | None = None) -> Any:
    array = np.asarray(expect(data, np.ndarray | np.generic, "a Var's data"))
    if dtype is not None and (dtype not in DTYPES or NUMPY[dtype].itemsize != array.itemsize):
        raise pickle.UnpicklingError("a Var's dtype is not that of its data")
    return as_loaded(np.asarray(array, dtype and NUMPY[dtype]))


def _dtype(code: object, *_: object) -> np.dtype[Any]:
    name = expect(code, str, "the name of a dtype")
    if name == "bfloat16":
        return NUMPY[name]
    # An array of objects is one of pointers, which a file must not get to spell.
    if len(name) > 20 or np.dtype(name).kind not in "biufcSU":
        raise refusal(f"an array of dtype {name[:40]!r}")
    dtype: np.dtype[Any] = np.dtype(name, copy=True)
    return dtype


def _elements(data: object, dtype: object) -> Array:
    """Only `_dtype` makes dtypes."""
    data = _latin(data) if isinstance(data, str) else data
    elements: Array = np.frombuffer(
        expect(data, bytes | bytearray, "an array's data"), expect(dtype, np.dtype, "a dtype")
    )
    return elements


def _scalar(dtype: object, data: object) -> Any:
    return _elements(data, dtype)[0]


def _from_buffer(data: object, dtype: object, shape: Any, order: Any, axes: Any = None) -> Array:
    elements = _elements(data, dtype).copy()
    if axes is None:
        return elements.reshape(sizes(shape), order=order)
    return elements.reshape(sizes(shape)).transpose(sizes(axes))


def _latin(text: str, encoding: str = "latin1") -> bytes:
    """How protocols before 3 spell bytes."""
    if expect(encoding, str, "a codec") != "latin1":
        raise refusal(f"text for the codec {encoding[:40]!r}")
    return str.encode(text, encoding)


def _windows_path(*parts: str) -> Path:
    return Path(PureWindowsPath(*parts).as_posix())


PATHS = (Path, _windows_path)
# These stand for what this machine need not have, so they count for a trusted file too.
STAND_INS: Names = {
    **{(home, "PosixPath"): Path for home in ("pathlib", "pathlib._local")},
    **{(home, "WindowsPath"): _windows_path for home in ("pathlib", "pathlib._local")},
    ("jittor", "jittor_core.Var"): _var,
    ("jittor_core", "Var"): _var,
    ("jittor.jittor_core", "Var"): _var,
    ("jtvm.var.variable", "Var"): _var,
}
_BUILT_IN = (set, frozenset, list, tuple, dict, int, float, complex, bytes, bytearray, slice, range)
DATA: Names = {
    **{(home, kind.__name__): kind for kind in _BUILT_IN for home in ("builtins", "__builtin__")},
    # Protocol 2, which PyTorch writes, has Python 2's names.
    ("__builtin__", "long"): int,
    ("__builtin__", "xrange"): range,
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


def make(maker: Any, arguments: Sequence[Any]) -> Any:
    """Our functions check their own arguments. A class gets only what saving it would give."""
    expect(maker, type | FunctionType, "a class")
    if maker is slice:
        for bound in arguments:
            if not isinstance(bound, _PLAIN):
                raise LimitError(
                    f"a slice in it has a {type(bound).__name__} for a bound, and not a number, "
                    "a string or None"
                )
    if isinstance(maker, type) and arguments and not _takes(maker, *arguments):
        raise pickle.UnpicklingError(f"no {maker.__name__} is saved with such parts")
    return maker(*arguments)


def keys_among(maker: Any, arguments: Sequence[Any]) -> Collection[Any]:
    """What `make` would put in a set, or in a dict as keys."""
    if not (isinstance(maker, type) and issubclass(maker, dict | set | frozenset)):
        return ()
    if maker is defaultdict or not arguments or not _takes(maker, *arguments):
        return ()
    items: Collection[Any] = arguments[0]
    are_pairs = issubclass(maker, dict) and maker is not Counter and isinstance(items, list)
    return [key for pair in items for key in pair[:1]] if are_pairs else items


def _takes(kind: type, first: Any, *rest: Any) -> bool:
    """`bytes(10**12)` and `list(range(10**12))` are a few bytes each."""
    if kind in (bytes, bytearray):
        return rest == ("latin-1",) if isinstance(first, str) else isinstance(first, bytes | list)
    if kind is defaultdict:
        return not rest
    if issubclass(kind, dict):
        pairs = isinstance(first, list) and all(isinstance(pair, list | tuple) for pair in first)
        return pairs or isinstance(first, dict)
    if issubclass(kind, list | tuple | set | frozenset | deque):
        return isinstance(first, list | tuple)
    parts = first, *rest
    if kind is range:
        return all(isinstance(n, int) and n.bit_length() <= _MOST_RANGE_BITS for n in parts)
    return kind is not SimpleNamespace and all(isinstance(part, _PLAIN) for part in parts)


def set_state(target: Any, state: Any) -> None:
    if isinstance(target, np.dtype):
        # Of the file's state only the byte order is taken: the rest describes memory.
        if target.kind != "V":
            own: Any = target.newbyteorder(expect(state[1], str, "a byte order")).__reduce__()
            target.__setstate__(own[2])  # type: ignore[attr-defined]
    elif isinstance(target, np.ndarray) and target.size == 0:
        _, shape, dtype, is_fortran, data = expect(state, tuple, "an array's state")
        dtype, data = (
            expect(dtype, np.dtype, "a dtype"),
            expect(data, bytes | str, "an array's data"),
        )
        if math.prod(sizes(shape)) * dtype.itemsize != len(data):
            raise pickle.UnpicklingError("an array's shape is not that of its data")
        target.__setstate__((1, sizes(shape), dtype, is_fortran, data))
    elif isinstance(target, Var):
        name, requires_grad, stop_fuse, is_scalar = expect(state, tuple, "a Var's marks")
        marks = bool(requires_grad), bool(stop_fuse), bool(is_scalar)
        target.__setstate__((expect(name, str, "a Var's name"), *marks))
    elif isinstance(target, SimpleNamespace):
        for name in expect(state, dict, "attributes"):
            if expect(name, str, "an attribute's name").startswith(_ADDRESS_ATTRIBUTES):
                raise CheckpointError(f"it holds a namespace that poses as an array: {name[:40]!r}")
        vars(target).update(state)
    elif not isinstance(target, OrderedDict):  # PyTorch notes its layers' versions on it.
        raise refusal(f"attributes for a {type(target).__name__}")
