"""The template for the contractions that no library takes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import lru_cache

from jtvm.ir.kernel import Kernel
from jtvm.schedules.cuda.product import BATCH, DEPTH, SIDES, Product
from jtvm.schedules.cuda.target import CudaTarget
from jtvm.schedules.cuda.template import CudaTemplate
from jtvm.schedules.estimates import formula_of
from jtvm.schedules.loops import collapsed, inner_stores
from jtvm.schedules.search_space import SearchSpace
from jtvm.schedules.template import Config

_OF_A_BLOCK, _OF_A_THREAD = (8, 16, 32, 64, 128, 256), (1, 2, 4, 8)
_PARTS = tuple(1 << n for n in range(11))
# A block's rows and columns, and a thread's: those among which the default is chosen.
_SHAPES = (
    (128, 128, 8, 8),
    (128, 64, 8, 8),
    (64, 128, 8, 8),
    (128, 64, 8, 4),
    (256, 32, 8, 4),
    (32, 256, 4, 8),
    (64, 64, 4, 4),
    (128, 16, 4, 4),
    (16, 128, 4, 4),
    (32, 32, 4, 2),
    (32, 32, 2, 2),
    (16, 16, 1, 2),
)
_KNOBS = ("block_rows", "block_columns", "thread_rows", "thread_columns", "block_depth", "parts")
# The registers of a thread hold what it has loaded for the next step.
_MOST_LOADS = 8
_SHALLOWEST_PART, _MOST_PARTIALS = 16, 1 << 26


class Contractions(CudaTemplate):
    """`Tiles` says what the knobs mean."""

    name = "cuda_contraction"
    emitter = "jtvm.schedules.cuda.contractions"

    def takes(self, kernel: Kernel) -> bool:
        if not kernel.contraction or len(kernel.folds) > 1 or inner_stores(kernel):
            return False
        product = Product(kernel)
        return all(len(product.loads(side)) <= _MOST_LOADS for side in SIDES)

    def shaped(self, kernel: Kernel) -> Kernel:
        return collapsed(kernel)

    def default(self, kernel: Kernel, target: CudaTarget) -> dict[str, int]:
        return dict(_quickest(kernel, target))

    def space(self, kernel: Kernel, target: CudaTarget) -> dict[str, Sequence[int]]:
        sides = (_OF_A_BLOCK, _OF_A_BLOCK, _OF_A_THREAD, _OF_A_THREAD)
        return dict(zip(_KNOBS, (*sides, (4, 8, 16, 32), range(1, _PARTS[-1] + 1)), strict=True))

    def search_space(self, kernel: Kernel, target: CudaTarget) -> SearchSpace:
        return _Search(kernel, target)


@lru_cache(1024)
def _quickest(kernel: Kernel, target: CudaTarget) -> Config:
    product = Product(kernel)
    candidates = dict.fromkeys(
        product.tiles(dict(zip(_KNOBS, (*shape, depth, parts), strict=True)))
        for shape, parts in itertools.product(_SHAPES, _PARTS)
        # Beside 64 totals, there are no registers for a longer step.
        for depth in ((8,) if shape[2:] == (8, 8) else (8, 16, 32))
    )
    return min(candidates, key=lambda tiles: product.microseconds(tiles, target)).config()


class _Search(SearchSpace):
    def __init__(self, kernel: Kernel, target: CudaTarget) -> None:
        self._product, self._target = Product(kernel), target
        lengths = self._product.lengths
        most = min(lengths[DEPTH] // _SHALLOWEST_PART, _MOST_PARTIALS // kernel.volume(kernel.kept))
        parts = [n for n in _PARTS if n <= max(most, 1)]
        super().__init__(CONTRACTIONS.space(kernel, target) | {"parts": parts}, formula_of(kernel))
        self.shape = tuple(lengths[role] for role in (*SIDES, DEPTH, BATCH))

    def effective(self, config: Config) -> Config:
        return self._product.tiles(config).config()

    def cycles(self, config: Config) -> float:
        return self._product.microseconds(self._product.tiles(config), self._target)


CONTRACTIONS = Contractions()
