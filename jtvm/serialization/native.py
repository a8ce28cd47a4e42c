"""jtvm's format, which docs/checkpoints.md defines, and the plain safetensors under it."""

from __future__ import annotations

import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from jtvm import ops
from jtvm.disk.atomic import replacing
from jtvm.errors import CheckpointError, SaveError
from jtvm.ir.dtypes import NUMPY
from jtvm.serialization.allowance import Allowance
from jtvm.serialization.tensors import Array, as_loaded, bytes_of
from jtvm.serialization.tree import Decoder, Encoder
from jtvm.var import Var

# Raise it for any change that an earlier release would misread, and add a sample to the tests.
VERSION = 1
_VERSION, _TREE, _CHECKSUMS = "jtvm.version", "jtvm.tree", "jtvm.crc32"
# Readers of safetensors refuse a larger one.
_LARGEST_HEADER = 10**8


def write(state: Any, path: Path) -> None:
    encoder = Encoder()
    tree = json.dumps(encoder.encode(state), separators=(",", ":"), allow_nan=False)
    ops.sync([value for value in encoder.tensors.values() if isinstance(value, Var)])
    arrays = {name: np.asarray(value, order="C") for name, value in encoder.tensors.items()}
    checksums = {
        "tree": zlib.crc32(tree.encode()),
        "tensors": {name: zlib.crc32(bytes_of(array).data) for name, array in arrays.items()},
    }
    metadata = {_VERSION: str(VERSION), _TREE: tree, _CHECKSUMS: json.dumps(checksums)}
    if _header_size(metadata, arrays) > _LARGEST_HEADER:
        raise SaveError(
            f"cannot save {path}: its plain values take over 100 MB; save long lists as arrays. "
            "Nothing was changed"
        )
    try:
        with replacing(path) as partial:
            save_file(arrays, partial, metadata)
    except (OSError, SafetensorError) as error:
        reason = getattr(error, "strerror", None) or error
        if not path.parent.is_dir():
            reason = f"there is no folder {path.parent}"
        raise SaveError(f"cannot save {path}: {reason}. Nothing was changed") from error


def _header_size(metadata: dict[str, str], arrays: dict[str, Array]) -> int:
    """An upper bound. A tensor's dtype, offsets and punctuation take under 100 bytes."""
    shapes = {name: array.shape for name, array in arrays.items()}
    return len(json.dumps([metadata, shapes])) + 100 * (len(arrays) + 1)


def read(path: Path, allowance: Allowance) -> Any:
    with safe_open(path, "numpy") as file:
        metadata = file.metadata() or {}
        if not any(key in metadata for key in (_VERSION, _TREE, _CHECKSUMS)):
            return {name: as_loaded(_tensor(file, name)) for name in file.offset_keys()}
        if (version := int(metadata[_VERSION])) > VERSION:
            raise CheckpointError(
                f"it has format version {version}, and this jtvm reads up to {VERSION}; "
                "upgrade jtvm"
            )
        tree, checksums = metadata[_TREE], json.loads(metadata[_CHECKSUMS])
        if zlib.crc32(tree.encode()) != checksums["tree"]:
            raise CheckpointError("it is damaged: the checksum of its structure does not match")

        def checked(name: str) -> Array:
            array = _tensor(file, name)
            if zlib.crc32(bytes_of(array).data) != checksums["tensors"][name]:
                raise CheckpointError(f"it is damaged: the checksum of {name!r} does not match")
            return array

        return Decoder(checked, allowance).decode(json.loads(tree))


def _tensor(file: Any, name: str) -> Array:
    dtype = file.get_slice(name).get_dtype()
    if dtype.startswith(("F4", "F6_", "F8_")):
        raise CheckpointError(f"{name!r} has the dtype {dtype}, which jtvm lacks")
    if dtype == "BF16":
        NUMPY["bfloat16"]  # NumPy knows the name only after this.
    array: Array = file.get_tensor(name)
    return array
