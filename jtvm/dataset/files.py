"""Finding and reading the files of a data set as people keep them, within a limit of size."""

from __future__ import annotations

import contextlib
import gzip
import io
import math
import zlib
from collections.abc import Iterator
from pathlib import Path

from jtvm.errors import DataError
from jtvm.serialization.allowance import most_bytes
from jtvm.serialization.kinds import GZIP_MARK

_CHUNK = 1 << 20


class Listing:
    """The files of a folder, to be found in any case of letters. A missing folder has none."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        try:
            names = sorted(path.name for path in folder.iterdir())
        except (FileNotFoundError, NotADirectoryError):
            names = []
        except OSError as error:
            raise DataError(f"{folder}: {error.strerror}") from error
        self._folded = {name.lower(): name for name in names}

    def find(self, *spellings: str) -> Path | None:
        """The first of them that is there. An exact spelling goes before all others."""
        alike = [self._folded[name.lower()] for name in spellings if name.lower() in self._folded]
        for name in (*spellings, *alike):
            with contextlib.suppress(OSError):  # The name is too long.
                if (self._folder / name).is_file():
                    return self._folder / name
        return None


class Content:
    """A file's bytes, unpacked if they are gzipped."""

    def __init__(self, path: Path, stream: io.BufferedIOBase) -> None:
        self._path, self._stream = path, stream
        self.limit = most_bytes(path.stat().st_size)

    def read(self, count: float = math.inf) -> bytes:
        """Memory is taken as the bytes come, and not for what a header promises."""
        gathered = io.BytesIO()
        while chunk := self._stream.read(int(min(count - gathered.tell(), _CHUNK))):
            if gathered.tell() + len(chunk) > self.limit:
                raise DataError(f"{self._path}: grows to over {self.limit >> 20} MiB; unpack it")
            gathered.write(chunk)
        return gathered.getvalue()


@contextlib.contextmanager
def opened(path: Path, error_kind: type[DataError] = DataError) -> Iterator[Content]:
    try:
        with path.open("rb") as file:
            # By content and not by name: browsers unpack downloads and keep the ".gz".
            is_packed = file.peek(2).startswith(GZIP_MARK)
            yield Content(path, gzip.GzipFile(fileobj=file) if is_packed else file)
    except EOFError as error:
        raise error_kind(f"{path}: truncated; its gzip stream ends early") from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise error_kind(f"{path}: damaged gzip stream ({error})") from error
    except OSError as error:
        raise error_kind(f"{path}: {error.strerror}") from error


@contextlib.contextmanager
def unpacking(archive: Path) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except Exception as error:  # tarfile and zipfile raise a dozen kinds for a damaged archive.
        cause = " ".join(str(error).split()) or type(error).__name__
        raise DataError(f"{archive}: cannot unpack it: {cause:.300}") from error


def check_member(archive: Path, name: str, size: int, before: int = 0) -> None:
    """A negative size would send tarfile round in a circle."""
    if not 0 <= size <= most_bytes(archive.stat().st_size) - before:
        raise DataError(f"{archive}: damaged; it gives {name!r:.100} the size {size}")
