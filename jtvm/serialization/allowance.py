"""What reading a file may cost, so that a small one cannot take all memory or time."""

from __future__ import annotations

import math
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
                    self.take_steps(len(value))
                    inner += value.items() if isinstance(value, dict) else value
                elif isinstance(value, np.ndarray | np.generic):
                    size += max(value.nbytes, value.size)
                elif isinstance(value, SimpleNamespace):
                    inner.append(vars(value))
            self.take_bytes(size)
            if not inner:
                return
            values = inner
        raise LimitError(f"a key or an argument in it nests deeper than {DEEPEST}")
