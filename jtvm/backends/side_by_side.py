"""Runs jobs in a pool of threads, or one by one where Python no longer allows a pool."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def side_by_side(
    pool: ThreadPoolExecutor, job: Callable[[T], R], items: Collection[T]
) -> Iterator[R]:
    try:
        return pool.map(job, items)
    except RuntimeError:
        # Pools refuse work once the main thread has ended, while other threads and `atexit` go on.
        return map(job, items)
