"""The CPU's templates for sorts and scans."""

from __future__ import annotations

from collections.abc import Sequence

from jtvm.ir.integers import ceil_div, power_of_two_within
from jtvm.ir.kernel import Kernel, Order, Prefix
from jtvm.ir.sizes import typical
from jtvm.schedules.along import key_bits_of, key_type, prefix_of, row_loop
from jtvm.schedules.cpu.lanes import LANES, native_lanes
from jtvm.schedules.cpu.target import CpuTarget
from jtvm.schedules.estimates import estimated_volume
from jtvm.schedules.search_space import SearchSpace
from jtvm.schedules.template import Config, Template

# The columns that one task of a scan takes side by side.
SCANNED_COLUMNS = 256
_PARTS = (1, 2, 4, 8, 16, 32, 64)
_SHORTEST_SORTED_PART = 1 << 12
# Wide digits save a pass, but need many keys for their counts, and many cache lines to write to.
_WITH_WIDE_DIGITS = range(1 << 13, 1 << 17)
_SMALLEST_SCANNED_PART = 1 << 15
# A scan is cut the same way on every machine, so that its sums do not depend on the threads.
_ENOUGH_SCANS = 16
_FEWEST_COLUMNS = 4


def _useful_parts(kernel: Kernel, shortest: int) -> list[int]:
    length = estimated_volume(kernel, kernel.reduced)
    return [n for n in _PARTS if n == 1 or n * shortest <= length]


class Sorting(Template):
    """A radix sort by digits of `digit_bits`, of each of a row's `parts`, which are then merged.

    In a part of up to `compared` elements, each is compared with all the others instead.
    """

    name = "sort"
    emitter = "jtvm.schedules.cpu.sorting"

    def takes(self, kernel: Kernel) -> bool:
        return isinstance(kernel.along_row, Order)

    def default(self, kernel: Kernel, target: CpuTarget) -> dict[str, int]:
        rows, length = (estimated_volume(kernel, axes) for axes in (kernel.kept, kernel.reduced))
        wanted = power_of_two_within(2 * ceil_div(target.threads, rows) - 1)
        parts = min(wanted, _useful_parts(kernel, _SHORTEST_SORTED_PART)[-1])
        is_wide = key_bits_of(kernel) >= 32
        has_wide_digits = is_wide and length // parts in _WITH_WIDE_DIGITS
        return {
            "parts": parts,
            "digit_bits": 11 if has_wide_digits else 8,
            "compared": 128 if is_wide else 32,
        }

    def space(self, kernel: Kernel, target: CpuTarget) -> dict[str, Sequence[int]]:
        return {"parts": _PARTS, "digit_bits": (6, 8, 11), "compared": (0, 32, 128, 512)}

    def search_space(self, kernel: Kernel, target: CpuTarget) -> SearchSpace:
        candidates = {**self.space(kernel, target), "parts": _useful_parts(kernel, 256)}
        return _SortSearch(candidates, kernel)


class _SortSearch(SearchSpace):
    def __init__(self, candidates: dict[str, Sequence[int]], kernel: Kernel) -> None:
        super().__init__(candidates, key_type(kernel))
        self._length = estimated_volume(kernel, kernel.reduced)

    def effective(self, config: Config) -> Config:
        is_compared = ceil_div(self._length, config["parts"]) <= config["compared"]
        return {
            **config,
            **({"compared": 512, "digit_bits": 8} if is_compared else {"compared": 0}),
        }


class Scanning(Template):
    """Running totals, for one row at a time or for the rows along `vector_axis` side by side.

    With several `parts`, threads first find each part's total, and then start from those.
    """

    name = "scan"
    emitter = "jtvm.schedules.cpu.scanning"

    def takes(self, kernel: Kernel) -> bool:
        return isinstance(kernel.along_row, Prefix)

    def default(self, kernel: Kernel, target: CpuTarget) -> dict[str, int]:
        (store,) = kernel.stores
        contiguous = (n for n in kernel.kept if typical(store.offset.stride(n)) == 1)
        axis = next((n for n in contiguous if estimated_volume(kernel, [n]) >= _FEWEST_COLUMNS), -1)
        tasks = estimated_volume(kernel, (n for n in kernel.kept if n != axis))
        if axis >= 0:
            tasks *= ceil_div(estimated_volume(kernel, [axis]), SCANNED_COLUMNS)
        points = estimated_volume(kernel, range(len(kernel.extents)))
        parts = min(_ENOUGH_SCANS // tasks, points // tasks // _SMALLEST_SCANNED_PART)
        # Parts read the input twice, which only many more tasks make up for.
        parts = power_of_two_within(parts) if parts >= 4 else 1
        return {"vector_axis": axis, "lanes": native_lanes(kernel, target), "parts": parts}

    def space(self, kernel: Kernel, target: CpuTarget) -> dict[str, Sequence[int]]:
        return {"vector_axis": [-1, *kernel.kept], "lanes": LANES, "parts": _PARTS}

    def search_space(self, kernel: Kernel, target: CpuTarget) -> SearchSpace:
        lanes = [n for n in LANES if 2 * n >= native_lanes(kernel, target)]
        candidates = {**self.space(kernel, target), "lanes": lanes}
        prefix = prefix_of(kernel)
        family = f"{prefix.combine} {prefix.dtype} {row_loop(kernel)}"
        return _ScanSearch({**candidates, "parts": _useful_parts(kernel, 64)}, family)


class _ScanSearch(SearchSpace):
    def effective(self, config: Config) -> Config:
        return config if config["vector_axis"] >= 0 else {**config, "lanes": 1}
