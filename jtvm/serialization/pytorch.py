"""The files of `torch.save`, read without PyTorch: a pickle whose tensors view raw storages."""

from __future__ import annotations

import functools
import io
import zipfile
from collections.abc import Callable, Sequence
from typing import IO, Any, BinaryIO

import numpy as np

from jtvm.errors import CheckpointError
from jtvm.ir.dtypes import DTYPES, NUMPY
from jtvm.serialization.tensors import as_loaded
from jtvm.serialization.unpickler import Names, Unpickler
from jtvm.var import NanoString, NanoVector

LEGACY_MARK = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")

_STORAGE_DTYPES = {
    "DoubleStorage": "float64",
    "FloatStorage": "float32",
    "HalfStorage": "float16",
    "BFloat16Storage": "bfloat16",
    "LongStorage": "int64",
    "IntStorage": "int32",
    "ShortStorage": "int16",
    "CharStorage": "int8",
    "ByteStorage": "uint8",
    "BoolStorage": "bool",
    "ComplexFloatStorage": "complex64",
    "ComplexDoubleStorage": "complex128",
    "UntypedStorage": "uint8",
}


def _numpy_dtype(name: str) -> np.dtype[Any]:
    if name not in DTYPES | {"complex64", "complex128"}:
        raise CheckpointError(f"it holds a tensor of dtype {name}, which jtvm lacks")
    return NUMPY[str(name)] if name in DTYPES else np.dtype(name)


class _Storage:
    def __init__(self, read: Callable[[], bytes], dtype: str, byte_order: Any, start: int) -> None:
        self.read, self.dtype, self.byte_order, self.start = read, dtype, byte_order, start


def _tensor(
    storage: _Storage,
    offset: int,
    shape: Sequence[int],
    strides: Sequence[int],
    requires_grad: bool = False,
    hooks: object = None,
    pending: dict[str, bool] | None = None,
    dtype: str | None = None,
) -> Any:
    element = _numpy_dtype(dtype or storage.dtype)
    if 0 in shape:
        return as_loaded(np.empty(shape, element))
    data, size = storage.read(), element.itemsize
    offset += storage.start
    last = offset + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
    if min(offset, *shape, *strides, 0) < 0 or (last + 1) * size > len(data):
        raise CheckpointError("it is truncated or damaged: a tensor lies outside its storage")
    array = np.ndarray(shape, element, data, offset * size, [stride * size for stride in strides])
    if storage.byte_order != "little":
        array = array.byteswap()
    # PyTorch saves a view's lazy negation and conjugation as flags.
    if pending and pending.get("neg"):
        array = np.asarray(-array)
    if pending and pending.get("conj"):
        array = np.asarray(array.conj())
    return as_loaded(array)


def _typed_tensor(*arguments: Any) -> Any:
    """The newer dtypes view a storage of bytes."""
    storage, offset, shape, strides, _, _, dtype, *rest = arguments
    return _tensor(storage, offset, shape, strides, pending=rest[0] if rest else None, dtype=dtype)


def _parameter(var: Any, requires_grad: bool, *_: object) -> Any:
    return var if requires_grad or isinstance(var, np.ndarray) else var.stop_grad()


def _unsupported(kind: str) -> Callable[..., None]:
    def refuse(*_: object) -> None:
        raise CheckpointError(f"it holds a {kind} tensor; save it as a plain one in PyTorch")

    return refuse


_STORAGES: Names = {
    (home, name): dtype
    for name, dtype in _STORAGE_DTYPES.items()
    for home in ("torch", "torch.cuda", "torch.storage")
}
_NAMES: Names = {
    **_STORAGES,
    **{("torch", name): NanoString(name) for name in DTYPES},
    **{("torch", name): name for name in ("float8_e4m3fn", "float8_e5m2", "Tensor")},
    ("torch.torch_version", "TorchVersion"): str,
    **{("torch", f"Q{name}Storage"): name for name in ("Int8", "UInt8", "Int32")},
    **{("torch", name): name for name in ("per_tensor_affine", "per_channel_affine")},
    ("torch", "Size"): NanoVector,
    ("torch", "device"): lambda *parts: ":".join(map(str, parts)),
    ("torch._utils", "_rebuild_tensor"): _tensor,
    ("torch._utils", "_rebuild_tensor_v2"): _tensor,
    ("torch._utils", "_rebuild_tensor_v3"): _typed_tensor,
    ("torch._utils", "_rebuild_parameter"): _parameter,
    ("torch._utils", "_rebuild_parameter_with_state"): _parameter,
    ("torch._tensor", "_rebuild_from_type_v2"): lambda make, _, arguments, state: make(*arguments),
    ("torch._utils", "_rebuild_sparse_tensor"): _unsupported("sparse"),
    ("torch._utils", "_rebuild_qtensor"): _unsupported("quantised"),
    ("torch._utils", "_rebuild_meta_tensor_no_storage"): _unsupported("meta"),
    ("torch.serialization", "_get_layout"): str,
}


class _TensorUnpickler(Unpickler):
    def __init__(
        self, file: IO[bytes], trusted: bool, read: Callable[[str], bytes], byte_order: str
    ) -> None:
        super().__init__(file, trusted, _NAMES, encoding="utf-8")
        # Views of one storage follow each other, and the others need not stay in memory.
        self._read_storage = functools.lru_cache(maxsize=2)(read)
        self._byte_order = byte_order

    def persistent_load(self, pid: Any) -> Any:
        if pid[0] == "module":  # The legacy format has the source of each module's class.
            return pid[1]
        _, dtype, key, _, _, *view = pid
        start = view[0][1] if view and view[0] else 0
        return _Storage(functools.partial(self._read_storage, key), dtype, self._byte_order, start)


def read_zip(file: BinaryIO, trusted: bool) -> Any:
    with zipfile.ZipFile(file) as archive:
        names = archive.namelist()
        roots = [name.removesuffix("data.pkl") for name in names if name.endswith("/data.pkl")]
        if not roots:
            raise CheckpointError("it is a zip archive, but not one that torch.save wrote")
        root = min(roots, key=len)
        if f"{root}constants.pkl" in names:
            raise CheckpointError("it is a TorchScript program; save its state_dict() in PyTorch")

        def read(name: str) -> bytes:
            entry = archive.getinfo(root + name)
            if entry.CRC == 0:  # PyTorch can be told to write no checksums.
                entry.CRC = None  # type: ignore[assignment]
            return archive.read(entry)

        order = read("byteorder").decode() if f"{root}byteorder" in names else "little"
        structure = io.BytesIO(read("data.pkl"))
        return _TensorUnpickler(structure, trusted, lambda key: read(f"data/{key}"), order).load()


class _Inert(dict[Any, Any]):
    """Stands for any class or function, and does nothing with what it is given."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *arguments: object) -> None:
        pass

    append = extend = add = __setstate__ = __init__


class _StorageSurvey(Unpickler):
    """Goes through a pickle only for the dtypes of its storages."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, trusted=False)
        self.dtypes: dict[str, str] = {}

    def find_class(self, module: str, name: str) -> Any:
        return _STORAGES.get((module, name), _Inert)

    def persistent_load(self, pid: Any) -> Any:
        if pid[0] == "storage":
            self.dtypes[pid[2]] = pid[1]
        return _Inert

    dispatch = {**Unpickler.dispatch, ord("b"): lambda self: self.stack.pop()}  # noqa: RUF012


def read_legacy(file: BinaryIO, trusted: bool) -> Any:
    """Three pickles of facts, the state, the storages' keys, then each one's count and elements."""
    for _ in range(3):
        Unpickler(file, trusted=False).load()
    start = file.tell()
    survey = _StorageSurvey(file)
    survey.load()
    storages = {}
    for key in Unpickler(file, trusted=False).load():
        count = file.read(8)
        size = int.from_bytes(count, "little") * _numpy_dtype(survey.dtypes[key]).itemsize
        storages[key] = file.read(size)
        if len(count) < 8 or len(storages[key]) < size:
            raise CheckpointError("it is truncated: it ends within a tensor")
    file.seek(start)
    return _TensorUnpickler(file, trusted, storages.__getitem__, "little").load()
