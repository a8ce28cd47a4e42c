"""What a template tells a search about one kernel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jtvm.schedules.template import Config


class SearchSpace:
    """The values of each knob that are worth trying. A subclass also knows what they do."""

    def __init__(self, candidates: Mapping[str, Sequence[int]], family: str = "") -> None:
        self.candidates = {knob: list(values) for knob, values in candidates.items()}
        # Kernels of one family tend to like the same configs, the more so the nearer their shapes.
        self.family = family
        self.shape: tuple[int, ...] = ()

    def effective(self, config: Config) -> Config:
        """Equal for configs that give the same code, so that only one of them is tried."""
        return config

    def cycles(self, config: Config) -> float:
        """A guess of the time, up to a constant factor. Measurements correct it."""
        return 1.0
