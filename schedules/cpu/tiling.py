"""The `contraction` template's view of a kernel, and its tile sizes. It needs no TVM."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from jtvm.ir.dtypes import HALVES, ITEMSIZE
from jtvm.ir.expr import TRUE, Expr
from jtvm.ir.kernel import Kernel, Load, needed_by
from jtvm.schedules.loops import memory_order
from jtvm.schedules.template import CpuTarget, Template

# A copied strip must stay in the L1 cache beside the panels that stream through it. Very long
# sums take blocks as short, whose float32 totals drift less.
_DEEPEST_COPY = 256


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


@dataclass(frozen=True)
class Product:
    """A contraction as a batch of matrix products, each `rows x depth` times `depth x columns`.

    Every loop but the columns' is a list of the kernel's loops, the innermost last.
    """

    batch: list[int]
    rows: list[int]
    depth: list[int]
    column: int
    dtype: str
    # The offsets of the row operand, if it can be read where it lies: a row's, and a step's.
    direct: tuple[Expr, Expr] | None

    @staticmethod
    def of(kernel: Kernel) -> Product:
        contraction = kernel.contraction
        assert contraction is not None
        dtype = kernel.values[contraction.fold].dtype
        others = [n for n in kernel.kept if n != contraction.axis]
        batch = [n for n in others if n in kernel.value_axes[contraction.columns]]
        offsets = loaded_offsets(kernel, contraction.rows) + loaded_offsets(
            kernel, contraction.columns
        )
        rows = memory_order(kernel, (n for n in others if n not in batch), offsets)
        depth = memory_order(kernel, kernel.reduced, offsets)
        direct = None if dtype in HALVES else _separated(kernel, contraction.rows, rows)
        return Product(
            batch, rows, depth, contraction.axis, "float32" if dtype in HALVES else dtype, direct
        )


def loaded_offsets(kernel: Kernel, value: int) -> list[Expr]:
    needed = (kernel.values[n] for n in needed_by(kernel.values, [value], through_folds=False))
    return [load.offset for load in needed if isinstance(load, Load)]


def _separated(kernel: Kernel, value: int, rows: list[int]) -> tuple[Expr, Expr] | None:
    load = kernel.values[value]
    if not isinstance(load, Load) or load.guard != TRUE:
        return None
    terms = {Expr({atom: factor}) for atom, factor in load.offset.terms.items()}
    steps = [term for term in terms if not kernel.axes_of(term).isdisjoint(kernel.reduced)]
    step = sum(steps, Expr({}))
    return (load.offset - step, step) if kernel.axes_of(step).isdisjoint(rows) else None


def _register_tiles(target: CpuTarget) -> list[tuple[int, int]]:
    """Rows and vectors, best first. The totals, a row of vectors and a factor fit in registers."""
    if target.vector_registers >= 32:
        return [(6, 4), (8, 3), (8, 2), (4, 4), (8, 1), (2, 4)]
    return [(6, 2), (4, 3), (5, 2), (4, 2), (8, 1), (2, 4)]


def _even_block(extent: int, largest: int, multiple: int) -> int:
    """The smallest multiple that covers `extent` in as few blocks as `largest` does."""
    units = ceil_div(extent, multiple)
    return ceil_div(units, ceil_div(units, max(largest // multiple, 1))) * multiple


class TiledContraction(Template):
    """Matmul and convolution: register tiles over panels that are packed to stay in the L2 cache.

    A tile has `tile_rows` by `tile_vectors` vectors. A task takes `block_rows` by `block_columns`
    results, `block_depth` steps at a time, for one of `parts` of the depth. `pack_rows` copies the
    row operand too, which is always done if it cannot be read where it lies.
    """

    name = "contraction"
    emitter = "jtvm.schedules.cpu.contraction"

    def takes(self, kernel: Kernel) -> bool:
        return kernel.contraction is not None

    def default(self, kernel: Kernel, target: CpuTarget) -> dict[str, int]:
        product = Product.of(kernel)
        itemsize = ITEMSIZE[product.dtype]
        lanes = lanes_of(product, target)
        rows, depth = kernel.volume(product.rows), kernel.volume(product.depth)
        columns = kernel.volume([product.column])

        def cycles_per_step(tile: tuple[int, int]) -> float:
            height, vectors = tile
            # Two fused multiply-adds or two loads a cycle, and four cycles until a total is ready.
            per_tile = max(height * vectors / 2, (height + vectors) / 2, 4.5)
            return ceil_div(rows, height) * ceil_div(columns, vectors * lanes) * (per_tile + 0.2)

        height, vectors = min(_register_tiles(target), key=cycles_per_step)
        packs = product.direct is None or self._is_read_across(kernel, product)
        panel_elements = target.l2_bytes // 2 // itemsize
        if packs and depth <= _DEEPEST_COPY:
            # One shallow block, as in a weight gradient: the epilogue is a large share of the work,
            # and it runs fastest on whole rows.
            panel_elements *= 2
        widest = max(256 if packs else 64, min(panel_elements // depth, 1024))
        if not packs and rows * depth * itemsize <= target.l2_bytes * 0.8 and depth <= 1024:
            # All the rows stay in the cache, so narrow blocks cost nothing and share out evenly.
            widest = min(panel_elements // 2 // depth, widest)
        block_columns = _even_block(columns, widest, vectors * lanes)
        config = {
            "tile_rows": height,
            "tile_vectors": vectors,
            "block_rows": _even_block(rows, 1536, height),
            "block_columns": block_columns,
            "block_depth": min(
                panel_elements // block_columns, _DEEPEST_COPY if packs or depth > 1 << 16 else 1024
            ),
            "parts": 1,
            "pack_rows": int(packs),
        }
        self._spread(config, kernel, product, target)
        return config

    @staticmethod
    def _is_read_across(kernel: Kernel, product: Product) -> bool:
        """Whether neighbouring rows share cache lines while each step moves to other lines."""
        assert product.direct is not None
        row, step = product.direct
        stride = abs(kernel.stride(step, product.depth[-1]) or 0)
        return stride * ITEMSIZE[product.dtype] > 64 and kernel.stride(row, product.rows[-1]) == 1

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
            fetching = wide + tall * (0.7 if choice["pack_rows"] else 0.2)
            task = depth / parts * (tall * wide / 16 + fetching) + (parts > 1) * 2 * tall * wide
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
            for parts in counts
            if parts == 1 or depth // parts >= 2 * config["block_depth"]
        ]
        config.update(min(choices, key=finish_time))

    def space(self, kernel: Kernel, target: CpuTarget) -> dict[str, Sequence[int]]:
        return {
            "tile_rows": range(1, 15),
            "tile_vectors": range(1, 5),
            "block_rows": range(1, 4097),
            "block_columns": range(1, 2049),
            "block_depth": range(1, 4097),
            "parts": range(1, 257),
            "pack_rows": (0, 1),
        }


def lanes_of(product: Product, target: CpuTarget) -> int:
    return target.vector_bytes // max(ITEMSIZE[product.dtype], 4)
