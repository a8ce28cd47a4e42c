"""Wheels to small archives, and archives to a folder that Python can import from."""

import hashlib
import io
import lzma
import os
import tarfile
import tempfile
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path

# C++ sources, headers and build files, which are a third of TVM's wheel.
UNUSED = (
    *(f"tvm/{name}/" for name in ("3rdparty", "cmake", "include", "lib64", "src", "web")),
    *(f"tvm_ffi/{name}/" for name in ("3rdparty", "cython", "share", "src")),
)
# Such a file takes minutes. In an archive of its own, it outlasts changes to the others.
LARGE_FILE_BYTES = 32 << 20
_LARGEST_WINDOW = 256 << 20
_SMALLEST_WINDOW = 4096


def cache_folder() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jtvm-bundle"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def pack(wheels: Iterable[Path]) -> list[Path]:
    """Archives, in the cache, of all in the wheels that is used."""
    files: dict[str, bytes] = {}
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            used = (n for n in archive.namelist() if not (n.endswith("/") or n.startswith(UNUSED)))
            files |= {name: archive.read(name) for name in used}
    large = [name for name in sorted(files) if len(files[name]) >= LARGE_FILE_BYTES]
    groups = [{name: files.pop(name)} for name in large]
    return [_compressed(_tar_of(group)) for group in (*groups, files)]


def _tar_of(files: Mapping[str, bytes]) -> bytes:
    """It has no dates and no owners, so the same files give the same bytes."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name, content in sorted(files.items()):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return stream.getvalue()


def _compressed(tar: bytes) -> Path:
    path = cache_folder() / f"{hashlib.sha256(tar).hexdigest()[:16]}.tar.xz"
    if not path.exists():
        print(f"Packing {len(tar) / 2**20:.0f} MiB, once, at about 1 MiB a second", flush=True)
        window = min(max(len(tar), _SMALLEST_WINDOW), _LARGEST_WINDOW)
        squeeze = {"id": lzma.FILTER_LZMA2, "preset": 9, "dict_size": window}
        packed = lzma.compress(tar, filters=[{"id": lzma.FILTER_X86}, squeeze])
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as partial:
            partial.write(packed)
        Path(partial.name).replace(path)
    return path


def unpack(archives: Iterable[Path]) -> Path:
    """A folder in the cache. An archive is named after its content, so this is done once."""
    archives = sorted(archives)
    key = hashlib.sha256(" ".join(path.name for path in archives).encode()).hexdigest()[:16]
    folder = cache_folder() / f"unpacked-{key}"
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            partial = Path(scratch) / "site"
            for path in archives:
                with tarfile.open(path, "r|xz", bufsize=1 << 16) as archive:
                    archive.extractall(partial, filter="data")
            partial.rename(folder)
    return folder
