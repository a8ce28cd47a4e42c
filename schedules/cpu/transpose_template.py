"""The `transpose` template: maps that read along one loop and write along another. No TVM."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from jtvm.ir.expr import TRUE
from jtvm.ir.kernel import Kernel, Load, Store
from jtvm.schedules.cpu.lanes import LANES, native_lanes
from jtvm.schedules.cpu.target import CpuTarget
from jtvm.schedules.estimates import estimated_volume
from jtvm.schedules.loops import collapsed, for_every_size, is_affine_map
from jtvm.schedules.template import Template

# The side of the largest square that is turned over in registers.
LARGEST_SQUARE = 8
# A smaller map stays in the L1 cache, and is quicker to compile as `rows`.
_SMALLEST_MAP = 1 << 13
# Each is a whole number of the widest vectors.
_BLOCKS = (64, 128, 256)


class Crossing(NamedTuple):
    """Vectors run `along` one loop. Some accesses are contiguous `down` another instead."""

    along: int
    down: int

    def turns(self, kernel: Kernel, access: Load | Store) -> bool:
        along, down = (kernel.stride(access.offset, n) for n in self)
        return down == 1 and along not in (0, 1)


def crossing_of(kernel: Kernel) -> Crossing | None:
    """For a collapsed map: the two loops, if each access is contiguous along one of them."""
    loops = range(len(kernel.extents))
    accesses = [access for access in kernel.accesses() if len(access.offset.axes) > 1]
    inner = [next((n for n in loops if kernel.stride(a.offset, n) == 1), None) for a in accesses]
    # Stores come last. On a tie, it is the loads that are turned.
    found = sorted(dict.fromkeys(reversed(inner)), key=lambda n: -inner.count(n))
    if len(found) != 2 or found[0] is None or found[1] is None:
        return None
    crossing = Crossing(found[0], found[1])
    return crossing if any(crossing.turns(kernel, access) for access in accesses) else None


class Transpose(Template):
    """Square blocks of side `block`, whose crossing operands are turned over through the cache."""

    name = "transpose"
    emitter = "jtvm.schedules.cpu.transposing"

    def takes(self, kernel: Kernel) -> bool:
        loops = range(len(kernel.extents))
        if kernel.reduced or kernel.is_scatter or estimated_volume(kernel, loops) < _SMALLEST_MAP:
            return False
        if any(store.guard != TRUE for store in kernel.stores) or not crossing_of(kernel):
            return False
        flat = collapsed(kernel)
        crossing = crossing_of(flat)
        return bool(
            crossing and all(estimated_volume(flat, [n]) >= LARGEST_SQUARE for n in crossing)
        )

    def prepare(self, kernel: Kernel) -> tuple[Kernel, tuple[int, ...]]:
        kernel = collapsed(kernel)
        return for_every_size(kernel) if is_affine_map(kernel) else (kernel, ())

    def default(self, kernel: Kernel, target: CpuTarget) -> dict[str, int]:
        return {"lanes": native_lanes(kernel, target), "block": _BLOCKS[0]}

    def space(self, kernel: Kernel, target: CpuTarget) -> dict[str, Sequence[int]]:
        return {"lanes": LANES, "block": _BLOCKS}
