"""The template for maps whose large operands are contiguous along different loops."""

from __future__ import annotations

import math
from collections.abc import Sequence

from jtvm.ir.kernel import Kernel
from jtvm.schedules.cuda.crossing import ACROSS, ALONG, Crossing
from jtvm.schedules.cuda.map_template import MAP
from jtvm.schedules.cuda.spreading import widest_lanes
from jtvm.schedules.cuda.target import CudaTarget
from jtvm.schedules.cuda.template import CudaTemplate
from jtvm.schedules.estimates import formula_of
from jtvm.schedules.search_space import SearchSpace
from jtvm.schedules.template import Config

_SIDES = (0, 16, 32, 64)
# Below these, the caches serve a plain map as well: all of it, and one matrix of a batch.
_FEWEST_POINTS, _SMALLEST_MATRIX = 4096, 256
# With more for each element, shared memory has room only for tiles too small to gain.
_MOST_STAGED_BYTES = 64


def crossing_of(kernel: Kernel) -> Crossing:
    crossing = Crossing.of(kernel)
    assert crossing
    return crossing


class Transpose(CudaTemplate):
    """A block takes a square of `tile` elements a side. With 0 it is a plain map."""

    name = "cuda_transpose"
    emitter = "jtvm.schedules.cuda.transposes"

    def takes(self, kernel: Kernel) -> bool:
        if not MAP.takes(kernel) or len(kernel.extents) < 2:
            return False
        if kernel.volume(kernel.kept) < _FEWEST_POINTS:
            return False
        crossing = Crossing.of(self.shaped(kernel))
        return (
            crossing is not None
            and crossing.lengths[ALONG] * crossing.lengths[ACROSS] >= _SMALLEST_MATRIX
            and sum(crossing.staged_bytes) <= _MOST_STAGED_BYTES
        )

    def shaped(self, kernel: Kernel) -> Kernel:
        return MAP.shaped(kernel)

    def default(self, kernel: Kernel, target: CudaTarget) -> dict[str, int]:
        """Large tiles, if several fit in a multiprocessor and there are enough for all."""
        crossing, lanes = crossing_of(kernel), widest_lanes(kernel)
        are_plenty = kernel.volume(kernel.kept) >= 4 * target.multiprocessors * 64**2
        tile = crossing.tile(64 if are_plenty and sum(crossing.staged_bytes) <= 8 else 32, lanes)
        vectors = math.prod(tile.sizes.values()) // max(tile.lanes.values())
        return {"tile": tile.side, "lanes": lanes, "threads": 256 if vectors > 256 else 128}

    def space(self, kernel: Kernel, target: CudaTarget) -> dict[str, Sequence[int]]:
        return MAP.space(kernel, target) | {"tile": _SIDES}

    def search_space(self, kernel: Kernel, target: CudaTarget) -> SearchSpace:
        return _Search(kernel, target)


class _Search(SearchSpace):
    def __init__(self, kernel: Kernel, target: CudaTarget) -> None:
        super().__init__(TRANSPOSE.space(kernel, target), formula_of(kernel))
        self._crossing = crossing_of(kernel)
        self.shape = tuple(self._crossing.lengths.values())

    def effective(self, config: Config) -> Config:
        if not config["tile"]:
            return config
        tile = self._crossing.tile(config["tile"], config["lanes"])
        return {**config, "tile": tile.side, "lanes": max(tile.lanes.values())}


TRANSPOSE = Transpose()
