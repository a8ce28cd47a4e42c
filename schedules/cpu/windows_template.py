"""The `windows` template: depthwise convolution, pooling, and their gradients. It needs no TVM."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from jtvm.ir.dtypes import FLOATS
from jtvm.ir.expr import TRUE, Expr
from jtvm.ir.integers import ceil_div, power_of_two_within
from jtvm.ir.kernel import Fold, Kernel, Load
from jtvm.ir.sizes import typical
from jtvm.schedules.cpu.lanes import LANES, native_lanes
from jtvm.schedules.cpu.target import CpuTarget
from jtvm.schedules.estimates import estimated_volume
from jtvm.schedules.loops import collapsed, inner_stores
from jtvm.schedules.search_space import SearchSpace
from jtvm.schedules.template import Template

MOST_TAPS = 64
FEWEST_CHANNELS = 8
_TILES = range(1, 9)
# The remainders of a stride, which are unrolled with the taps.
_MOST_PHASES = 16
# Bounds the code of one tile, and so the time that it takes to compile.
_MOST_UNROLLED_TERMS = 128
# A part is long enough to repay its totals, and short enough for totals in float32.
_SHORTEST_PART, _LONGEST_PART = 128, 4096
_ENOUGH_PARTS = 64


def overlaps(
    offset: Expr, extents: Sequence[int], reduced: Collection[int]
) -> list[tuple[int, int]]:
    """The pairs of a kept and a reduced loop that walk over the same memory, finest first."""
    steps = {n: step for n in sorted(offset.axes) if (step := abs(typical(offset.stride(n)) or 0))}
    reach = {n: step * (typical(extents[n]) - 1) for n, step in steps.items()}
    pairs = [
        (a, b)
        for a in steps
        for b in steps
        if a not in reduced and b in reduced and steps[a] <= reach[b] and steps[b] <= reach[a]
    ]
    return sorted(pairs, key=lambda pair: steps[pair[0]] + steps[pair[1]])


@dataclass(frozen=True)
class Sliding:
    """The roles of a kernel's loops.

    Vectors run along `channel`, and a tile takes a few steps of `across`. The `short` loops are
    unrolled. If `across` is reduced, the kernel sums over all windows, as a filter's gradient does.
    """

    channel: int
    across: int
    short: tuple[int, ...]
    outer: tuple[int, ...]
    is_sum: bool


def _is_at_most(kernel: Kernel, axes: Iterable[int], limit: int) -> bool:
    volume = kernel.volume(axes)
    return isinstance(volume, int) and volume <= limit


def _sliding_loads(kernel: Kernel) -> list[tuple[Load, list[tuple[int, int]]]]:
    extents = kernel.lengths
    loads = (value for value in kernel.values if isinstance(value, Load))
    return [(x, pairs) for x in loads if (pairs := overlaps(x.offset, extents, kernel.reduced))]


def _is_one_float_sum(kernel: Kernel) -> bool:
    fold, *others = (kernel.values[n] for n in kernel.folds)
    return isinstance(fold, Fold) and fold.combine == "add" and fold.dtype in FLOATS and not others


def sliding_of(kernel: Kernel) -> Sliding | None:
    """For a collapsed kernel. None unless it reads overlapping windows, channels innermost."""
    loads = _sliding_loads(kernel)
    if not loads or inner_stores(kernel) or any(store.guard != TRUE for store in kernel.stores):
        return None
    image, pairs = loads[0]
    guarded = frozenset().union(*(kernel.axes_of(access.guard) for access in kernel.accesses()))
    channel = next((n for n in kernel.kept if kernel.stride(image.offset, n) == 1), None)
    if channel is None or channel in guarded:
        return None
    channels = kernel.volume([channel])
    if not isinstance(channels, int) or channels < FEWEST_CHANNELS:
        return None
    others = [n for n in kernel.kept if n != channel]
    is_sum = not _is_at_most(kernel, kernel.reduced, MOST_TAPS)
    if is_sum:
        if not _is_one_float_sum(kernel) or not _is_at_most(kernel, others, MOST_TAPS):
            return None
        short, positions = others, [b for a, b in pairs if a != channel]
    else:
        if any(kernel.stride(store.offset, channel) != 1 for store in kernel.stores):
            return None
        phases = [n for n in others if not kernel.stride(image.offset, n)]
        short = [*(phases if _is_at_most(kernel, phases, _MOST_PHASES) else ()), *kernel.reduced]
        positions = [a for a, _ in pairs if a != channel]
    if not positions or not _is_at_most(kernel, short, _MOST_UNROLLED_TERMS):
        return None
    inner = {channel, positions[0], *short}
    outer = tuple(n for n in range(len(kernel.extents)) if n not in inner)
    return Sliding(channel, positions[0], tuple(short), outer, is_sum)


def _best_tile(kernel: Kernel, sliding: Sliding, target: CpuTarget) -> int:
    """A tile needs a register for each result and about as many for the pixels that they share."""
    terms = kernel.volume(sliding.short) * len(kernel.folds)
    longest = min(target.vector_registers // 2 - 3, _MOST_UNROLLED_TERMS // terms)
    width = estimated_volume(kernel, [sliding.across])

    def cycles(tile: int) -> int:
        """Loading the weights and the margin costs about two results."""
        return width + 2 * (width // tile + width % tile)

    return min((tile for tile in _TILES if tile <= max(longest, 1)), key=cycles)


class Windows(Template):
    """Reductions over overlapping windows, with the taps unrolled for a `tile` of neighbours.

    `parts` cuts a sum over all the windows among threads.
    """

    name = "windows"
    emitter = "jtvm.schedules.cpu.windows"

    def takes(self, kernel: Kernel) -> bool:
        if kernel.is_scatter or not kernel.folds or not _sliding_loads(kernel):
            return False
        return sliding_of(collapsed(kernel)) is not None

    def default(self, kernel: Kernel, target: CpuTarget) -> dict[str, int]:
        config = {"lanes": native_lanes(kernel, target), "tile": 1, "parts": 1}
        if sliding := sliding_of(kernel):
            config["tile"] = _best_tile(kernel, sliding, target)
            terms = estimated_volume(kernel, kernel.reduced)
            parts = min(power_of_two_within(terms // _SHORTEST_PART), _ENOUGH_PARTS)
            config["parts"] = max(parts, terms // _LONGEST_PART)
        return config

    def space(self, kernel: Kernel, target: CpuTarget) -> dict[str, Sequence[int]]:
        space: dict[str, Sequence[int]] = {"lanes": LANES, "tile": _TILES}
        sliding = sliding_of(kernel)
        return space | {"parts": range(1, 1 << 20)} if sliding and sliding.is_sum else space

    def search_space(self, kernel: Kernel, target: CpuTarget) -> SearchSpace:
        default = self.default(kernel, target)
        lanes, parts = default["lanes"], default["parts"]
        candidates = {"lanes": [n for n in LANES if lanes <= n <= 2 * lanes], "tile": list(_TILES)}
        if "parts" in self.space(kernel, target):
            candidates["parts"] = sorted({ceil_div(parts, 2), parts, 2 * parts})
        return SearchSpace(candidates, f"{self.name} {len(candidates)}")
