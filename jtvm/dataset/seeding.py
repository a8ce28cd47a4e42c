"""Where a loader is in its epochs, and the random numbers of each of its batches."""

from __future__ import annotations

import contextlib
import hashlib
import random
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jtvm.errors import ArgumentError
from jtvm.runtime.random_state import random_state

FORMAT = 1
_COUNTS = ("seed", "stream", "epoch", "batch")

# How many loaders have taken a stream since jtvm was last seeded.
_taken: dict[int, int] = {}


@dataclass
class Position:
    """The next batch. `seed` and `stream` fix every order and every random number of a loader."""

    seed: int = 0
    stream: int = 0
    epoch: int = 0
    batch: int = 0
    # Which of jtvm's seedings it follows.
    seeding: int | None = None
    is_loaded: bool = False
    is_started: bool = False

    def for_next_pass(self) -> Position:
        """A copy, so that an unfinished pass which goes on leaves it alone."""
        is_reseeded = self.seeding != random_state.seedings
        # Restoring jtvm's own generator after the loader is no request for other orders.
        if self.is_loaded and (self.batch or not is_reseeded or self.seed == random_state.seed):
            return Position(self.seed, self.stream, self.epoch, self.batch, random_state.seedings)
        if is_reseeded:
            stream = _taken.get(random_state.seedings, 0)
            _taken.clear()
            _taken[random_state.seedings] = stream + 1
            return Position(random_state.seed, stream, seeding=random_state.seedings)
        return Position(self.seed, self.stream, self.epoch + self.is_started, 0, self.seeding)

    def finish_epoch(self) -> None:
        self.epoch, self.batch, self.is_started = self.epoch + 1, 0, False

    def seed_of(self, part: int | str) -> int:
        """For the batch of that number in this epoch, or for what the text names."""
        text = f"{self.seed} {self.stream} {self.epoch} {part}"
        return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) >> 1

    def state(self) -> dict[str, int]:
        return {"format": FORMAT} | {name: getattr(self, name) for name in _COUNTS}

    @staticmethod
    def of_state(state: Mapping[str, Any]) -> Position:
        if not isinstance(state, Mapping) or "format" not in state:
            raise ArgumentError("load_state_dict takes what a dataset's state_dict() returned")
        if state["format"] != FORMAT:
            raise ArgumentError(
                f"the loader's state has format {state['format']!r}, but this release of jtvm "
                f"reads format {FORMAT}"
            )
        for name in _COUNTS:
            value = state.get(name)
            if not isinstance(value, int) or (value < 0 and name != "seed"):
                raise ArgumentError(f"the loader's state is damaged: its {name!r} is {value!r}")
        seed, stream, epoch, batch = (state[name] for name in _COUNTS)
        return Position(seed, stream, epoch, batch, random_state.seedings, is_loaded=True)


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Python's, NumPy's and jtvm's generators start from `seed`, and are put back afterwards."""
    if threading.current_thread() is not threading.main_thread():
        # Putting them back would make the main thread draw the same numbers twice.
        yield
        return
    legacy = np.random.mtrand
    before = random.getstate(), legacy.get_state(legacy=False), dict(vars(random_state))
    try:
        # Python's generator is NumPy's, so one seed for both would give equal numbers.
        random.seed(seed + 1)
        legacy.seed(divmod(seed, 2**32))
        random_state.set_seed(seed)
        yield
    finally:
        random.setstate(before[0])
        legacy.set_state(before[1])
        vars(random_state).update(before[2])
