"""The template for kernels whose points are independent: maps, gathers, and some scatters."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from jtvm.ir import expr
from jtvm.ir.kernel import Kernel
from jtvm.schedules.cuda.spreading import LANES, widest_lanes
from jtvm.schedules.cuda.target import WARP, CudaTarget
from jtvm.schedules.cuda.template import THREADS, CudaTemplate
from jtvm.schedules.estimates import formula_of
from jtvm.schedules.loops import (
    LARGEST_EXTENT,
    collapsed,
    is_affine_map,
    keep_loops,
    memory_order,
    with_one_loop,
)
from jtvm.schedules.search_space import SearchSpace


class Map(CudaTemplate):
    """Neighbouring threads take neighbouring vectors of `lanes` elements."""

    name = "cuda_map"
    emitter = "jtvm.schedules.cuda.maps"

    def takes(self, kernel: Kernel) -> bool:
        return not kernel.reduced and not kernel.folds

    def shaped(self, kernel: Kernel) -> Kernel:
        """No two points of such a scatter meet, so its loops may go in any order."""
        extents = kernel.lengths
        return collapsed(keep_loops(kernel, memory_order(kernel, range(len(extents))), extents))

    def prepare(self, kernel: Kernel) -> tuple[Kernel, tuple[int, ...]]:
        """One loop gets its length as an argument, so that a kernel serves every size."""
        kernel = self.shaped(kernel)
        if len(kernel.extents) > 1 or not is_affine_map(kernel):
            return kernel, ()
        kernel = kernel if kernel.extents else with_one_loop(kernel)
        length = expr.argument(kernel.arguments, 0, LARGEST_EXTENT)
        general = dataclasses.replace(
            kernel.with_indices(lambda x: x.substitute([expr.axis(0, None)])),
            extents=(length,),
            arguments=kernel.arguments + 1,
        )
        return general, (kernel.extents[0].const,)

    def default(self, kernel: Kernel, target: CudaTarget) -> dict[str, int]:
        lanes = widest_lanes(kernel)
        if all(extent.is_const for extent in kernel.extents):
            # A small kernel gains more from further threads than from wider loads.
            most = kernel.volume(kernel.kept) // (WARP * target.multiprocessors)
            lanes = max(n for n in LANES if n <= max(min(lanes, most), 1))
        return {"lanes": lanes, "threads": 256}

    def space(self, kernel: Kernel, target: CudaTarget) -> dict[str, Sequence[int]]:
        return {"lanes": LANES, "threads": THREADS}

    def search_space(self, kernel: Kernel, target: CudaTarget) -> SearchSpace:
        return SearchSpace(self.space(kernel, target), formula_of(kernel))


MAP = Map()
