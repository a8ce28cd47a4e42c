"""The `stencil` template: sums over windows that `windows` does not take. It needs no TVM."""

from __future__ import annotations

import dataclasses
import itertools
import operator
from collections.abc import Sequence

from jtvm.ir import expr
from jtvm.ir.dtypes import FLOATS
from jtvm.ir.expr import TRUE
from jtvm.ir.integers import power_of_two_within
from jtvm.ir.kernel import Fold, Kernel, Load, Renaming, Store, Value, loads_of
from jtvm.schedules.cpu.lanes import LANES, native_lanes
from jtvm.schedules.cpu.target import CpuTarget
from jtvm.schedules.cpu.windows_template import overlaps
from jtvm.schedules.estimates import estimated_volume, formula_of
from jtvm.schedules.loops import collapsed, inner_stores
from jtvm.schedules.search_space import SearchSpace
from jtvm.schedules.template import Config, Template

_TILES = range(1, 13)
_SHORTEST_VECTOR_LOOP = 8
_SPARE_REGISTERS = 4
# Fewer totals than this wait for each other's additions.
_TOTALS_IN_FLIGHT = 4


def _term_loads(kernel: Kernel) -> list[Load]:
    """What the one sum of a kernel reads."""
    fold = kernel.values[kernel.folds[0]]
    assert isinstance(fold, Fold)
    return list(loads_of(kernel.values, [fold.source]).values())


def vector_axis(kernel: Kernel) -> int | None:
    """The longest loop along which the terms are read in whole vectors."""
    loads, axes = _term_loads(kernel), []
    for n in range(len(kernel.extents)):
        strides = {kernel.stride(load.offset, n) for load in loads}
        if 1 in strides and strides <= {0, 1}:
            axes.append((estimated_volume(kernel, [n]), n))
    extent, axis = max(axes, default=(0, 0))
    return axis if extent >= _SHORTEST_VECTOR_LOOP else None


def _slides(kernel: Kernel, load: Load) -> bool:
    """Whether two loops, of any kind, walk over the same memory."""
    extents = kernel.lengths
    return any(overlaps(load.offset, extents, [n]) for n in load.offset.axes)


def tile_of(kernel: Kernel, config: Config) -> int:
    """The most steps, up to `tile`, that divide the tile's loop. 1 if that cannot be tiled."""
    axis = config["tile_axis"]
    extent = kernel.volume([axis])
    if axis in kernel.reduced or axis == vector_axis(kernel) or not isinstance(extent, int):
        return 1
    return max(n for n in range(1, config["tile"] + 1) if extent % n == 0)


def jammed(kernel: Kernel, axis: int, tile: int) -> Kernel:
    """Each step of a kept loop computes `tile` results, which share what does not depend on it."""
    extents = kernel.lengths
    extents[axis] //= tile
    axes = expr.axes_of(extents)
    values: list[Value] = []
    stores: list[Store] = []
    numbers: dict[int, int] = {}
    for step in range(tile):
        place = (*axes[:axis], axes[axis] * tile + step, *axes[axis + 1 :])
        renaming = Renaming(numbers, operator.methodcaller("substitute", place))
        for n, value in enumerate(kernel.values):
            if n not in numbers or axis in kernel.value_axes[n]:
                values.append(renaming.value(value))
                numbers[n] = len(values) - 1
        stores += map(renaming.store, kernel.stores)
    return dataclasses.replace(
        kernel, extents=tuple(map(expr.const, extents)), values=tuple(values), stores=tuple(stores)
    )


class _StencilSearch(SearchSpace):
    def __init__(self, kernel: Kernel, target: CpuTarget) -> None:
        self._kernel, self._target = kernel, target
        self._lanes = native_lanes(kernel, target)
        self._axis, self._loads = vector_axis(kernel) or 0, _term_loads(kernel)
        self._width = estimated_volume(kernel, [self._axis])
        lanes = [n for n in LANES if n >= self._lanes]
        candidates = {"lanes": lanes, "tile": list(_TILES), "tile_axis": list(kernel.kept)}
        super().__init__(candidates, f"stencil {formula_of(kernel)}")

    def effective(self, config: Config) -> Config:
        tile = tile_of(self._kernel, config)
        return {
            "lanes": min(config["lanes"], power_of_two_within(self._width)),
            "tile": tile,
            "tile_axis": config["tile_axis"] if tile > 1 else self._kernel.kept[0],
        }

    def cycles(self, config: Config) -> float:
        """About the loads for each term, with a price on too few totals and on too many."""
        config = self.effective(config)
        tile, vectors = config["tile"], max(config["lanes"] // self._lanes, 1)
        loads = 0.0
        for load in self._loads:
            step = self._kernel.stride(load.offset, config["tile_axis"])
            # Neighbouring windows read the same lines of the cache.
            share = 1 / tile if step == 0 else 0.5 if tile > 1 and step in (1, -1) else 1
            loads += share if self._kernel.stride(load.offset, self._axis) else share / vectors
        totals = tile * vectors
        spilled = max(totals + _SPARE_REGISTERS - self._target.vector_registers, 0)
        leftover = self._width % config["lanes"] / self._width
        return loads + _TOTALS_IN_FLIGHT / totals / 4 + 2 * spilled / totals + leftover


class Stencil(Template):
    """A sum of terms from overlapping windows, as in a cost volume or a wide filter.

    The totals of `lanes` neighbours, at `tile` steps of the loop `tile_axis`, stay in registers.
    """

    name = "stencil"
    emitter = "jtvm.schedules.cpu.stencil"

    def takes(self, kernel: Kernel) -> bool:
        if kernel.is_scatter or len(kernel.folds) != 1 or inner_stores(kernel):
            return False
        fold, loads = kernel.values[kernel.folds[0]], _term_loads(kernel)
        if not isinstance(fold, Fold) or fold.combine != "add" or fold.dtype not in FLOATS:
            return False
        if len(loads) < 2 or any(load.guard != TRUE for load in loads):
            return False
        # Threads share only the results.
        if estimated_volume(kernel, kernel.kept) < estimated_volume(kernel, kernel.reduced):
            return False
        is_sliding = any(_slides(kernel, load) for load in loads)
        return is_sliding and bool(kernel.kept) and vector_axis(collapsed(kernel)) is not None

    def default(self, kernel: Kernel, target: CpuTarget) -> dict[str, int]:
        search = _StencilSearch(kernel, target)
        choices = itertools.product(*search.candidates.values())
        configs = (dict(zip(search.candidates, choice, strict=True)) for choice in choices)
        return dict(search.effective(min(configs, key=search.cycles)))

    def space(self, kernel: Kernel, target: CpuTarget) -> dict[str, Sequence[int]]:
        return {"lanes": LANES, "tile": _TILES, "tile_axis": range(len(kernel.extents))}

    def search_space(self, kernel: Kernel, target: CpuTarget) -> SearchSpace:
        return _StencilSearch(kernel, target)
