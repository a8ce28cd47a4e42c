"""The CPU's templates, apart from the contraction's, and the choice among them all."""

from __future__ import annotations

import re
from collections.abc import Sequence

from jtvm.ir.integers import ceil_div, power_of_two_within
from jtvm.ir.kernel import Apply, Fold, Kernel, count_passes
from jtvm.schedules.cpu.along import Scanning, Sorting
from jtvm.schedules.cpu.crossing import Transpose
from jtvm.schedules.cpu.lanes import LANES, native_lanes
from jtvm.schedules.cpu.sliding import Windows
from jtvm.schedules.cpu.stencils import Stencil
from jtvm.schedules.cpu.tiling import TiledContraction
from jtvm.schedules.loops import (
    collapsed,
    estimated_volume,
    for_every_size,
    for_every_start,
    formula_of,
    inner_stores,
    is_affine_map,
    vectors_in_flight,
    with_one_loop,
)
from jtvm.schedules.search_space import SearchSpace
from jtvm.schedules.template import Config, CpuTarget, Template

# The elements of the vector loop that one task of `rows` takes.
VECTOR_BLOCK = 1024
# Reductions are cut the same way on every machine, so that sums do not depend on the threads.
_ENOUGH_TASKS = 64
_SMALLEST_PART = 1 << 14
# Below this, the leftover of a row is too large a part of it to be run one element at a time.
_SHORTEST_GENERAL_ROW = 64
_LONGEST_INNER_COLUMN = 64


def vector_axes(kernel: Kernel) -> list[int]:
    """The loops that can run in the lanes of a vector."""
    if not kernel.is_scatter:
        return list(range(len(kernel.extents)))
    guarded = frozenset().union(*(kernel.axes_of(store.guard) for store in kernel.stores))
    return [n for n in kernel.kept if n not in guarded]


def _cycles_in_vectors(kernel: Kernel, axis: int, lanes: int) -> float:
    """The cycles for each point, by how full the vectors along a loop are and what they gather."""
    extent, row = estimated_volume(kernel, [axis]), estimated_volume(kernel, kernel.reduced)
    per_vector: float = 1 + sum(isinstance(value, Apply) for value in kernel.values)
    for access in kernel.accesses():
        axes = kernel.axes_of(access.offset)
        runs = 1 if not axes.isdisjoint(kernel.reduced) or not kernel.reduced else 1 / row
        gathers = kernel.stride(access.offset, axis) not in (0, 1)
        per_vector += runs * (1.5 * min(lanes, extent) if gathers else 1)
    joining_lanes = 12 * len(kernel.folds) / row if axis in kernel.reduced else 0
    return per_vector * ceil_div(extent, lanes) / extent + joining_lanes


def best_vector_axis(kernel: Kernel, lanes: int) -> int:
    """The loop along which vectors are cheapest, or -1 for none."""
    axes = reversed(vector_axes(kernel))
    return min(axes, key=lambda axis: _cycles_in_vectors(kernel, axis, lanes), default=-1)


def is_one_pass(kernel: Kernel) -> bool:
    return bool(kernel.folds) and count_passes(kernel.values, inner_stores(kernel)) == 1


def _longest_inner_column(kernel: Kernel, axis: int) -> int:
    """Each step of a maximum waits longer for the last, which wide rows let a stream hide."""
    combines = {value.combine for value in kernel.values if isinstance(value, Fold)}
    is_slow = combines <= {"maximum", "minimum"} and kernel.volume([axis]) >= VECTOR_BLOCK
    return _LONGEST_INNER_COLUMN // (8 if is_slow else 1)


class Elementwise(Template):
    """One loop of any length over contiguous operands: tensor expressions, vectorised."""

    name = "elementwise"
    emitter = "jtvm.schedules.cpu.elementwise"

    def takes(self, kernel: Kernel) -> bool:
        if not is_affine_map(kernel):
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


class Rows(Template):
    """Maps, scatters and reductions of any number of passes, with vectors along one loop.

    `parts` cuts a one-pass reduction among threads. With `stream`, totals along a kept vector
    loop live in an array, so that the reduced loops can run outside it, in the order of memory.
    """

    name = "rows"
    emitter = "jtvm.schedules.cpu.rows"

    def takes(self, kernel: Kernel) -> bool:
        return True

    def emits_for_threads(self, kernel: Kernel) -> bool:
        return kernel.is_scatter

    def prepare(self, kernel: Kernel) -> tuple[Kernel, tuple[int, ...]]:
        kernel = collapsed(kernel)
        if kernel.is_scatter and not kernel.reduced:
            return for_every_start(kernel)
        last = len(kernel.extents) - 1
        # Each further outer loop adds to what a row costs to find.
        shortest = _SHORTEST_GENERAL_ROW * max(last, 1)
        if not is_affine_map(kernel) or estimated_volume(kernel, [last]) < shortest:
            return kernel, ()
        is_contiguous = all(access.offset.stride(last) in (0, 1) for access in kernel.accesses())
        return for_every_size(kernel) if is_contiguous else (kernel, ())

    def default(self, kernel: Kernel, target: CpuTarget) -> dict[str, int]:
        lanes = native_lanes(kernel, target)
        axis = best_vector_axis(kernel, lanes)
        config = {"vector_axis": axis, "lanes": lanes, "parts": 1, "stream": 0}
        if axis >= 0:
            # Several totals side by side hide the latency of adding to one.
            vectors = max(vectors_in_flight(kernel), 4 if axis in kernel.reduced else 1)
            while config["lanes"] < min(vectors * lanes, LANES[-1]):
                if estimated_volume(kernel, [axis]) < 4 * config["lanes"]:
                    break
                config["lanes"] *= 2
        row = kernel.volume(kernel.reduced)
        if is_one_pass(kernel):
            config["stream"] = int(
                axis in kernel.kept and row > _longest_inner_column(kernel, axis)
            )
            tasks = kernel.volume(n for n in kernel.kept if n != axis)
            if axis in kernel.kept:
                tasks *= ceil_div(kernel.volume([axis]), VECTOR_BLOCK)
            largest = row * kernel.volume(kernel.kept) // tasks // _SMALLEST_PART
            parts = max(1, min(_ENOUGH_TASKS // tasks, largest, row // 32))
            # Fewer parts that are contiguous beat more that take a little of every row.
            extents = (kernel.volume([n]) for n in kernel.reduced)
            config["parts"] = min(parts, next((n for n in extents if n >= min(parts, 8)), 1))
        return config

    def space(self, kernel: Kernel, target: CpuTarget) -> dict[str, Sequence[int]]:
        space: dict[str, Sequence[int]] = {
            "vector_axis": [-1, *vector_axes(kernel)],
            "lanes": LANES,
        }
        if is_one_pass(kernel):
            space |= {"parts": range(1, 257), "stream": (0, 1)}
        return space

    def search_space(self, kernel: Kernel, target: CpuTarget) -> SearchSpace:
        return _RowSearch(kernel, target)


class _RowSearch(SearchSpace):
    def __init__(self, kernel: Kernel, target: CpuTarget) -> None:
        self._kernel, self._threads = kernel, target.threads
        self._lanes = lanes = native_lanes(kernel, target)
        self._cycles = {n: _cycles_in_vectors(kernel, n, lanes) for n in vector_axes(kernel)}
        candidates = {
            "vector_axis": list(self._cycles) or [-1],
            "lanes": [n for n in LANES if 2 * n >= lanes],
        }
        if is_one_pass(kernel):
            parts = [n for n in LANES if n == 1 or 8 * n <= kernel.volume(kernel.reduced)]
            candidates |= {"parts": parts, "stream": [0, 1]}
        super().__init__(candidates, formula_of(kernel))

    def effective(self, config: Config) -> Config:
        axis = config["vector_axis"]
        extent = estimated_volume(self._kernel, [axis]) if axis >= 0 else 1
        return {
            **config,
            "lanes": min(config["lanes"], power_of_two_within(extent)),
            "stream": config["stream"] if axis in self._kernel.kept else 0,
        }

    def cycles(self, config: Config) -> float:
        kernel, config = self._kernel, self.effective(config)
        axis, lanes = config["vector_axis"], config["lanes"]
        cycles = self._cycles.get(axis, 1.0) * max(self._lanes / lanes, 1)
        tasks = config["parts"] * estimated_volume(kernel, (n for n in kernel.kept if n != axis))
        if axis in kernel.kept:
            block = VECTOR_BLOCK if config["stream"] else lanes
            tasks *= ceil_div(estimated_volume(kernel, [axis]), block)
        return cycles * ceil_div(tasks, self._threads) / tasks


_LOOP_KNOB = re.compile(r"(split|order)[0-9]+")


class LoopNest(Template):
    """A map or a reduction as plain tensor expressions over its logical loops.

    `splitN=s` cuts loop N into blocks of `s`, and the inner loop takes the next free number.
    Loops are placed in the order of their numbers, loop N going `orderN` places before the end.
    """

    name = "loop_nest"
    emitter = "jtvm.schedules.cpu.loop_nest"
    # It writes its outputs one after another.
    can_overwrite = False

    def takes(self, kernel: Kernel) -> bool:
        return not (kernel.is_scatter or kernel.along_row)

    def prepare(self, kernel: Kernel) -> tuple[Kernel, tuple[int, ...]]:
        return kernel, ()

    def default(self, kernel: Kernel, target: CpuTarget) -> dict[str, int]:
        return {}

    def space(self, kernel: Kernel, target: CpuTarget) -> dict[str, Sequence[int]]:
        loops = len(kernel.extents)
        splits = {f"split{n}": range(1, 1 << 31) for n in range(loops)}
        return {**splits, **{f"order{n}": range(n + 1) for n in range(2 * loops)}}

    def search_space(self, kernel: Kernel, target: CpuTarget) -> SearchSpace:
        """Empty: the named tuners propose its candidates."""
        return SearchSpace({})


LOOP_NEST = LoopNest()
TEMPLATES: tuple[Template, ...] = (
    Sorting(),
    Scanning(),
    TiledContraction(),
    Elementwise(),
    Windows(),
    Stencil(),
    Transpose(),
    Rows(),
)


def wants_loop_nest(options: Config) -> bool:
    return any(_LOOP_KNOB.fullmatch(knob) for knob in options)


def templates_for(options: Config, plain: bool) -> tuple[Template, ...]:
    """The templates that generate code, in the order in which they are offered a kernel."""
    return (LOOP_NEST, *TEMPLATES) if plain or wants_loop_nest(options) else TEMPLATES
