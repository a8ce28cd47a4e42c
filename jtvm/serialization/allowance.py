"""What reading a file may cost, so that a small one cannot take all memory or time."""

from __future__ import annotations

import math
import sys
from collections import deque
from collections.abc import Collection
from types import SimpleNamespace
from typing import Any

import numpy as np

from jtvm.errors import CheckpointError

# Tied weights, expanded tensors and compression make a sound file grow too, so there is room.
FREE_BYTES, BYTES_PER_BYTE = 1 << 30, 100
FREE_STEPS, STEPS_PER_BYTE = 1 << 20, 32
DEEPEST = 100
MOST_ALIKE = 256

_COLLECTIONS = (tuple, list, dict, set, frozenset, deque)


class LimitError(CheckpointError):
    """The file is past a limit. The message does not say how to lift it."""


def most_bytes(file_size: int) -> int:
    return FREE_BYTES + BYTES_PER_BYTE * file_size


class Allowance:
    """It is taken from before the work is done. A trusted file has no limit."""

    def __init__(self, file_size: int, trusted: bool = False) -> None:
        self.trusted = trusted
        self._file_size = file_size
        self._bytes = math.inf if trusted else most_bytes(file_size)
        self._steps = math.inf if trusted else FREE_STEPS + STEPS_PER_BYTE * file_size
        # The different keys of all the file's dicts and sets, and the most that have one hash.
        self._keys_by_hash: dict[int, list[Any]] = {}
        self._most_alike = 1

    def take_bytes(self, count: int) -> None:
        self._bytes -= count
        if self._bytes < 0:
            raise LimitError(
                f"it is damaged, or its {self._file_size} bytes grow to over "
                f"{most_bytes(self._file_size) >> 20} MiB"
            )

    def take_steps(self, count: int) -> None:
        self._steps -= count
        if self._steps < 0:
            raise LimitError(
                f"it is damaged, or describes too many values for its {self._file_size} bytes"
            )

    def take_for(self, values: Collection[Any]) -> None:
        """What copying or hashing them costs, where a shared value counts each time it is met."""
        if self.trusted:
            return
        for _ in range(DEEPEST + 1):
            inner: list[Any] = []
            size = 0
            for value in values:
                if isinstance(value, str | bytes | bytearray):
                    size += len(value)
                elif isinstance(value, int):
                    size += value.bit_length() // 8
                elif isinstance(value, _COLLECTIONS):
                    # Comparing two sets compares each element with all that have its hash.
                    times = self._most_alike if isinstance(value, frozenset) else 1
                    self.take_steps(len(value) * times)
                    inner += value.items() if isinstance(value, dict) else [*value] * times
                elif isinstance(value, np.ndarray | np.generic):
                    size += max(value.nbytes, value.size)
                elif isinstance(value, SimpleNamespace):
                    inner.append(vars(value))
            self.take_bytes(size)
            if not inner:
                return
            values = inner
        raise LimitError(f"a key or an argument in it nests deeper than {DEEPEST}")

    def take_for_keys(self, keys: Collection[Any]) -> None:
        """What it costs to put them in a dict or a set, which compares those of equal hash."""
        if self.trusted:
            return
        self.take_for(keys)
        for key in filter(_can_collide, keys):
            alike = self._keys_by_hash.setdefault(hash(key), [])
            if len(alike) > 1:
                self.take_steps(len(alike))
                self.take_for([key] * len(alike))
            if key not in alike:
                alike.append(key)
                self._most_alike = max(self._most_alike, len(alike))
                if len(alike) > MOST_ALIKE:
                    raise LimitError(f"over {MOST_ALIKE} different keys in it have the same hash")


def _can_collide(key: Any) -> bool:
    """Nobody can choose the hash of a text, and a small integer is its own."""
    is_small = isinstance(key, int) and abs(key) < sys.hash_info.modulus
    return not (is_small or isinstance(key, str | bytes))
