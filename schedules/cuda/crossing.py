"""A map that reads along some loops and writes along others, and its tiles. It needs no TVM."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from jtvm.ir import expr
from jtvm.ir.dtypes import ITEMSIZE, register_type
from jtvm.ir.integers import ceil_div
from jtvm.ir.kernel import Kernel, Load, Store, sources_of
from jtvm.schedules.cuda.spreading import LANES, in_lanes, is_vector, spread
from jtvm.schedules.cuda.target import SHARED_BYTES, WARP
from jtvm.schedules.loops import memory_order

# The loops of a tiled kernel, after the lanes: the two sides, and all others.
ALONG, ACROSS, BATCH = 1, 2, 3

# A side takes further loops until it has so many elements.
_LONG_RUN = 64
_WIDEST_STEP = 2
_BANK_BYTES = 4


def _nearest_loop(kernel: Kernel, access: Load | Store) -> int | None:
    steps = {n: abs(kernel.stride(access.offset, n) or 0) for n in access.offset.axes}
    near = [n for n, step in steps.items() if 0 < step <= _WIDEST_STEP]
    return min(near, key=steps.__getitem__, default=None)


def _run_of(kernel: Kernel, access: Load | Store, others: Collection[int]) -> tuple[int, ...]:
    run: list[int] = []
    for n in reversed(memory_order(kernel, sorted(access.offset.axes), [access.offset])):
        if n in others or kernel.volume(run) >= _LONG_RUN:
            break
        run.insert(0, n)
    return tuple(run)


@dataclass(frozen=True)
class Crossing:
    """Most bytes move `along`, and the formula runs that way. The loads and stores that are
    contiguous `across` pass through shared memory. `leaders` has each side's largest access.

    Accesses go by their numbers in `Kernel.accesses`.
    """

    kernel: Kernel
    along: tuple[int, ...]
    across: tuple[int, ...]
    leaders: tuple[int, int]
    staged: tuple[int, ...]

    @staticmethod
    def of(kernel: Kernel) -> Crossing | None:
        accesses = list(kernel.accesses())
        reach = [kernel.axes_of(access.offset) for access in accesses]
        moved = [
            ITEMSIZE[kernel.operands[access.operand].dtype] * kernel.volume(axes)
            for access, axes in zip(accesses, reach, strict=True)
        ]
        nearest = [_nearest_loop(kernel, access) for access in accesses]

        def leader(numbers: Sequence[int]) -> int:
            """Stores come last, and win a tie."""
            totals = Counter[int | None]()
            for n in numbers:
                totals[nearest[n]] += moved[n]
            return max(numbers, key=lambda n: (totals[nearest[n]], moved[n], n))

        contiguous = [n for n, loop in enumerate(nearest) if loop is not None]
        if not contiguous:
            return None
        first = leader(contiguous)
        # A staged store is made after the others, which may overwrite what its offset reads.
        crossed = [
            n
            for n in contiguous
            if nearest[n] != nearest[first] and nearest[first] in reach[n]
            if nearest[n] in reach[first]
            if isinstance(accesses[n], Load) or len(sources_of(accesses[n])) == 1
        ]
        if not crossed:
            return None
        second = leader(crossed)
        along = _run_of(kernel, accesses[first], _run_of(kernel, accesses[second], ())[-1:])
        across = _run_of(kernel, accesses[second], along)
        staged = tuple(n for n in crossed if nearest[n] == nearest[second])
        return Crossing(kernel, along, across, (first, second), staged)

    @property
    def batch(self) -> tuple[int, ...]:
        return tuple(n for n in self.kernel.kept if n not in (*self.along, *self.across))

    @property
    def lengths(self) -> dict[int, int]:
        groups = {ALONG: self.along, ACROSS: self.across, BATCH: self.batch}
        return {side: self.kernel.volume(loops) for side, loops in groups.items()}

    @property
    def staged_bytes(self) -> list[int]:
        kernel, accesses = self.kernel, list(self.kernel.accesses())
        held = (accesses[n] for n in self.staged)
        values = (kernel.values[x.value] if isinstance(x, Store) else x for x in held)
        return [ITEMSIZE[register_type(value.dtype)] for value in values]

    def threaded(self, side: int, lanes: int) -> Kernel:
        """With lanes along one side."""
        counts = self.lengths
        counts[side] //= lanes
        positions = {
            loops: in_lanes(n, counts[n], lanes) if n == side else expr.axis(n, counts[n])
            for n, loops in ((ALONG, self.along), (ACROSS, self.across), (BATCH, self.batch))
        }
        return spread(self.kernel, positions, [lanes, *counts.values()])

    def _widest(self, side: int, most: int) -> int:
        for lanes in sorted(LANES, reverse=True):
            if 1 < lanes <= most and self.lengths[side] % lanes == 0:
                threaded = self.threaded(side, lanes)
                leader = list(threaded.accesses())[self.leaders[side == ACROSS]]
                if is_vector(threaded, leader, lanes):
                    return lanes
        return 1

    def tile(self, side: int, lanes: int) -> Tile:
        """A square, or as large a strip if one length is short; smaller if it would not fit."""
        lengths = self.lengths
        short, long = sorted((ALONG, ACROSS), key=lengths.__getitem__)
        sizes = {short: min(lengths[short], side)}
        sizes[long] = min(lengths[long], side << (side // sizes[short]).bit_length() - 1)
        widths = {n: self._widest(n, min(lanes, side)) for n in sizes}
        pitches = range(sizes[ACROSS], sizes[ACROSS] + min(sizes[ACROSS], WARP))
        tiles = (Tile(side, sizes, widths, pitch) for pitch in pitches)
        tile = min(tiles, key=lambda tile: tile.conflicts(max(self.staged_bytes)))
        # Each array is aligned.
        needed = sum(ceil_div(tile.places * n, 256) * 256 for n in self.staged_bytes)
        return tile if needed <= SHARED_BYTES else self.tile(side // 2, lanes)


@dataclass(frozen=True)
class Tile:
    """Its elements and lanes on either side. In shared memory, a step `ALONG` skips `pitch`."""

    side: int
    sizes: dict[int, int]
    lanes: dict[int, int]
    pitch: int

    @property
    def places(self) -> int:
        return self.sizes[ALONG] * self.pitch

    def conflicts(self, itemsize: int) -> int:
        """The turns that a warp takes in the banks of shared memory, once on each side."""
        turns = 0
        for side, (near, far) in {ALONG: (self.pitch, 1), ACROSS: (1, self.pitch)}.items():
            starts = (divmod(n * self.lanes[side], self.sizes[side]) for n in range(WARP))
            words = {(row * far + step * near) * itemsize // _BANK_BYTES for row, step in starts}
            turns += max(Counter(word % WARP for word in words).values())
        return turns
