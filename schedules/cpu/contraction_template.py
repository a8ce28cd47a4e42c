"""The `contraction` template's knobs and their defaults. It needs no TVM."""

from __future__ import annotations

import math
from collections.abc import Sequence

from jtvm.ir.dtypes import ITEMSIZE
from jtvm.ir.integers import ceil_div
from jtvm.ir.kernel import Kernel, needed_by
from jtvm.ir.sizes import Size
from jtvm.schedules.cpu.in_place import is_streamed
from jtvm.schedules.cpu.product import (
    MOST_BLOCKS_IN_A_ROW,
    Product,
    even_block,
    is_read_across,
    lanes_of,
)
from jtvm.schedules.cpu.target import CpuTarget
from jtvm.schedules.cpu.tile_search import TileSearch
from jtvm.schedules.loops import collapsed, for_every_slice
from jtvm.schedules.search_space import SearchSpace
from jtvm.schedules.template import Template

# A copied strip must stay in the L1 cache beside the panels that stream through it. Very long
# sums take blocks as short, whose float32 totals drift less.
_DEEPEST_COPY = 256
# So many runs of memory, of so many elements, are what the processor's prefetcher follows.
_STREAMS, _WIDEST_STREAM = 16, 1536
_MOST_PARTS = 256
# An L2 cache this large still holds what its core wrote in the last kernel, and the way to another
# core's is slow. Other kernels share out their outermost loop, the samples, so a product does too.
_ROOMY_L2_BYTES = 1 << 20


def _register_tiles(target: CpuTarget) -> list[tuple[int, int]]:
    """Rows and vectors, best first. The totals, a row of vectors and a factor fit in registers."""
    if target.vector_registers >= 32:
        return [(6, 4), (8, 3), (10, 2), (8, 2), (4, 4), (8, 1), (2, 4)]
    return [(6, 2), (4, 3), (5, 2), (4, 2), (8, 1), (2, 4)]


def _streaming(kernel: Kernel, product: Product, target: CpuTarget) -> dict[str, int]:
    """Wide and shallow blocks, which are a few long runs of memory. Threads share the depth."""
    rows, columns = kernel.volume(product.rows), kernel.volume([product.column])
    block_columns = even_block(columns, _WIDEST_STREAM, 2 * lanes_of(product, target))
    tasks = kernel.volume(product.batch) * ceil_div(columns, block_columns)
    shares = target.threads // math.gcd(tasks, target.threads) if tasks < 4 * target.threads else 1
    fewest_parts = ceil_div(kernel.volume(product.depth), _STREAMS * MOST_BLOCKS_IN_A_ROW)
    return {
        "tile_rows": even_block(rows, 6, 1),
        "tile_vectors": 2,
        "block_rows": rows,
        "block_columns": block_columns,
        "block_depth": _STREAMS,
        "parts": min(ceil_div(fewest_parts, shares) * shares, _MOST_PARTS),
        "pack_rows": int(product.direct is None),
        "unroll": 4,
        "parallel_axis": 0,
    }


def _shares_samples(kernel: Kernel, product: Product, target: CpuTarget) -> bool:
    """Whether each thread of a weight's gradient should sum the samples that are in its cache."""
    if product.batch or product.direct is None or not is_read_across(kernel, product):
        return False
    totals = kernel.volume([*product.rows, product.column]) * ITEMSIZE[product.dtype]
    is_deep = kernel.volume(product.depth) >= 4 * _DEEPEST_COPY
    return is_deep and target.threads > 1 and target.l2_bytes >= max(2 * totals, _ROOMY_L2_BYTES)


class TiledContraction(Template):
    """Matmul and convolution: register tiles over panels that are packed to stay in the L2 cache.

    A tile has `tile_rows` by `tile_vectors` vectors. A task takes `block_rows` by `block_columns`
    results, `block_depth` steps at a time, for one of `parts` of the depth. `pack_rows` copies the
    row operand too, which is always done if it cannot be read where it lies. `unroll` steps share
    one turn of the innermost loop. Each thread starts on its own share of the columns, or with
    `parallel_axis=1` of the rows.
    """

    name = "contraction"
    emitter = "jtvm.schedules.cpu.contraction"

    def takes(self, kernel: Kernel) -> bool:
        return kernel.contraction is not None

    def emits_for_threads(self, kernel: Kernel) -> bool:
        return isinstance(kernel.volume(Product.of(kernel).rows), Size)

    def prepare(self, kernel: Kernel) -> tuple[Kernel, tuple[int, ...]]:
        assert kernel.contraction is not None
        factors = needed_by(kernel.values, [kernel.contraction.fold], through_folds=True)
        return for_every_slice(collapsed(kernel), apart_from=factors)

    def default(self, kernel: Kernel, target: CpuTarget) -> dict[str, int]:
        product = Product.of(kernel)
        itemsize = ITEMSIZE[product.dtype]
        lanes = lanes_of(product, target)
        rows, depth = kernel.volume(product.rows), kernel.volume(product.depth)
        columns = kernel.volume([product.column])
        if is_streamed(kernel, product, target):
            return _streaming(kernel, product, target)

        def cycles_per_step(tile: tuple[int, int]) -> float:
            height, vectors = tile
            # Two fused multiply-adds or two loads a cycle, and four cycles until a total is ready.
            per_tile = max(height * vectors / 2, (height + vectors) / 2, 4.5)
            # Panels of three vectors straddle cache lines, and leave no register spare.
            per_tile *= 1.06 if vectors == 3 else 1
            return ceil_div(rows, height) * ceil_div(columns, vectors * lanes) * (per_tile + 0.2)

        height, vectors = min(_register_tiles(target), key=cycles_per_step)
        packs = product.direct is None or is_read_across(kernel, product)
        panel_elements = target.l2_bytes // 2 // itemsize
        if packs and depth <= _DEEPEST_COPY:
            # One shallow block, as in a weight gradient: the epilogue is a large share of the work,
            # and it runs fastest on whole rows.
            panel_elements *= 2
        widest = max(256 if packs else 64, min(panel_elements // depth, 1024))
        if not packs and rows * depth * itemsize <= target.l2_bytes * 0.8 and depth <= 1024:
            # All the rows stay in the cache, so narrow blocks cost nothing and share out evenly.
            widest = min(panel_elements // 2 // depth, widest)
        block_columns = even_block(columns, widest, vectors * lanes)
        config = {
            "tile_rows": height,
            "tile_vectors": vectors,
            "block_rows": even_block(rows, 1536, height),
            "block_columns": block_columns,
            "block_depth": min(
                panel_elements // block_columns, _DEEPEST_COPY if packs or depth > 1 << 16 else 1024
            ),
            "parts": 1,
            "pack_rows": int(packs),
            "unroll": 4,
            "parallel_axis": int(target.l2_bytes >= _ROOMY_L2_BYTES),
        }
        if _shares_samples(kernel, product, target):
            config["parts"] = min(target.threads, depth // (2 * _DEEPEST_COPY), _MOST_PARTS)
            config["block_columns"] = even_block(columns, 2 * _DEEPEST_COPY, vectors * lanes)
            config["block_depth"] = _DEEPEST_COPY // 2
        self._spread(config, kernel, product, target)
        return config

    @staticmethod
    def _spread(
        config: dict[str, int], kernel: Kernel, product: Product, target: CpuTarget
    ) -> None:
        """Cut further until the threads have equal shares, each time where that costs least."""
        rows, depth = kernel.volume(product.rows), kernel.volume(product.depth)
        columns, batch = kernel.volume([product.column]), kernel.volume(product.batch)
        width = config["tile_vectors"] * lanes_of(product, target)

        def finish_time(choice: dict[str, int]) -> float:
            tall, wide, parts = choice["block_rows"], choice["block_columns"], choice["parts"]
            tasks = batch * ceil_div(rows, tall) * ceil_div(columns, wide) * parts
            fetching = 24 + wide + tall * (0.7 if choice["pack_rows"] else 0.2)
            task = depth / parts * (tall * wide / 16 + fetching) + (parts > 1) * 2 * tall * wide
            # The epilogue waits for memory at the start of each row.
            task += 60 * tall
            # Threads rarely run equally fast, and the last task is waited for.
            return task * (ceil_div(tasks, target.threads) + 0.3 * (target.threads > 1))

        if batch * rows * columns * depth < 1 << 19:
            return
        counts = [1 << n for n in range(math.ceil(math.log2(target.threads)) + 3)]
        row_blocks = ceil_div(rows, config["block_rows"])
        column_blocks = ceil_div(columns, config["block_columns"])
        choices = [
            {
                **config,
                "block_rows": ceil_div(ceil_div(rows, config["tile_rows"]), down)
                * config["tile_rows"],
                "block_columns": ceil_div(ceil_div(columns, width), across) * width,
                "parts": parts,
            }
            for down in sorted({row_blocks + 1, *(row_blocks * n for n in counts)})
            for across in (column_blocks * n for n in counts)
            for parts in (config["parts"] * n for n in counts)
            if parts == config["parts"]
            or parts <= min(depth // (2 * config["block_depth"]), _MOST_PARTS)
        ]
        config.update(min(choices, key=finish_time))

    def space(self, kernel: Kernel, target: CpuTarget) -> dict[str, Sequence[int]]:
        return {
            "tile_rows": range(1, 15),
            "tile_vectors": range(1, 5),
            "block_rows": range(1, 4097),
            "block_columns": range(1, 2049),
            "block_depth": range(1, 4097),
            "parts": range(1, _MOST_PARTS + 1),
            "pack_rows": (0, 1),
            "unroll": range(1, 9),
            "parallel_axis": (0, 1),
        }

    def search_space(self, kernel: Kernel, target: CpuTarget) -> SearchSpace:
        return TileSearch(kernel, target, self.space(kernel, target))
