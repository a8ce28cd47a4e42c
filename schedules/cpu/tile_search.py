"""The configs of a contraction that are worth trying, and a model of what each costs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from jtvm.ir.dtypes import ITEMSIZE
from jtvm.ir.integers import ceil_div
from jtvm.ir.kernel import Kernel
from jtvm.schedules.cpu.product import Product, cut_depth, is_read_across, lanes_of
from jtvm.schedules.cpu.target import CpuTarget
from jtvm.schedules.search_space import SearchSpace
from jtvm.schedules.template import Config

_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024)
_DEPTHS = (32, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2304, 4096)
_L1_BYTES = 32 << 10


def _even_blocks(extent: int, smallest: int, largest: int) -> list[int]:
    sizes = {ceil_div(extent, count) for count in _COUNTS} | {min(extent, largest)}
    return sorted(size for size in sizes if min(smallest, extent) <= size <= largest)


class TileSearch(SearchSpace):
    def __init__(
        self, kernel: Kernel, target: CpuTarget, space: Mapping[str, Sequence[int]]
    ) -> None:
        product = Product.of(kernel)
        self._target, self._lanes = target, lanes_of(product, target)
        self._itemsize = ITEMSIZE[product.dtype]
        self._depth_extents = [kernel.volume([n]) for n in product.depth]
        self._must_pack = product.direct is None
        self._is_read_across = not self._must_pack and is_read_across(kernel, product)
        loops = (product.batch, product.rows, [product.column], product.depth)
        shape = _, rows, columns, depth = tuple(map(kernel.volume, loops))
        candidates = {
            **space,
            "block_rows": _even_blocks(rows, 12, space["block_rows"][-1]),
            "block_columns": _even_blocks(columns, self._lanes, space["block_columns"][-1]),
            "block_depth": [n for n in _DEPTHS if n < depth] + [min(depth, _DEPTHS[-1])],
            "parts": [n for n in _COUNTS if n <= min(8 * target.threads, ceil_div(depth, 64), 256)],
            "unroll": (1, 2, 4),
        }
        reading = "copied" if self._must_pack else "across" if self._is_read_across else "along"
        super().__init__(candidates, f"{product.dtype} {reading}")
        self.shape = shape

    def effective(self, config: Config) -> Config:
        _, rows, columns, _ = self.shape
        height, width = config["tile_rows"], config["tile_vectors"] * self._lanes
        tall = ceil_div(min(config["block_rows"], rows), height) * height
        wide = ceil_div(min(config["block_columns"], columns), width) * width
        cut = cut_depth(self._depth_extents, config["block_depth"])
        return {
            **config,
            "block_rows": tall,
            "block_columns": wide,
            "block_depth": cut.steps,
            "parts": min(config["parts"], cut.blocks),
            "pack_rows": int(config["pack_rows"] or self._must_pack),
            "parallel_axis": config["parallel_axis"] if tall < rows and wide < columns else 0,
        }

    def cycles(self, config: Config) -> float:
        batch, rows, columns, depth = self.shape
        config = self.effective(config)
        height, vectors = config["tile_rows"], config["tile_vectors"]
        tall, wide, parts = config["block_rows"], config["block_columns"], config["parts"]
        steps, threads = config["block_depth"], self._target.threads
        down, across = ceil_div(rows, tall), ceil_div(columns, wide)
        tiles = ceil_div(rows, height) * ceil_div(columns, vectors * self._lanes)
        # A tile starts and ends once for each block of the depth.
        multiplying = tiles * depth * (self._step(config) + (2 * height * vectors + 30) / steps)
        copying_columns = down * columns * depth * 0.5
        per_element = 0.7 if config["pack_rows"] else 1.5 if self._is_read_across else 0.2
        reading_rows = across * rows * depth * per_element
        finishing = rows * columns * (0.5 + (parts > 1) * parts * 0.6)
        tasks = batch * down * across * parts
        total = batch * (multiplying + copying_columns + reading_rows + finishing) + 200 * tasks
        # Threads rarely run equally fast, and the last task is waited for.
        return total / tasks * (ceil_div(tasks, threads) + 0.15 * (threads > 1))

    def _step(self, config: Config) -> float:
        """The cycles of one step of a register tile."""
        height, vectors, steps = config["tile_rows"], config["tile_vectors"], config["block_depth"]
        needed = height * vectors + min(height, vectors) + 1
        spilled = max(needed - self._target.vector_registers, 0)
        cycles = max(height * vectors / 2, (height + vectors) / 2, 4.2) + 0.2 + 1.5 * spilled
        panels = steps * config["block_columns"] * self._itemsize
        beyond_l2 = min(max(panels / self._target.l2_bytes - 0.6, 0), 1)
        beyond_l1 = height * steps * self._itemsize > _L1_BYTES * 0.8
        return cycles + 0.6 * vectors * beyond_l2 + 0.02 * height * beyond_l1
