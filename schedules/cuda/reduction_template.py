"""The template for reductions of any number of passes: sums, pooling, softmax and the norms."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import lru_cache

from jtvm.ir.integers import power_of_two_from
from jtvm.ir.kernel import Kernel
from jtvm.schedules.cuda.geometry import Reduction
from jtvm.schedules.cuda.spreading import LANES, widest_lanes
from jtvm.schedules.cuda.target import CudaTarget
from jtvm.schedules.cuda.template import POWERS, THREADS, CudaTemplate
from jtvm.schedules.estimates import formula_of
from jtvm.schedules.search_space import SearchSpace
from jtvm.schedules.template import Config


class Reductions(CudaTemplate):
    """`Geometry` says what the knobs mean."""

    name = "cuda_reduction"
    emitter = "jtvm.schedules.cuda.reductions"

    def takes(self, kernel: Kernel) -> bool:
        return not kernel.is_scatter

    def default(self, kernel: Kernel, target: CudaTarget) -> dict[str, int]:
        return dict(quickest(kernel, target, POWERS))

    def space(self, kernel: Kernel, target: CudaTarget) -> dict[str, Sequence[int]]:
        return {
            "threads": THREADS,
            "row_threads": POWERS,
            "lanes": LANES,
            "parts": range(1, POWERS[-1] + 1),
            "columns": (0, 1),
        }

    def search_space(self, kernel: Kernel, target: CudaTarget) -> SearchSpace:
        return _Search(kernel, target)


def _candidates(reduction: Reduction, parts: Sequence[int]) -> dict[str, Sequence[int]]:
    longest = power_of_two_from(reduction.length)
    return {
        "threads": THREADS,
        "row_threads": [n for n in POWERS if n <= longest],
        "lanes": LANES,
        "parts": [n for n in parts if n == 1 or 4 * n <= longest],
        "columns": (0, 1),
    }


@lru_cache(1024)
def quickest(kernel: Kernel, target: CudaTarget, parts: Sequence[int]) -> Config:
    """By the model, with one of these numbers of parts."""
    reduction = Reduction(kernel)
    candidates = _candidates(reduction, parts)
    candidates |= {"threads": (256, 512), "lanes": (widest_lanes(kernel), 1)}
    geometries = dict.fromkeys(
        reduction.geometry(dict(zip(candidates, values, strict=True)))
        for values in itertools.product(*candidates.values())
    )
    return min(geometries, key=lambda geometry: reduction.microseconds(geometry, target)).config()


class _Search(SearchSpace):
    def __init__(self, kernel: Kernel, target: CudaTarget) -> None:
        self._reduction, self._target = Reduction(kernel), target
        super().__init__(_candidates(self._reduction, POWERS), formula_of(kernel))
        self.shape = (self._reduction.rows, self._reduction.length)

    def effective(self, config: Config) -> Config:
        return self._reduction.geometry(config).config()

    def cycles(self, config: Config) -> float:
        return self._reduction.microseconds(self._reduction.geometry(config), self._target)


REDUCTIONS = Reductions()
