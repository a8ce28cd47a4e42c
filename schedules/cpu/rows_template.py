"""The `rows` template, which takes whatever no other does. It needs no TVM."""

from __future__ import annotations

from collections.abc import Sequence

from jtvm.ir.integers import ceil_div, power_of_two_within
from jtvm.ir.kernel import Apply, Fold, Kernel, count_passes
from jtvm.schedules.cpu.lanes import LANES, native_lanes
from jtvm.schedules.cpu.target import CpuTarget
from jtvm.schedules.estimates import estimated_volume, formula_of, vectors_in_flight
from jtvm.schedules.loops import (
    collapsed,
    for_every_size,
    for_every_start,
    inner_stores,
    is_affine_map,
)
from jtvm.schedules.search_space import SearchSpace
from jtvm.schedules.template import Config, Template

# The elements of the vector loop that one task of `rows` takes.
VECTOR_BLOCK = 1024
# Reductions are cut the same way on every machine, so that sums do not depend on the threads.
_ENOUGH_TASKS = 64
_SMALLEST_PART = 1 << 14
# Below this, the leftover of a row is too large a part of it to be run one element at a time.
_SHORTEST_GENERAL_ROW = 64
_LONGEST_INNER_COLUMN = 64


def _vector_axes(kernel: Kernel) -> list[int]:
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


def _best_vector_axis(kernel: Kernel, lanes: int) -> int:
    """The loop along which vectors are cheapest, or -1 for none."""
    axes = reversed(_vector_axes(kernel))
    return min(axes, key=lambda axis: _cycles_in_vectors(kernel, axis, lanes), default=-1)


def _is_one_pass(kernel: Kernel) -> bool:
    return bool(kernel.folds) and count_passes(kernel.values, inner_stores(kernel)) == 1


def _longest_inner_column(kernel: Kernel, axis: int) -> int:
    """Each step of a maximum waits longer for the last, which wide rows let a stream hide."""
    combines = {value.combine for value in kernel.values if isinstance(value, Fold)}
    is_slow = combines <= {"maximum", "minimum"} and kernel.volume([axis]) >= VECTOR_BLOCK
    return _LONGEST_INNER_COLUMN // (8 if is_slow else 1)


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
        if last < 0 or not is_affine_map(kernel) or estimated_volume(kernel, [last]) < shortest:
            return kernel, ()
        is_contiguous = all(access.offset.stride(last) in (0, 1) for access in kernel.accesses())
        return for_every_size(kernel) if is_contiguous else (kernel, ())

    def default(self, kernel: Kernel, target: CpuTarget) -> dict[str, int]:
        lanes = native_lanes(kernel, target)
        axis = _best_vector_axis(kernel, lanes)
        config = {"vector_axis": axis, "lanes": lanes, "parts": 1, "stream": 0}
        if axis >= 0:
            # Several totals side by side hide the latency of adding to one.
            vectors = max(vectors_in_flight(kernel), 4 if axis in kernel.reduced else 1)
            while config["lanes"] < min(vectors * lanes, LANES[-1]):
                if estimated_volume(kernel, [axis]) < 4 * config["lanes"]:
                    break
                config["lanes"] *= 2
        row = kernel.volume(kernel.reduced)
        if _is_one_pass(kernel):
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
            "vector_axis": [-1, *_vector_axes(kernel)],
            "lanes": LANES,
        }
        if _is_one_pass(kernel):
            space |= {"parts": range(1, 257), "stream": (0, 1)}
        return space

    def search_space(self, kernel: Kernel, target: CpuTarget) -> SearchSpace:
        return _RowSearch(kernel, target)


class _RowSearch(SearchSpace):
    def __init__(self, kernel: Kernel, target: CpuTarget) -> None:
        self._kernel, self._threads = kernel, target.threads
        self._lanes = lanes = native_lanes(kernel, target)
        self._cycles = {n: _cycles_in_vectors(kernel, n, lanes) for n in _vector_axes(kernel)}
        candidates = {
            "vector_axis": list(self._cycles) or [-1],
            "lanes": [n for n in LANES if 2 * n >= lanes],
        }
        if _is_one_pass(kernel):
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
