"""The templates for sorts and scans on a GPU. No block ever waits for another."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from jtvm.ir.dtypes import ITEMSIZE
from jtvm.ir.integers import ceil_div, power_of_two_from
from jtvm.ir.kernel import Kernel, Order, Prefix
from jtvm.schedules.along import key_type, prefix_of, row_loop
from jtvm.schedules.cuda.geometry import Geometry
from jtvm.schedules.cuda.spreading import widest_lanes
from jtvm.schedules.cuda.target import SHARED_BYTES, WARP, CudaTarget
from jtvm.schedules.cuda.template import POWERS, THREADS, CudaTemplate
from jtvm.schedules.search_space import SearchSpace
from jtvm.schedules.template import Config

_ITEMS = (1, 2, 4, 8, 16)
# The threads that keep one multiprocessor's memory busy.
_BUSY_THREADS = 1024
_LONGEST_TILE = 4096
# Parts cost two more launches, which take about as long as so many turns of a block.
_TURNS_WORTH_PARTS = 8


class _Search(SearchSpace):
    def __init__(
        self,
        candidates: Mapping[str, Sequence[int]],
        family: str,
        kernel: Kernel,
        effective: Callable[[Config], Config],
    ) -> None:
        super().__init__(candidates, family)
        self.shape = (kernel.volume(kernel.kept), kernel.volume(kernel.reduced))
        self._effective = effective

    def effective(self, config: Config) -> Config:
        return self._effective(config)


@dataclass(frozen=True)
class Tiling:
    """A block sorts a *tile*, `items` for each of its threads: several rows, or a piece of one.

    Rows are padded to whole runs, with keys that sort last.
    """

    rows: int
    length: int
    threads: int
    items: int

    @staticmethod
    def of(kernel: Kernel, config: Config) -> Tiling:
        """The nearest to the config that shared memory has room for."""
        rows, length = kernel.volume(kernel.kept), kernel.volume(kernel.reduced)
        items = min(config["items"], power_of_two_from(length))
        tiling = Tiling(rows, length, config["threads"], items)
        item_bytes = ITEMSIZE[key_type(kernel)] + ITEMSIZE[tiling.place_type]
        while tiling.shared_items * item_bytes >= SHARED_BYTES:
            tiling = dataclasses.replace(tiling, items=tiling.items // 2)
        return tiling

    @property
    def place_type(self) -> str:
        return "int32" if self.length + _LONGEST_TILE < 2**31 else "int64"

    @property
    def tile(self) -> int:
        return self.threads * self.items

    @property
    def shared_items(self) -> int:
        """With a gap after each warp's worth, and one that a merge looks at behind the last."""
        return self.tile + self.tile // WARP + 1

    @property
    def run(self) -> int:
        """What the first launch leaves sorted."""
        return min(power_of_two_from(self.length), self.tile)

    @property
    def padded(self) -> int:
        return ceil_div(self.length, self.run) * self.run

    @property
    def blocks(self) -> int:
        return ceil_div(self.rows * self.padded, self.tile)

    @property
    def levels(self) -> int:
        """The further launches, each of which merges runs in pairs."""
        return (self.padded // self.run - 1).bit_length()

    def config(self) -> dict[str, int]:
        return {"threads": self.threads, "items": self.items}


class Sorting(CudaTemplate):
    """A merge sort: in registers, then in shared memory, then from launch to launch."""

    name = "cuda_sort"
    emitter = "jtvm.schedules.cuda.sorting"

    def takes(self, kernel: Kernel) -> bool:
        return isinstance(kernel.along_row, Order)

    def default(self, kernel: Kernel, target: CudaTarget) -> dict[str, int]:
        """A tile holds a whole row if it can. A small sort is spread over more threads."""
        longest = Tiling.of(kernel, {"threads": _LONGEST_TILE // 8, "items": 8})
        is_small = longest.rows * longest.padded < target.multiprocessors * _BUSY_THREADS
        items = min(4 if is_small else 8, longest.run)
        return {"threads": max(longest.run // items, 128), "items": items}

    def space(self, kernel: Kernel, target: CudaTarget) -> dict[str, Sequence[int]]:
        return {"threads": THREADS, "items": _ITEMS}

    def search_space(self, kernel: Kernel, target: CudaTarget) -> SearchSpace:
        space, family = self.space(kernel, target), key_type(kernel)
        return _Search(space, family, kernel, lambda config: Tiling.of(kernel, config).config())


@dataclass(frozen=True)
class Turns:
    """A block goes along one part of its rows in turns, in each of which a thread takes `items`
    neighbours. `geometry` says which threads share a row.
    """

    geometry: Geometry
    items: int
    count: int

    @staticmethod
    def of(kernel: Kernel, config: Config) -> Turns:
        """The nearest to the config in which no part is empty."""
        rows, length = kernel.volume(kernel.kept), kernel.volume(kernel.reduced)
        threads, items = config["threads"], min(config["items"], power_of_two_from(length))
        row_threads = min(config["row_threads"], threads, power_of_two_from(length) // items)
        turns = ceil_div(length, row_threads * items)
        count = ceil_div(turns, config["parts"])
        parts, columns = ceil_div(turns, count), bool(config["columns"])
        return Turns(Geometry(rows, length, threads, row_threads, 1, parts, columns), items, count)

    @property
    def part_length(self) -> int:
        return self.count * self.geometry.row_threads * self.items

    def config(self) -> dict[str, int]:
        config = self.geometry.config()
        del config["lanes"]
        return {**config, "items": self.items}


class Scanning(CudaTemplate):
    """`Turns` says what the knobs mean. Parts start from the scan of their totals."""

    name = "cuda_scan"
    emitter = "jtvm.schedules.cuda.scanning"

    def takes(self, kernel: Kernel) -> bool:
        return isinstance(kernel.along_row, Prefix)

    def default(self, kernel: Kernel, target: CudaTarget) -> dict[str, int]:
        """A warp lies along memory. A row gets more threads, then parts, until the GPU is busy."""
        rows, (store,) = kernel.volume(kernel.kept), kernel.stores
        columns = abs(store.offset.stride(row_loop(kernel)) or 0) != 1
        side_by_side = min(power_of_two_from(rows), WARP) if columns else 1
        wanted = power_of_two_from(ceil_div(target.multiprocessors * _BUSY_THREADS, rows))
        row_threads = min(max(wanted, WARP // side_by_side), 512 // side_by_side)
        config = {
            "threads": max(row_threads * side_by_side, 256),
            "row_threads": row_threads,
            "items": 8 if columns else max(widest_lanes(kernel), 4),
            "parts": 1,
            "columns": int(columns),
        }
        turns, parts = Turns.of(kernel, config).count, wanted // row_threads
        if turns > _TURNS_WORTH_PARTS and parts >= 4:
            config["parts"] = min(parts, POWERS[-1])
        return Turns.of(kernel, config).config()

    def space(self, kernel: Kernel, target: CudaTarget) -> dict[str, Sequence[int]]:
        return {
            "threads": THREADS,
            "row_threads": POWERS,
            "items": _ITEMS,
            "parts": range(1, POWERS[-1] + 1),
            "columns": (0, 1),
        }

    def search_space(self, kernel: Kernel, target: CudaTarget) -> SearchSpace:
        space, prefix = {**self.space(kernel, target), "parts": POWERS}, prefix_of(kernel)
        family = f"{prefix.combine} {prefix.dtype}"
        return _Search(space, family, kernel, lambda config: Turns.of(kernel, config).config())


SORTING, SCANNING = Sorting(), Scanning()
