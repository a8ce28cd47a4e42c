"""Nested state as JSON beside named tensors, and back. Files outlive releases: only add to it."""

from __future__ import annotations

import argparse
import math
from collections import OrderedDict, deque
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath
from types import SimpleNamespace
from typing import Any

import numpy as np

from jtvm.errors import ArgumentError, CheckpointError, DTypeError
from jtvm.serialization.allowance import Allowance
from jtvm.serialization.makers import expect, make, set_state
from jtvm.serialization.tensors import Array, as_loaded, bytes_of
from jtvm.var import NanoString, NanoVector, Var
from jtvm.var.promotion import find_dtype

Entry = dict[str, Any]

# Not every JSON parser reads larger integers exactly.
_EXACT_INTEGERS = 2**53
_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}
# Complex numbers, text, bytes, dates and durations, which safetensors holds only as bytes.
_OPAQUE_KINDS = "cUSMm"


class Encoder:
    """Gives the JSON of a state, and gathers its Vars and arrays in `tensors`, each once."""

    def __init__(self) -> None:
        self.tensors: dict[str, Var | Array] = {}
        # The object is kept, so that no other gets its id.
        self._seen: dict[int, tuple[object, Entry]] = {}
        self._ancestors: set[int] = set()

    def encode(self, value: Any, path: str = "") -> Any:
        if isinstance(value, Var | np.ndarray | np.generic | bytes):
            if id(value) not in self._seen:
                self._seen[id(value)] = value, self._tensor(value, path)
            return self._seen[id(value)][1]
        if value is None or isinstance(value, int | float | complex | str | PurePath):
            return _plain(value)
        if id(value) in self._ancestors:
            raise ArgumentError(f"save: {_place(path)} contains itself")
        self._ancestors.add(id(value))
        entry = self._container(value, path)
        self._ancestors.remove(id(value))
        return entry

    def _container(self, value: Any, path: str) -> Any:
        prefix = f"{path}." if path else ""
        if isinstance(value, NanoVector):
            return {"type": "shape", "items": list(value)}
        if callable(getattr(type(value), "state_dict", None)):
            return self.encode(value.state_dict(), path)
        if isinstance(value, Mapping):
            pairs = [
                [self.encode(key, f"{prefix}key"), self.encode(item, f"{prefix}{key}")]
                for key, item in value.items()
            ]
            kind = "ordered_dict" if isinstance(value, OrderedDict) else "dict"
            return {"type": kind, "items": pairs}
        if isinstance(value, deque):
            return {"type": "deque", "items": [self.encode(list(value), path), value.maxlen]}
        if isinstance(value, range):
            return {"type": "range", "items": self.encode([value.start, value.stop, value.step])}
        if isinstance(value, argparse.Namespace | SimpleNamespace):
            return {**self.encode(vars(value), path), "type": "namespace"}
        for kind, collection in {"list": list, **_COLLECTIONS}.items():
            if isinstance(value, collection):
                items = [self.encode(item, f"{prefix}{n}") for n, item in enumerate(value)]
                return items if kind == "list" else {"type": kind, "items": items}
        raise DTypeError(
            f"save: {_place(path)} is a {type(value).__name__}. A file holds Vars, arrays, "
            "numbers, strings, their containers, and the state_dict() of an object that has one"
        )

    def _tensor(self, value: Var | Array | np.generic | bytes, path: str) -> Entry:
        if isinstance(value, Var):
            name, requires_grad, _, is_scalar = value._marks()
            marks = {"name": name, "requires_grad": requires_grad, "scalar": is_scalar}
            return {"type": "var", "tensor": self._add(value, path), **marks}
        if isinstance(value, bytes):
            return {"type": "bytes", "tensor": self._add(np.frombuffer(value, np.uint8), path)}
        if isinstance(value, np.ma.MaskedArray):
            raise DTypeError(f"save: {_place(path)} is a masked array; save its data and its mask")
        array = np.asarray(value)
        array = array.astype(array.dtype.newbyteorder("<"), copy=False)
        kind = "array" if isinstance(value, np.ndarray) else "array_scalar"
        if find_dtype(array.dtype):
            return {"type": kind, "tensor": self._add(array, path)}
        if array.dtype.kind not in _OPAQUE_KINDS:
            raise DTypeError(
                f"save: {_place(path)} is an array of dtype {array.dtype}; save its tolist()"
            )
        form = {"dtype": array.dtype.str, "shape": array.shape}
        return {"type": kind, "tensor": self._add(bytes_of(array), path), **form}

    def _add(self, tensor: Var | Array, path: str) -> str:
        """It is named by its path, so that other libraries can read a saved model."""
        name = path.encode(errors="replace").decode() or "value"
        while name in self.tensors or name == "__metadata__":
            name += f"#{len(self.tensors)}"
        self.tensors[name] = tensor
        return name


def _place(path: str) -> str:
    return repr(path) if path else "the state"


def _plain(value: float | complex | str | PurePath | None) -> Any:
    if isinstance(value, NanoString):
        return {"type": "dtype", "value": str(value)}
    if isinstance(value, PurePath):
        return {"type": "path", "value": value.as_posix()}
    if isinstance(value, int) and abs(value) > _EXACT_INTEGERS:
        return {"type": "int", "value": hex(value)}
    if isinstance(value, float) and not math.isfinite(value):
        return {"type": "float", "value": str(value)}
    if isinstance(value, complex):
        return {"type": "complex", "items": [_plain(value.real), _plain(value.imag)]}
    return value


class Decoder:
    """Gives the state that JSON stands for. `read` gives a tensor by its name."""

    def __init__(self, read: Callable[[str], Array], allowance: Allowance) -> None:
        self._read = read
        self._allowance = allowance
        self._made: dict[str, Any] = {}

    def decode(self, entry: Any) -> Any:
        if isinstance(entry, list):
            return [self.decode(item) for item in entry]
        if not isinstance(entry, dict):
            return entry
        if "tensor" in entry:
            if (name := entry["tensor"]) not in self._made:
                self._made[name] = _from_tensor(entry, self._read(name))
            return self._made[name]
        if entry["type"] not in _MAKERS:
            raise _unknown(entry)
        if "items" not in entry:
            return _MAKERS[entry["type"]](expect(entry["value"], str, "a value"))
        items = expect(entry["items"], list, "items")
        if entry["type"] in _MAPPINGS:
            parts = [(self.decode(k), self.decode(v)) for k, v in items]
            self._allowance.take_for_keys([key for key, _ in parts])
        else:
            parts = [self.decode(item) for item in items]
            if entry["type"] in ("set", "frozenset"):
                self._allowance.take_for_keys(parts)
        return _MAKERS[entry["type"]](parts)


def _namespace(pairs: list[tuple[Any, Any]]) -> SimpleNamespace:
    namespace = SimpleNamespace()
    set_state(namespace, dict(pairs))
    return namespace


_MAPPINGS: dict[str, Callable[[Any], Any]] = {
    "dict": dict,
    "ordered_dict": OrderedDict,
    "namespace": _namespace,
}
_MAKERS: dict[str, Callable[[Any], Any]] = {
    **_COLLECTIONS,
    **_MAPPINGS,
    "deque": lambda parts: make(deque, parts),
    "range": lambda parts: make(range, parts),
    "shape": NanoVector,
    "dtype": NanoString,
    "path": Path,
    "int": lambda digits: int(digits, 16),
    "float": float,
    "complex": lambda parts: make(complex, parts),
}


def _from_tensor(entry: Entry, array: Array) -> Any:
    if "dtype" in entry:
        array = np.frombuffer(array, expect(entry["dtype"], str, "a dtype")).reshape(entry["shape"])
    match entry["type"]:
        case "var":
            var = as_loaded(array)
            set_state(var, (entry["name"], entry["requires_grad"], False, entry["scalar"]))
            return var
        case "array":
            return array if array.flags.writeable else array.copy()
        case "array_scalar":
            return array[()]
        case "bytes":
            return array.tobytes()
    raise _unknown(entry)


def _unknown(entry: Entry) -> CheckpointError:
    return CheckpointError(
        f"it holds a {entry['type']!r:.40}, which this release lacks; upgrade jtvm"
    )
