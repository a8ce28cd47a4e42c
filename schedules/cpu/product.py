"""The `contraction` template's view of a kernel, as a batch of matrix products. It needs no TVM."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from jtvm.ir import sizes
from jtvm.ir.dtypes import HALVES, ITEMSIZE, register_type
from jtvm.ir.expr import TRUE, Expr
from jtvm.ir.integers import ceil_div
from jtvm.ir.kernel import Kernel, Load, loads_of
from jtvm.schedules.cpu.target import CpuTarget
from jtvm.schedules.loops import memory_order

# Past this many blocks, float32 totals of them would drift; they are then summed in parts.
MOST_BLOCKS_IN_A_ROW = 64


def even_block(extent: int, largest: int, multiple: int) -> int:
    """The smallest multiple that covers `extent` in as few blocks as `largest` does."""
    units = ceil_div(extent, multiple)
    return ceil_div(units, ceil_div(units, max(largest // multiple, 1))) * multiple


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
        return Product(batch, rows, depth, contraction.axis, register_type(dtype), direct)


def loaded_offsets(kernel: Kernel, value: int) -> list[Expr]:
    return [load.offset for load in loads_of(kernel.values, [value]).values()]


def _separated(kernel: Kernel, value: int, rows: list[int]) -> tuple[Expr, Expr] | None:
    load = kernel.values[value]
    if not isinstance(load, Load) or load.guard != TRUE:
        return None
    terms = {Expr({atom: factor}) for atom, factor in load.offset.terms.items()}
    steps = [term for term in terms if not kernel.axes_of(term).isdisjoint(kernel.reduced)]
    step = sum(steps, Expr({}))
    return (load.offset - step, step) if kernel.axes_of(step).isdisjoint(rows) else None


def is_read_across(kernel: Kernel, product: Product) -> bool:
    """Whether neighbouring rows share cache lines while each step moves to other lines."""
    assert product.direct is not None
    row, step = product.direct
    stride = abs(kernel.stride(step, product.depth[-1]) or 0)
    return stride * ITEMSIZE[product.dtype] > 64 and kernel.stride(row, product.rows[-1]) == 1


def lanes_of(product: Product, target: CpuTarget) -> int:
    return target.vector_bytes // max(ITEMSIZE[product.dtype], 4)


class DepthCut(NamedTuple):
    """The reduced loops in `blocks` of `steps`: `chunk` of loop `loop`, and all after it."""

    loop: int
    chunk: int
    steps: int
    blocks: int


def cut_depth(extents: Sequence[int], largest: int) -> DepthCut:
    insides = [math.prod(extents[n + 1 :]) for n in range(len(extents))]
    loop = next(n for n, inside in enumerate(insides) if sizes.largest(inside) <= largest)
    extent, longest = extents[loop], largest // sizes.largest(insides[loop])
    chunks = ceil_div(extent, longest)
    # The bound of a quotient of two sizes is loose, and scratch memory is sized by bounds.
    chunk = sizes.least(ceil_div(extent, chunks), longest)
    if loop == len(extents) - 1 and chunks != 1:
        # The innermost loop is packed in vectors, which must not straddle two blocks.
        chunk = ceil_div(chunk, 16) * 16
    blocks = math.prod(extents[:loop]) * sizes.least(ceil_div(extent, chunk), chunks)
    return DepthCut(loop, chunk, chunk * insides[loop], blocks)
