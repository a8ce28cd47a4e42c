"""A contraction as a batch of matrix products, its tiles, and how long they should take.

It needs no TVM.
"""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jtvm.ir import expr
from jtvm.ir.dtypes import FLOATS, ITEMSIZE
from jtvm.ir.integers import ceil_div, power_of_two_from
from jtvm.ir.kernel import Kernel, Load, loads_of
from jtvm.schedules.cuda.spreading import in_lanes, is_vector, spread
from jtvm.schedules.cuda.target import SHARED_BYTES, VECTOR_BYTES, WARP, CudaTarget
from jtvm.schedules.loops import memory_order
from jtvm.schedules.template import Config

# The loops of a tiled kernel, after the lanes.
ROW, COLUMN, DEPTH, BATCH, PART = range(1, 6)
SIDES = (ROW, COLUMN)

# Each may then have all the registers that a thread can.
_MOST_THREADS = 256
_MOST_TOTAL_BYTES = 256
_SMALLEST_SIDE = 8
_LONGEST_SUM = 2048
_INDEX_REGISTERS, _TIGHT_REGISTERS = 24, 128

# The model counts microseconds. Its figures are a data centre GPU's, for one multiprocessor.
_LAUNCH, _MEMORY_LATENCY = 2.5, 0.5
_INSTRUCTIONS_PER_MICROSECOND = 220e3
_BYTES_PER_MICROSECOND = 20e3
_REGISTERS, _BUSY_THREADS = 1 << 16, 256


@dataclass(frozen=True)
class Tiles:
    """On either side, a block's results and a thread's. A block takes `depth` terms a step."""

    block: tuple[int, int]
    thread: tuple[int, int]
    depth: int
    parts: int
    itemsize: int

    def of_block(self, side: int) -> int:
        return self.block[SIDES.index(side)]

    def of_thread(self, side: int) -> int:
        return self.thread[SIDES.index(side)]

    @property
    def threads(self) -> int:
        return math.prod(self.block) // math.prod(self.thread)

    def run(self, side: int) -> int:
        """A thread's results lie in runs of one vector, between which come the other threads'."""
        return min(self.of_thread(side), VECTOR_BYTES // self.itemsize)

    def runs(self, side: int) -> int:
        return self.of_thread(side) // self.run(side)

    def start(self, side: int, thread: Any, run: Any) -> Any:
        """Where in the block a run starts, for the thread of that number along the side."""
        return run * (self.of_block(side) // self.runs(side)) + thread * self.run(side)

    def pitch(self, side: int) -> int:
        """From term to term in shared memory. The gap spreads a crosswise store over the banks."""
        return self.of_block(side) + VECTOR_BYTES // self.itemsize

    @property
    def shared_bytes(self) -> int:
        """One step is read while the next is written."""
        return 2 * self.depth * sum(map(self.pitch, SIDES)) * self.itemsize

    def config(self) -> dict[str, int]:
        knobs = ("block_rows", "block_columns", "thread_rows", "thread_columns", "block_depth")
        values = (*self.block, *self.thread, self.depth)
        return {**dict(zip(knobs, values, strict=True)), "parts": self.parts}


class Product:
    """`factors` has the value on either side. The result is contiguous along the columns."""

    def __init__(self, kernel: Kernel) -> None:
        contraction = kernel.contraction
        assert contraction
        self.kernel, self.fold = kernel, contraction.fold
        self._stored = [store.offset for store in kernel.stores]
        first, second = contraction.rows, contraction.columns
        for n in reversed(memory_order(kernel, kernel.kept, self._stored)):
            if n in kernel.value_axes[first] ^ kernel.value_axes[second]:
                first, second = (
                    (second, first) if n in kernel.value_axes[first] else (first, second)
                )
                break
        self.factors = {ROW: first, COLUMN: second}
        rows, columns = (kernel.value_axes[n] for n in (first, second))
        own = {ROW: rows - columns, COLUMN: columns - rows}
        self.loops = {side: self._ordered(own[side] & set(kernel.kept), [side]) for side in SIDES}
        self.loops[DEPTH] = self._ordered(frozenset(kernel.reduced), self._largest_first)
        self.loops[BATCH] = tuple(n for n in kernel.kept if n not in rows ^ columns)
        self.lengths = {role: kernel.volume(loops) for role, loops in self.loops.items()}
        self._load_counts = {side: len(self.loads(side)) for side in SIDES}
        dtype = kernel.values[self.fold].dtype
        # Narrow integers wrap to the same result.
        narrowest = "float32" if dtype in FLOATS else "int32"
        self.dtype = dtype if ITEMSIZE[dtype] >= 4 else narrowest

    def loads(self, side: int) -> dict[int, Load]:
        return loads_of(self.kernel.values, [self.factors[side]])

    @cached_property
    def _leaders(self) -> dict[int, int]:
        """Each factor's largest load, if it has any."""
        kernel = self.kernel
        return {
            side: max(loads, key=lambda n: (kernel.volume(kernel.axes_of(loads[n].offset)), n))
            for side in SIDES
            if (loads := self.loads(side))
        }

    @property
    def _largest_first(self) -> list[int]:
        return sorted(SIDES, key=lambda side: -self.kernel.volume(self.loops[side]))

    def _nearest(self, side: int) -> int | None:
        """The loop along which a factor's elements are nearest in memory."""
        if side not in self._leaders:
            return None
        offset = self.loads(side)[self._leaders[side]].offset
        linear = [n for n in sorted(offset.axes) if self.kernel.stride(offset, n)]
        return memory_order(self.kernel, linear, [offset])[-1] if linear else None

    def _ordered(self, loops: frozenset[int], sides: list[int]) -> tuple[int, ...]:
        """As in the first of these factors that is contiguous along them, or else in the result."""
        leaders = {side: self.loads(side)[n].offset for side, n in self._leaders.items()}
        contiguous = [leaders[side] for side in sides if self._nearest(side) in loops]
        offsets = [*contiguous, *self._stored, *leaders.values()]
        return tuple(memory_order(self.kernel, sorted(loops), offsets))

    def threaded(self, kernel: Kernel, role: int, lanes: int) -> Kernel:
        """With lanes along one role. A further, last loop of the kernel is over its parts."""
        loops = {**self.loops, PART: tuple(range(len(self.kernel.extents), len(kernel.extents)))}
        counts = {n: kernel.volume(loops[n]) // (lanes if n == role else 1) for n in sorted(loops)}
        positions = {
            loops[n]: in_lanes(n, count, lanes) if n == role else expr.axis(n, count)
            for n, count in counts.items()
        }
        return spread(kernel, positions, [lanes, *counts.values()], [DEPTH])

    def filling(self, side: int, tiles: Tiles) -> tuple[int, int]:
        """The role along which neighbouring threads read a factor, and their lanes."""
        role = DEPTH if self._nearest(side) in self.loops[DEPTH] else side
        each = max(tiles.of_block(side) * tiles.depth // tiles.threads, 1)
        lanes = math.gcd(self.lengths[role], VECTOR_BYTES // tiles.itemsize, each)
        while lanes > 1 and not self._is_read_in_vectors(side, role, lanes):
            lanes //= 2
        return role, lanes

    def _is_read_in_vectors(self, side: int, role: int, lanes: int) -> bool:
        threaded = self.threaded(self.kernel, role, lanes)
        leader = threaded.values[self._leaders.get(side, self.factors[side])]
        return isinstance(leader, Load) and is_vector(threaded, leader, lanes)

    def tiles(self, config: Config) -> Tiles:
        """The nearest to the config that can run, and in which no part is empty."""
        itemsize = ITEMSIZE[self.dtype]
        largest = [max(power_of_two_from(self.lengths[side]), _SMALLEST_SIDE) for side in SIDES]
        block = list(map(min, (config["block_rows"], config["block_columns"]), largest))
        thread = [config["thread_rows"], config["thread_columns"]]

        def halve_larger(sizes: list[int]) -> None:
            sizes[sizes[1] > sizes[0]] //= 2

        most_each = min(_MOST_TOTAL_BYTES // itemsize, math.prod(block) // WARP)
        while math.prod(thread) > most_each:
            halve_larger(thread)
        while math.prod(block) > _MOST_THREADS * math.prod(thread):
            halve_larger(block)
        depth = min(config["block_depth"], max(power_of_two_from(self.lengths[DEPTH]), 4))
        tiles = Tiles((block[0], block[1]), (thread[0], thread[1]), depth, 1, itemsize)
        while tiles.shared_bytes >= SHARED_BYTES:
            tiles = dataclasses.replace(tiles, depth=tiles.depth // 2)
        steps = self.steps(tiles)
        return dataclasses.replace(tiles, parts=ceil_div(steps, ceil_div(steps, config["parts"])))

    def steps(self, tiles: Tiles) -> int:
        """Those of one block."""
        return ceil_div(self.lengths[DEPTH], tiles.depth * tiles.parts)

    def counts(self, tiles: Tiles) -> dict[int, int]:
        """The blocks along each role."""
        sides = {side: ceil_div(self.lengths[side], tiles.of_block(side)) for side in SIDES}
        return {**sides, BATCH: self.lengths[BATCH], PART: tiles.parts}

    def is_long(self, tiles: Tiles) -> bool:
        """Whether one running total would drift, so that a thread keeps a second."""
        return self.dtype == "float32" and self.steps(tiles) * tiles.depth > _LONGEST_SUM

    def _registers(self, tiles: Tiles) -> int:
        totals = math.prod(tiles.thread) * (1 + self.is_long(tiles))
        fetched = sum(
            self._load_counts[side] * ceil_div(tiles.depth * tiles.of_block(side), tiles.threads)
            for side in SIDES
        )
        return tiles.itemsize // 4 * (totals + 2 * sum(tiles.thread) + fetched) + _INDEX_REGISTERS

    def resident(self, tiles: Tiles) -> int:
        """The blocks to make room for. Left alone, NVRTC takes a few registers too many."""
        is_tight = _TIGHT_REGISTERS * 3 // 4 < self._registers(tiles) <= _TIGHT_REGISTERS
        return _REGISTERS // _TIGHT_REGISTERS // tiles.threads if is_tight else 1

    def microseconds(self, tiles: Tiles, target: CudaTarget) -> float:
        units, words = target.multiprocessors, tiles.itemsize // 4
        turns = ceil_div(math.prod(self.counts(tiles).values()), units)
        totals, edges = math.prod(tiles.thread), sum(tiles.thread)
        filled = tiles.depth * sum(tiles.block) / tiles.threads
        resident = min(turns, max(_REGISTERS // self._registers(tiles) // tiles.threads, 1))
        # Shared memory serves a quarter as many threads at once as the arithmetic does.
        instructions = words * (tiles.depth * max(totals + edges / 2, 3 * edges) + 5 * filled) + 20
        computing = turns * max(tiles.threads, _BUSY_THREADS / resident) * instructions
        moving = turns * tiles.threads * filled * tiles.itemsize / 2
        step = (
            computing / _INSTRUCTIONS_PER_MICROSECOND,
            moving / _BYTES_PER_MICROSECOND,
            ceil_div(turns, resident) * _MEMORY_LATENCY,
        )
        results = self.kernel.volume(self.kernel.kept) * tiles.itemsize
        partials = _LAUNCH + 2 * tiles.parts * results / (_BYTES_PER_MICROSECOND * units)
        own = (self.steps(tiles) + 1) * (max(step) + 0.1 * sum(step))
        return _LAUNCH + own + partials * (tiles.parts > 1)
