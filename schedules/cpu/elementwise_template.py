"""The `elementwise` template: maps of one loop. It needs no TVM."""

from __future__ import annotations

from collections.abc import Sequence

from jtvm.ir.kernel import Kernel
from jtvm.schedules.cpu.lanes import LANES, native_lanes
from jtvm.schedules.cpu.target import CpuTarget
from jtvm.schedules.estimates import count_long_formulas, formula_of, vectors_in_flight
from jtvm.schedules.loops import collapsed, for_every_size, is_affine_map, with_one_loop
from jtvm.schedules.search_space import SearchSpace
from jtvm.schedules.template import Template

# Each is many stages, and TVM takes time to schedule those that grows faster than their square.
_MOST_LONG_FORMULAS = 8


class Elementwise(Template):
    """One loop of any length over contiguous operands: tensor expressions, vectorised."""

    name = "elementwise"
    emitter = "jtvm.schedules.cpu.elementwise"

    def takes(self, kernel: Kernel) -> bool:
        if not is_affine_map(kernel) or count_long_formulas(kernel) > _MOST_LONG_FORMULAS:
            return False
        flat = collapsed(kernel)
        strides = {access.offset.stride(0) for access in flat.accesses()}
        return len(flat.extents) <= 1 and strides <= {0, 1}

    def prepare(self, kernel: Kernel) -> tuple[Kernel, tuple[int, ...]]:
        return for_every_size(collapsed(kernel) if kernel.extents else with_one_loop(kernel))

    def default(self, kernel: Kernel, target: CpuTarget) -> dict[str, int]:
        return {"lanes": min(native_lanes(kernel, target) * vectors_in_flight(kernel), LANES[-1])}

    def space(self, kernel: Kernel, target: CpuTarget) -> dict[str, Sequence[int]]:
        return {"lanes": LANES}

    def search_space(self, kernel: Kernel, target: CpuTarget) -> SearchSpace:
        lanes = native_lanes(kernel, target)
        return SearchSpace({"lanes": [n for n in LANES if n >= lanes]}, formula_of(kernel))
