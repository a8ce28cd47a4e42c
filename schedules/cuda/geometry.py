"""How the threads of a GPU share a reduction, and how long that should take. It needs no TVM."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

from jtvm.ir.dtypes import ITEMSIZE
from jtvm.ir.integers import ceil_div, power_of_two_from
from jtvm.ir.kernel import Kernel, Load, Store, count_passes
from jtvm.schedules.cuda.target import SHARED_BYTES, WARP, CudaTarget
from jtvm.schedules.estimates import cost_per_point
from jtvm.schedules.loops import inner_stores
from jtvm.schedules.template import Config

# A row of up to so many elements for each thread stays in registers from pass to pass.
MOST_HELD = 32
_MOST_UNROLLED = 16

# The model counts microseconds. Its figures are a data centre GPU's, for one multiprocessor.
_LAUNCH = 2.5
_MEMORY_LATENCY = 0.6
_SHUFFLE, _BARRIERS = 0.02, 0.15
_BYTES_PER_MICROSECOND = 20e3
_INSTRUCTIONS_PER_MICROSECOND = 150e3
_RESIDENT_THREADS = 1536
_CACHED_BYTES = 200e3
_SECTOR_BYTES = 32
_INSTRUCTIONS_PER_STEP = 10


@dataclass(frozen=True)
class Geometry:
    """A *row* is what is folded into one result. `row_threads` of a block's `threads` share one.

    With `columns`, neighbouring threads and their lanes take neighbouring rows, and otherwise
    neighbouring elements of one row. Each row is dealt out among `parts` blocks.
    """

    rows: int
    length: int
    threads: int
    row_threads: int
    lanes: int
    parts: int
    columns: bool

    @property
    def kept_lanes(self) -> int:
        return self.lanes if self.columns else 1

    @property
    def reduced_lanes(self) -> int:
        return 1 if self.columns else self.lanes

    @property
    def kept_threads(self) -> int:
        return self.threads // self.row_threads

    @property
    def kept_blocks(self) -> int:
        return ceil_div(self.rows // self.kept_lanes, self.kept_threads)

    @property
    def steps(self) -> int:
        """The vectors that a thread takes in one pass."""
        return ceil_div(self.length // self.reduced_lanes, self.row_threads * self.parts)

    @property
    def unrolled(self) -> int:
        """The steps whose loads are in flight together."""
        steps = max(self.steps, 1)
        if steps * self.lanes <= _MOST_UNROLLED:
            return steps
        most = min(_MOST_UNROLLED // self.lanes, 8)
        return min(range(most // 2, most + 1), key=lambda n: (8 * (-steps % n) > steps, -n))

    @property
    def distances(self) -> list[int]:
        """Those between the threads of a warp that share a row."""
        nearest = self.kept_threads if self.columns else 1
        stop = min(nearest * self.row_threads, WARP)
        return [1 << n for n in range(nearest.bit_length() - 1, stop.bit_length() - 1)]

    @property
    def groups(self) -> int:
        """The totals of a row that are left after the shuffles, and meet in shared memory."""
        return self.row_threads >> len(self.distances)

    @property
    def shared_totals(self) -> int:
        return self.groups * self.kept_threads * self.kept_lanes if self.groups > 1 else 0

    def config(self) -> dict[str, int]:
        knobs = ("threads", "row_threads", "lanes", "parts", "columns")
        return {knob: int(getattr(self, knob)) for knob in knobs}


class Reduction:
    """The facts of a kernel that its geometry depends on."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self.rows, self.length = kernel.volume(kernel.kept), kernel.volume(kernel.reduced)
        self.passes = count_passes(kernel.values, inner_stores(kernel))
        dtypes = {kernel.values[n].dtype for n in kernel.folds}
        self._total_bytes = sum(max(ITEMSIZE[dtype], 4) for dtype in dtypes)

    def geometry(self, config: Config) -> Geometry:
        """The nearest to the config that can run."""
        threads, columns = config["threads"], bool(config["columns"])
        row_threads = min(config["row_threads"], threads, power_of_two_from(self.length))
        lanes = math.gcd(config["lanes"], self.rows if columns else self.length)
        while columns and row_threads > 1 and threads * lanes * self._total_bytes > SHARED_BYTES:
            lanes //= 2
        most_parts = self.length // (1 if columns else lanes) // row_threads
        parts = max(min(config["parts"], most_parts), 1) if self._kernel.folds else 1
        return Geometry(self.rows, self.length, threads, row_threads, lanes, parts, columns)

    @cached_property
    def _instructions(self) -> int:
        return cost_per_point(self._kernel)

    @cached_property
    def _walks(self) -> list[list[tuple[int, int, int]]]:
        """Along a row, and across rows: each large access's item size, stride and loop's extent."""
        kernel, walks = self._kernel, []
        accesses: list[Load | Store] = [
            access
            for access in kernel.accesses()
            if not kernel.axes_of(access.offset).isdisjoint(kernel.reduced)
        ]
        for loops in (kernel.reduced, kernel.kept):
            walk = []
            for access in accesses:
                stride = kernel.stride(access.offset, loops[-1]) if loops else None
                itemsize = ITEMSIZE[kernel.operands[access.operand].dtype]
                distance = _SECTOR_BYTES if stride is None else abs(stride)
                walk.append((itemsize, distance, kernel.volume(loops[-1:])))
            walks.append(walk)
        return walks

    def _bytes_per_point(self, geometry: Geometry) -> float:
        """Memory is read in sectors, so a narrow or strided walk moves more than it uses."""
        width = geometry.lanes * (
            geometry.kept_threads if geometry.columns else geometry.row_threads
        )
        total = 0.0
        for itemsize, stride, extent in self._walks[geometry.columns]:
            run = min(width, extent)
            moved = max(min(stride * itemsize, _SECTOR_BYTES), 2 * _SECTOR_BYTES / run)
            total += min(moved, _SECTOR_BYTES) if stride else itemsize / run
        return total

    def microseconds(self, geometry: Geometry, target: CudaTarget) -> float:
        g, passes, units = geometry, self.passes, target.multiprocessors
        blocks, folds = g.kept_blocks * g.parts, len(self._kernel.folds)
        threads = blocks * g.threads
        waves = ceil_div(blocks, units * (_RESIDENT_THREADS // g.threads))
        reads: float = passes
        if g.parts == 1 and g.steps * g.lanes <= MOST_HELD:
            reads = 1
        elif g.parts == 1:
            resident = min(threads / units, _RESIDENT_THREADS)
            is_cached = resident * g.steps * g.lanes * 4 <= _CACHED_BYTES
            reads = 1 + (passes - 1) * (0.3 if is_cached else 1)
        busy = min(blocks / units, 1) * units
        traffic = self.rows * self.length * self._bytes_per_point(g) * reads
        moving = traffic / (_BYTES_PER_MICROSECOND * min(1.5 * busy, units))
        joins = folds * g.kept_lanes * (len(g.distances) + (g.groups > 1) * (g.groups + 4))
        work = (
            g.steps * (g.lanes * self._instructions + _INSTRUCTIONS_PER_STEP * passes) + 3 * joins
        )
        computing = threads * (work + 30) / (_INSTRUCTIONS_PER_MICROSECOND * busy)
        joining = folds * (_SHUFFLE * len(g.distances) + _BARRIERS * (g.groups > 1))
        waiting = waves * (reads * ceil_div(g.steps, g.unrolled) * _MEMORY_LATENCY + joining)
        times = (moving, computing, waiting)
        partials = 2 * folds * 4 * self.rows * g.parts / (_BYTES_PER_MICROSECOND * units)
        further = (passes * _LAUNCH * (1 + (passes > 1)) + partials) * (g.parts > 1)
        return _LAUNCH + further + max(times) + 0.2 * sum(times)
