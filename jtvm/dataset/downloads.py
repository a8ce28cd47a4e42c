"""Fetching and unpacking files, so that each is either whole or absent."""

from __future__ import annotations

import hashlib
import http.client
import os
import shutil
import urllib.request
from pathlib import Path
from typing import IO, TypeAlias

from tqdm import tqdm

from jtvm.disk.atomic import replacing
from jtvm.errors import DataError
from jtvm.settings import flags

Folder: TypeAlias = str | os.PathLike[str]

dataset_root = str(Path(flags.cache_path) / "dataset")

_SECONDS_OF_SILENCE = 60
_CHUNK = 1 << 16


def obtain(url: str, path: Path, md5: str, may_download: bool) -> Path:
    """`path`, which is downloaded if it is absent. A file that is there is never replaced."""
    if path.is_file():
        return path
    if not may_download:
        raise DataError(f"{path} is missing; pass download=True, or put {url} there")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial, partial.open("wb") as file:
            # MD5 is what the publishers of these data sets give.
            if (found := _copy_from(url, file, path.name)) != md5:
                raise OSError(f"its MD5 checksum is {found}, not {md5}")
    except (OSError, http.client.HTTPException) as error:
        raise DataError(
            f"cannot download {url}: {error}. Try again, or fetch it yourself to {path}"
        ) from error
    return path


def _copy_from(url: str, file: IO[bytes], name: str) -> str:
    digest = hashlib.md5(usedforsecurity=False)
    with (
        urllib.request.urlopen(url, timeout=_SECONDS_OF_SILENCE) as response,
        tqdm(desc=name, total=response.length, unit="B", unit_scale=True, disable=None) as bar,
    ):
        while chunk := response.read(_CHUNK):
            digest.update(chunk)
            bar.update(file.write(chunk))
        if response.length:
            raise OSError(f"the connection ended {response.length} bytes early")
    return digest.hexdigest()


def unpack(member: IO[bytes], path: Path) -> None:
    """The caller names the file, so that an archive has no say in where anything is written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with member, replacing(path) as partial, partial.open("wb") as file:
        shutil.copyfileobj(member, file)
