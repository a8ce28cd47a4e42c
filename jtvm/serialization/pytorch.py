"""The files of `torch.save`, read without PyTorch: a pickle whose tensors view raw storages."""

from __future__ import annotations

import functools
import io
import math
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import IO, Any, BinaryIO

import numpy as np

from jtvm.errors import CheckpointError
from jtvm.ir.dtypes import DTYPES, NUMPY
from jtvm.serialization.allowance import Allowance
from jtvm.serialization.makers import Names, expect, sizes
from jtvm.serialization.tensors import as_loaded
from jtvm.serialization.unpickler import GUARDED, Unpickler, read_exactly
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
        raise CheckpointError(f"it holds a tensor of dtype {name!s:.40}, which jtvm lacks")
    return NUMPY[str(name)] if name in DTYPES else np.dtype(name)


@dataclass(eq=False)
class _Storage:
    read: Callable[[], bytes]
    dtype: str
    byte_order: str
    start: int
    allowance: Allowance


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
    expect(storage, _Storage, "a storage")
    element = _numpy_dtype(dtype or storage.dtype)
    shape, strides, offset = sizes(shape), sizes(strides), sum(sizes([offset, storage.start]))
    if 0 in shape:
        return as_loaded(np.empty(shape, element))
    data, size = storage.read(), element.itemsize
    last = offset + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
    if (last + 1) * size > len(data):
        raise CheckpointError("it is truncated or damaged: a tensor lies outside its storage")
    storage.allowance.take_bytes(math.prod(shape) * size)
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


def _with_type(maker: Any, kind: object, arguments: Any, attributes: object) -> Any:
    return maker(*arguments)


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
    ("torch._tensor", "_rebuild_from_type_v2"): _with_type,
    ("torch._utils", "_rebuild_sparse_tensor"): _unsupported("sparse"),
    ("torch._utils", "_rebuild_qtensor"): _unsupported("quantised"),
    ("torch._utils", "_rebuild_meta_tensor_no_storage"): _unsupported("meta"),
    ("torch.serialization", "_get_layout"): str,
}


class _TensorUnpickler(Unpickler):
    def __init__(
        self, file: IO[bytes], allowance: Allowance, read: Callable[[str], bytes], byte_order: str
    ) -> None:
        super().__init__(file, allowance, _NAMES, encoding="utf-8")
        self._read_storage = _remembering(read)
        self._byte_order = byte_order

    def call(self, maker: Any, arguments: Any) -> Any:
        if maker is _with_type:
            inner, _, arguments, _ = expect(arguments, tuple, "arguments")
            return self.call(inner, arguments)
        return super().call(maker, arguments)

    def persistent_load(self, pid: Any) -> Any:
        self.allowance.take_for(expect(pid, tuple, "a storage"))
        if pid[0] == "module":  # The legacy format has the source of each module's class.
            return pid[1]
        _, dtype, key, _, _, *view = pid
        self.allowance.take_for_keys([key])
        start = view[0][1] if view and view[0] else 0
        read = functools.partial(self._read_storage, key)
        return _Storage(read, dtype, self._byte_order, start, self.allowance)


def _remembering(read: Callable[[str], bytes]) -> Callable[[str], bytes]:
    """Views of one storage mostly follow each other. Only one that comes back stays in memory."""
    seen: set[str] = set()
    kept = functools.cache(read)

    @functools.lru_cache(maxsize=2)
    def storage(key: str) -> bytes:
        is_back = key in seen
        seen.add(key)
        return kept(key) if is_back else read(key)

    return storage


def read_zip(file: BinaryIO, allowance: Allowance) -> Any:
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
            # zipfile unpacks the other methods without a bound, and PyTorch does not read them.
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise CheckpointError("it is damaged, or zipped by another method than deflate")
            if entry.CRC == 0:  # PyTorch can be told to write no checksums.
                entry.CRC = None  # type: ignore[assignment]
            allowance.take_bytes(entry.file_size)
            with archive.open(entry) as content:
                return content.read(entry.file_size)

        order = read("byteorder").decode() if f"{root}byteorder" in names else "little"
        if order not in ("little", "big"):
            raise CheckpointError(f"it is damaged: its byte order is {order[:20]!r}")
        structure = io.BytesIO(read("data.pkl"))
        return _TensorUnpickler(structure, allowance, lambda key: read(f"data/{key}"), order).load()


class _Inert(dict[Any, Any]):
    """Stands for any class or object, and does nothing with what it is given."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def append(self, _: object) -> None:
        pass

    extend = add = append


class _StorageSurvey(Unpickler):
    """Goes through a pickle only for the dtypes of its storages."""

    def __init__(self, file: IO[bytes], allowance: Allowance) -> None:
        super().__init__(file, allowance)
        self.instructions = GUARDED
        self.dtypes: dict[str, str] = {}

    def find_class(self, module: str, name: str) -> Any:
        return _STORAGES.get((module, name), _Inert)

    def call(self, maker: Any, arguments: Any) -> Any:
        return _Inert()

    def set_state(self, target: Any, state: Any) -> None:
        pass

    def check_filling(self, target: Any, kinds: Any, items: Sequence[Any]) -> None:
        pass

    def persistent_load(self, pid: Any) -> Any:
        self.allowance.take_for(expect(pid, tuple, "a storage"))
        if pid[0] == "storage":
            self.allowance.take_for_keys([pid[2]])
            self.dtypes[pid[2]] = pid[1]
        return _Inert


def read_legacy(file: BinaryIO, allowance: Allowance) -> Any:
    """Three pickles of facts, the state, the storages' keys, then each one's count and elements."""
    for _ in range(3):
        Unpickler(file, allowance).load()
    start = file.tell()
    survey = _StorageSurvey(file, allowance)
    survey.load()
    keys = expect(Unpickler(file, allowance).load(), list, "the keys of the storages")
    allowance.take_for_keys(keys)
    storages = {}
    for key in keys:
        count = int.from_bytes(read_exactly(file, 8), "little")
        storages[key] = read_exactly(file, count * _numpy_dtype(survey.dtypes[key]).itemsize)
    file.seek(start)
    return _TensorUnpickler(file, allowance, storages.__getitem__, "little").load()
