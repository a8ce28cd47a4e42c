"""The `winograd` template's knobs, a model of what they cost, and its default. It needs no TVM."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from jtvm.ir.integers import ceil_div
from jtvm.ir.kernel import Kernel, Operand
from jtvm.schedules.cpu.product import MOST_BLOCKS_IN_A_ROW, even_block
from jtvm.schedules.cpu.target import CpuTarget
from jtvm.schedules.cpu.winograd.windows import TAPS, Windows, windows_of
from jtvm.schedules.search_space import SearchSpace
from jtvm.schedules.template import Config, Template

WINOGRAD_KNOB = "winograd"
_SIZES = (8, 12, 16, 18, 24, 32, 36, 48, 64, 96, 128, 192, 256)
# Cycles for each point of a transform, fitted to timings: of a result, the image, and the weights.
_OF_RESULTS, _OF_ROWS, _OF_COLUMNS = 0.8, 0.7, 0.45
# To write it to the workspace, to read it from beyond the L2 cache, and to start on a run of them.
_SHARING, _FETCHING, _STARTING = 0.9, 0.08, 4.5


class Blocks(NamedTuple):
    """One matrix product for each of `points`, in blocks of `tall` by `wide`, `deep` at a time.

    A convolution has a row for each tile of the image, and sums over channels. A weight gradient
    has a row for each channel, and sums over tiles.
    """

    points: int
    rows: int
    columns: int
    depth: int
    tall: int
    wide: int
    deep: int
    parts: int

    @property
    def down(self) -> int:
        return ceil_div(self.rows, self.tall)

    @property
    def across(self) -> int:
        return ceil_div(self.columns, self.wide)

    @property
    def steps(self) -> int:
        return ceil_div(self.depth, self.deep)


def tile_counts(kernel: Kernel, windows: Windows, side: int) -> list[int]:
    """Along the batch's loops, and then down and across an image."""
    batch = [kernel.volume([n]) for n in windows.batch]
    return batch + [ceil_div(kernel.volume([s.position]), side) for s in windows.slides]


class Shape:
    """A kernel's sizes, from which the blocks of a config follow."""

    def __init__(self, kernel: Kernel, target: CpuTarget) -> None:
        windows = windows_of(kernel)
        assert windows is not None
        self.is_weight_gradient, self.target = windows.is_weight_gradient, target
        self.lanes = target.vector_bytes // 4
        self.channels = kernel.volume([windows.channel])
        self.features = kernel.volume([windows.feature])
        self.tiles = {side: math.prod(tile_counts(kernel, windows, side)) for side in (2, 4)}
        self.products = kernel.volume(range(len(kernel.extents)))

    def blocks(self, config: Config) -> Blocks:
        side, channels, lanes = config[WINOGRAD_KNOB], self.channels, self.lanes
        tiles, points = self.tiles[side], (side + TAPS - 1) ** 2
        wide = even_block(self.features, config["block_columns"], config["tile_vectors"] * lanes)
        # The last vector of channels may reach back before its block, which needs room for two.
        if not self.is_weight_gradient:
            tall = even_block(tiles, config["block_rows"], 1)
            deep = even_block(channels, config["block_depth"], 2 * lanes)
            return Blocks(points, tiles, self.features, channels, tall, wide, deep, 1)
        tall = even_block(channels, config["block_rows"], 2 * lanes)
        deep = even_block(tiles, config["block_depth"], 1)
        steps = ceil_div(tiles, deep)
        parts = max(min(config["parts"], steps), ceil_div(steps, MOST_BLOCKS_IN_A_ROW))
        return Blocks(points, channels, self.features, tiles, tall, wide, deep, parts)

    def cycles(self, config: Config) -> float:
        """Until the last thread is done."""
        blocks = points, rows, columns, depth, tall, wide, deep, parts = self.blocks(config)
        down, across, steps = blocks.down, blocks.across, blocks.steps
        height, vectors, threads = config["tile_rows"], config["tile_vectors"], self.target.threads
        spilled = max(height * vectors + vectors + 1 - self.target.vector_registers, 0)
        strips = [(tall // height, height), (bool(tall % height), tall % height)]
        per_step = sum(n * (max(h * vectors / 2, 4.2) + 0.3 + 1.5 * spilled) for n, h in strips)
        per_block = sum(n * (h * vectors + 10) for n, h in strips)
        panels = across * wide // (vectors * self.lanes)
        in_tasks = down * panels * (per_step * depth + per_block * steps)
        width = 8 / self.lanes
        in_tasks += rows * columns * parts * (_OF_RESULTS * width + _STARTING / wide)
        of_rows = _OF_ROWS * width + _STARTING / (tall if self.is_weight_gradient else deep)
        of_columns = _OF_COLUMNS * width + _STARTING / wide
        before, held = 0.0, tall * wide
        for size, cost, count, readers, block, is_shared in (
            (rows * depth, of_rows, down, across, tall * deep, config["shared_rows"]),
            (depth * columns, of_columns, across, down, deep * wide, config["shared_columns"]),
        ):
            before += size * (cost + _SHARING) / min(count * steps, threads) if is_shared else 0
            in_tasks += size * readers * (_FETCHING if is_shared else cost)
            held += 0 if is_shared else block
        beyond = min(max(4 * points * held / self.target.l2_bytes - 0.7, 0), 3)
        tasks = down * across * parts
        in_tasks += beyond * _FETCHING * down * across * steps * (held + tall * wide)
        in_tasks += (parts > 1) * parts * rows * columns * 0.35
        waiting = ceil_div(tasks, threads) + 0.2 * (threads > 1)
        return points * (before + in_tasks / tasks * waiting)

    @property
    def direct_cycles(self) -> float:
        padded = ceil_div(self.features, self.lanes) * self.lanes / self.features
        return 1.12 * self.products * padded / (2 * self.lanes) / self.target.threads


class _Search(SearchSpace):
    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        parts = [n for n in (1, 2, 3, 4, 6, 8, 16, 32, 64) if n <= 4 * shape.target.threads]
        candidates = {
            WINOGRAD_KNOB: (2, 4),
            "tile_rows": range(3, 15),
            "tile_vectors": range(1, 5),
            **dict.fromkeys(("block_rows", "block_columns", "block_depth"), (*_SIZES, 512)),
            "parts": parts if shape.is_weight_gradient else (1,),
            "shared_rows": (0, 1),
            "shared_columns": (0, 1),
        }
        super().__init__(candidates, "weights" if shape.is_weight_gradient else "images")
        self.shape = (shape.tiles[4], shape.channels, shape.features)

    def effective(self, config: Config) -> Config:
        *_, tall, wide, deep, parts = self._shape.blocks(config)
        sizes = {"block_rows": tall, "block_columns": wide, "block_depth": deep, "parts": parts}
        return {**config, **sizes}

    def cycles(self, config: Config) -> float:
        return self._shape.cycles(config)


@functools.lru_cache(256)
def _best(kernel: Kernel, target: CpuTarget) -> tuple[float, dict[str, int]]:
    """The model's optimum, knob by knob from each way of sharing, and its share of a direct sum."""
    shape = Shape(kernel, target)
    candidates = _Search(shape).candidates
    height, vectors = (6, 4) if target.vector_registers >= 32 else (6, 2)
    found = []
    for shares_rows, shares_columns in itertools.product((0, 1), repeat=2):
        config = {
            WINOGRAD_KNOB: 4,
            "tile_rows": height,
            "tile_vectors": min(vectors, ceil_div(shape.features, shape.lanes)),
            **dict.fromkeys(("block_rows", "block_depth"), 24),
            "block_columns": 32 if shares_rows else 512,
            "parts": candidates["parts"][-1],
            "shared_rows": shares_rows,
            "shared_columns": shares_columns,
        }
        for knob in ("block_rows", "block_depth", "block_columns", "parts", WINOGRAD_KNOB) * 2:
            config = min(({**config, knob: n} for n in candidates[knob]), key=shape.cycles)
        found.append(config)
    best = min(found, key=shape.cycles)
    return shape.cycles(best) / shape.direct_cycles, best


class Winograd(Template):
    """Tiles of `winograd` by `winograd` results take one product for each point of their window.

    The other knobs are a contraction's. An operand is transformed by each task that needs it, or
    with `shared_rows` or `shared_columns` once for all, into the workspace.
    """

    name = "winograd"
    emitter = "jtvm.schedules.cpu.winograd.phases"

    def takes(self, kernel: Kernel) -> bool:
        return windows_of(kernel) is not None

    def wins(self, kernel: Kernel, target: CpuTarget) -> bool:
        """Whether it should be clearly faster than the direct sum, which is more accurate."""
        return self.takes(kernel) and _best(self.prepare(kernel)[0], target)[0] < 0.8

    def prepare(self, kernel: Kernel) -> tuple[Kernel, tuple[int, ...]]:
        operands = tuple(Operand(operand.dtype) for operand in kernel.operands)
        return dataclasses.replace(kernel, operands=operands), ()

    def default(self, kernel: Kernel, target: CpuTarget) -> dict[str, int]:
        return dict(_best(kernel, target)[1])

    def space(self, kernel: Kernel, target: CpuTarget) -> dict[str, Sequence[int]]:
        return {
            WINOGRAD_KNOB: (2, 4),
            "tile_rows": range(1, 15),
            "tile_vectors": range(1, 5),
            **dict.fromkeys(("block_rows", "block_columns", "block_depth"), range(1, 513)),
            "parts": range(1, 257),
            "shared_rows": (0, 1),
            "shared_columns": (0, 1),
        }

    def search_space(self, kernel: Kernel, target: CpuTarget) -> SearchSpace:
        return _Search(Shape(kernel, target))


WINOGRAD = Winograd()
