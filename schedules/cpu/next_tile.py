"""Fetches the memory of a later tile of windows while the channels of this one are computed.

A tile walks many short runs of memory side by side, which the CPU's own prefetcher cannot follow.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from jtvm.ir.dtypes import ITEMSIZE
from jtvm.ir.expr import FALSE, Expr
from jtvm.ir.kernel import Kernel, Load, Store, loads_of, sources_of, sources_of_all
from jtvm.ir.sizes import typical
from jtvm.schedules.cpu.point import Point
from jtvm.schedules.cpu.target import CACHE_LINE
from jtvm.schedules.cpu.windows_template import Sliding
from jtvm.schedules.estimates import estimated_volume
from jtvm.schedules.tir import Integer

# Images of fewer elements are in the L2 cache anyway.
_SMALLEST_IMAGES = 1 << 16
_BYTES_AHEAD = 1024


class _Run(NamedTuple):
    """One row of an operand, of which each tile touches `pixels` new ones of `pitch` elements."""

    operand: int
    start: Expr
    pixels: int
    pitch: int


def _runs(kernel: Kernel, sliding: Sliding, tile: int) -> list[_Run]:
    """For an unrolled kernel. Rows that the line before has touched are left out."""
    needed = loads_of(kernel.values, sources_of_all(kernel.stores)).values()
    loads = [load for load in needed if not sources_of(load)]
    accesses: list[Load | Store] = [*loads, *kernel.stores]
    starts: dict[tuple[int, Expr], set[int]] = defaultdict(set)
    for access in accesses:
        if access.guard != FALSE and access.offset.stride(sliding.channel) == 1:
            starts[access.operand, access.offset - access.offset.const].add(access.offset.const)
    channels, runs = kernel.volume([sliding.channel]), []
    for (operand, moving), constants in starts.items():
        step = moving.stride(sliding.across)
        if not isinstance(step, int) or step % channels or not 0 < step <= 4 * channels:
            continue
        strides = (typical(moving.stride(n)) or 0 for n in sliding.outer)
        line = min((stride for stride in strides if stride > 0), default=float("inf"))
        last, *others = sorted(constants, key=typical, reverse=True)
        rows = [last]
        for earlier, constant in zip([last, *others], others, strict=False):
            if typical(earlier - constant) > step and typical(last - constant) < line:
                rows.append(constant)
        runs += [_Run(operand, moving + row, tile * step // channels, channels) for row in rows]
    return runs


class NextTile:
    """Made before the loop over the channels, at the tile's point."""

    def __init__(self, point: Point, kernel: Kernel, sliding: Sliding, tile: int) -> None:
        self._builder = builder = point.builder
        positions = estimated_volume(kernel, [*sliding.outer, sliding.across, sliding.channel])
        self._runs: list[tuple[Integer, int]] = []
        if positions < _SMALLEST_IMAGES:
            return
        for run in _runs(kernel, sliding, tile):
            itemsize = ITEMSIZE[kernel.operands[run.operand].dtype]
            offset = point.at({sliding.channel: 0}).index(run.start + run.pitch)
            address = point.frame.addresses[run.operand] + offset * itemsize + _BYTES_AHEAD
            self._runs.append((builder.let(address), run.pixels * itemsize))

    def fetch(self, channel: Integer, lanes: int) -> None:
        """One vector's share of each run, in the order of memory."""
        for address, bytes_per_channel in self._runs:
            share = address + channel * bytes_per_channel
            for skip in range(0, bytes_per_channel * lanes, CACHE_LINE):
                self._builder.prefetch(share + skip, is_urgent=False)
