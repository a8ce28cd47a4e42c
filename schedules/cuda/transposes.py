"""The TIR of the `cuda_transpose` template."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator

from jtvm.ir.integers import ceil_div
from jtvm.ir.kernel import Kernel, Load
from jtvm.schedules.cuda.builder import Array, Condition, all_hold, index_type
from jtvm.schedules.cuda.crossing import ACROSS, ALONG, BATCH, Crossing, Tile
from jtvm.schedules.cuda.map_template import MAP
from jtvm.schedules.cuda.point import Known, Lanes, Point
from jtvm.schedules.cuda.program import Frame, Program
from jtvm.schedules.cuda.target import CudaTarget
from jtvm.schedules.cuda.transpose_template import crossing_of
from jtvm.schedules.template import Config
from jtvm.schedules.tir import Integer, cast, int64

# The steps of a thread whose loads are in flight together, without and with the formula.
_UNROLLED = {ACROSS: 8, ALONG: 4}

Place = Callable[[Integer], Integer]


def emit(program: Program, kernel: Kernel, config: Config, target: CudaTarget) -> None:
    if not config["tile"]:
        MAP.emit(program, kernel, config, target)
        return
    crossing = crossing_of(program.widened(kernel))
    tile, lengths = crossing.tile(config["tile"], config["lanes"]), crossing.lengths
    counts = {side: ceil_div(lengths[side], tile.sizes[side]) for side in (ALONG, ACROSS)}
    blocks = math.prod(counts.values()) * lengths[BATCH]
    with program.phase(kernel, blocks, config["threads"]) as frame:
        _Block(frame, crossing, tile, counts).emit()


class _Block:
    """One thread's share of a tile. There are `counts` tiles on either side."""

    def __init__(
        self, frame: Frame, crossing: Crossing, tile: Tile, counts: dict[int, int]
    ) -> None:
        self._frame, self._builder = frame, frame.builder
        self._crossing, self._tile, self._counts = crossing, tile, counts
        rest, along = self._builder.split(frame.block, counts[ALONG])
        self._batch, across = self._builder.split(rest, counts[ACROSS])
        self._numbers = {ALONG: along, ACROSS: across}

    def emit(self) -> None:
        kernel, builder = self._crossing.kernel, self._builder
        loads = [n for n, value in enumerate(kernel.values) if isinstance(value, Load)]
        staged = self._crossing.staged
        late = [n - len(loads) for n in staged if n >= len(loads)]
        early = [n for n in range(len(kernel.stores)) if n not in late]

        def shared(values: list[int]) -> dict[int, Array]:
            dtypes = {n: kernel.values[n].dtype for n in values}
            return {n: Array(builder, dtypes[n], self._tile.places, True) for n in dtypes}

        inputs = shared([loads[n] for n in staged if n < len(loads)])
        outputs = shared([kernel.stores[n].value for n in late])
        if inputs:
            self._run(ACROSS, {}, inputs, [])
            builder.barrier()
        self._run(ALONG, inputs, outputs, early)
        if late:
            builder.barrier()
            self._run(ACROSS, outputs, {}, late)

    def _run(
        self, side: int, read: dict[int, Array], written: dict[int, Array], stores: list[int]
    ) -> None:
        """A pass over the tile, between values in shared memory, with threads along `side`."""
        frame, width = self._frame, self._tile.lanes[side]
        frame.kernel = self._crossing.threaded(side, width)
        with self._steps(side) as (indices, is_real, place):

            def known(lane: Integer) -> Known:
                return {n: array[place(lane)] for n, array in read.items()}

            def keep(point: Point, lane: Integer) -> None:
                for n, array in written.items():
                    array[place(lane)] = point.value(n)

            lanes = Lanes(frame, indices, width, known, is_real)
            lanes.run([frame.kernel.stores[n] for n in stores], written, keep)

    @contextlib.contextmanager
    def _steps(self, side: int) -> Iterator[tuple[dict[int, Integer], Condition, Place]]:
        """A step's loops, whether they are inside the kernel's, and its lanes' shared places."""
        builder, tile, threads = self._builder, self._tile, self._frame.threads
        other, width = ALONG + ACROSS - side, tile.lanes[side]
        per_row = tile.sizes[side] // width
        vectors = per_row * tile.sizes[other]
        turns = ceil_div(vectors, threads * _UNROLLED[side])
        unrolled = ceil_div(vectors, threads * turns)
        with builder.count(turns) as turn, builder.each(unrolled) as step:
            number = builder.let((turn * unrolled + step) * threads + self._frame.thread)
            with builder.when(turns * unrolled * threads == vectors or number < vectors):
                row, vector = builder.split(number, per_row)
                indices, checks = {BATCH: self._batch}, []
                for loop, within, lanes in ((side, vector, width), (other, row, 1)):
                    size, length = tile.sizes[loop] // lanes, self._crossing.lengths[loop] // lanes
                    start = cast(int64(self._numbers[loop]), index_type(length + size)) * size
                    reach = self._counts[loop] * size
                    indices[loop], is_inside = builder.clamped(start + within, length, reach)
                    checks.append(is_inside)
                near, far = (tile.pitch, 1) if side == ALONG else (1, tile.pitch)
                first = builder.let(row * far + vector * (width * near))
                yield indices, all_hold(checks), lambda lane: first + lane * near
