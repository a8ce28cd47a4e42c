"""A progress bar for compiling, on a terminal, once it has taken long enough to need one."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from jtvm.settings import flags

_PATIENCE_SECONDS = 2.0


def _is_watched() -> bool:
    try:
        return not flags.log_silent and sys.stderr.isatty()
    except (AttributeError, ValueError):  # there is no standard error, or it is closed
        return False


@contextmanager
def compile_progress(total: int) -> Iterator[Callable[[], None]]:
    """Gives the function to call after each of `total` kernels. The bar is erased at the end."""
    began, done = time.monotonic(), 0
    bar: Any = None

    def advance() -> None:
        nonlocal bar, done
        done += 1
        if bar is not None:
            bar.update()
        elif done < total and time.monotonic() - began > _PATIENCE_SECONDS and _is_watched():
            from tqdm import tqdm  # a program that shows no bar does not pay for the import

            bar = tqdm(desc="Compiling", total=total, initial=done, unit="kernel", leave=False)

    try:
        yield advance
    finally:
        if bar is not None:
            bar.close()
