"""What the schedule database holds."""

from __future__ import annotations

import time
from dataclasses import dataclass, field

from jtvm.schedules.template import Knobs


@dataclass(frozen=True)
class Recipe:
    """A schedule without its kernel."""

    template: str
    version: int
    config: Knobs


@dataclass(frozen=True)
class Key:
    """What a measurement is about. Under another default, it says nothing of what is fastest."""

    # Digests, in hexadecimal: of the kernel with the knobs that the user fixed, and of the machine.
    kernel: str
    target: str
    default: Recipe


@dataclass(frozen=True)
class Record:
    """A schedule that beat the default, with the times of both from one interleaved measurement."""

    key: Key
    tuned: Recipe
    default_seconds: float
    tuned_seconds: float
    # A digest that kernels share if they differ only in sizes, and those sizes.
    family: str
    shape: tuple[int, ...]
    # For people to read.
    kernel_name: str
    target_name: str
    # Seconds since the epoch.
    measured_at: float


@dataclass(frozen=True)
class Trial:
    """A candidate that was tried: its time as a share of the default's, or else why it failed."""

    key: Key
    recipe: Recipe
    ratio: float | None
    failure: str | None = None
    tried_at: float = field(default_factory=time.time, compare=False)
