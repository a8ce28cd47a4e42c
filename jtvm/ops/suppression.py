"""Greedy filters over rows: `candidate` and `nms`.

Each choice depends on all before it and the result's size on the data, so they run on the host.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from jtvm.errors import DTypeError, IndexingError, IntegerOverflowError, ShapeError
from jtvm.graph.sources import OP_CACHE_SIZE
from jtvm.ir import expr
from jtvm.ir.dtypes import FLOATS, INTEGERS, Shape
from jtvm.ir.evaluate import evaluate
from jtvm.ir.expr import Atom, Expr
from jtvm.ir.parse import Extra, IndexParser, Read
from jtvm.ops.selection import value_now
from jtvm.runtime import arrays
from jtvm.var.handle import wrap
from jtvm.var.operands import Operand, as_node, fits, placement_of
from jtvm.var.promotion import DTypeLike, dtype_name, index_dtype, working_float

if TYPE_CHECKING:
    from jtvm.var.variable import Var

Array = NDArray[Any]

# The rows that are settled among themselves, before their winners meet all the later ones.
_BLOCK = 64
_C_WORDS = {"or": "||", "and": "&&", "not": "!", "@x": "@e0"}


def candidate(x: Operand, fail_cond: str, dtype: DTypeLike = "int32") -> Var:
    """The rows `i` for which `fail_cond` holds against no earlier row `j` that was kept.

    The condition is an index string, in which `@x(i, 0)` reads `x`. It computes `x` at once.
    """
    node, name = as_node(x), dtype_name(dtype)
    if not isinstance(fail_cond, str) or name not in INTEGERS:
        raise DTypeError(
            f"candidate takes a condition as a string and an integer dtype, not {fail_cond!r} "
            f"and {name}"
        )
    if not fits(max(node.shape[0] - 1, 0), name):
        raise IntegerOverflowError(f"candidate: {name} cannot number {node.shape[0]} rows")
    is_float = node.dtype in FLOATS
    condition, reads = _parsed(fail_cond, node.shape, is_float)
    rows = value_now(node).astype("float64" if is_float else "int64")
    kept = _survivors(len(rows), partial(_fails, condition, reads, rows))
    return wrap(arrays.from_numpy(kept, name, placement_of(x)))


def nms(dets: Operand, thresh: float) -> Var:
    """The boxes `[x1, y1, x2, y2, score]`, best first, that overlap no better one that was kept.

    To overlap is to have an intersection over union above `thresh`. Corners are pixels of the box,
    so its width is `x2 - x1 + 1`. It computes `dets` at once.
    """
    node = as_node(dets)
    if len(node.shape) != 2 or node.shape[1] < 5:
        raise ShapeError(f"nms takes rows of x1, y1, x2, y2 and score, not {list(node.shape)}")
    boxes = value_now(node).astype(working_float(node.dtype))
    order = np.argsort(-boxes[:, 4], kind="stable")
    left, top, right, bottom = np.ascontiguousarray(boxes[order, :4].T)
    right, bottom, limit = right + 1, bottom + 1, float(thresh)

    def overlaps(j: Array, i: Array) -> Array:
        width = np.minimum(right[j], right[i]) - np.maximum(left[j], left[i])
        height = np.minimum(bottom[j], bottom[i]) - np.maximum(top[j], top[i])
        shared = np.maximum(width, 0) * np.maximum(height, 0)
        return np.asarray(shared / (areas[j] + areas[i] - shared) > limit)

    with np.errstate(all="ignore"):
        areas = (right - left) * (bottom - top)
    kept = order[_survivors(len(order), overlaps)]
    return wrap(arrays.from_numpy(kept, index_dtype(len(order)), placement_of(dets)))


def _survivors(count: int, removes: Callable[[Array, Array], Array]) -> Array:
    """`removes(j, i)` tells, for a column and a row of row numbers, whether `j` removes `i`."""
    waiting = np.arange(count)
    kept = [waiting[:0]]
    with np.errstate(all="ignore"):
        while waiting.size:
            block, waiting = waiting[:_BLOCK], waiting[_BLOCK:]
            removals = np.triu(removes(block[:, None], block), 1)
            is_kept = np.ones(len(block), bool)
            for row in np.flatnonzero(removals.any(1)):
                if is_kept[row]:
                    is_kept &= ~removals[row]
            kept.append(block[is_kept])
            waiting = waiting[~removes(kept[-1][:, None], waiting).any(0)]
    return np.concatenate(kept)


@lru_cache(OP_CACHE_SIZE)
def _parsed(text: str, shape: Shape, is_float: bool) -> tuple[Expr, tuple[Read, ...]]:
    """The condition over the axes `j` and `i`, and its reads that may be out of range."""
    text = re.sub(r"(?:\b(?:or|and|not)|@x)\b", lambda word: _C_WORDS[word[0]], text)
    text = re.sub(r"\(Tx\)\s*(\d+)(?![\d.])", r"\1.0" if is_float else r"\1", text)
    names = dict(zip("ji", expr.axes_of((shape[0], shape[0])), strict=True))
    names |= {f"xshape{n}": expr.const(extent) for n, extent in enumerate(shape)}
    parser = IndexParser(names, [Extra(len(shape), is_float)])
    condition = parser.condition(text, expr.less(names["j"], names["i"]))
    inside = partial(expr.inside, shape=shape)
    return condition, tuple(read for read in parser.reads if inside(read.indices) != expr.TRUE)


def _fails(condition: Expr, reads: tuple[Read, ...], rows: Array, j: Array, i: Array) -> Array:
    def variable(atom: Atom, indices: list[Any]) -> Any:
        if atom.op == "axis":
            return (j, i)[atom.data[0]]
        # A read outside `rows` is either not reached, or reported below.
        inside = (np.clip(n, 0, size - 1) for n, size in zip(indices, rows.shape, strict=True))
        return rows[tuple(inside)] if rows.size else 0

    for read in reads:
        is_outside = evaluate(expr.inside(read.indices, rows.shape), variable) == 0
        if np.any(is_outside & (evaluate(read.reached, variable) != 0)):
            raise IndexingError(f"candidate: the condition reads outside shape {list(rows.shape)}")
    return np.broadcast_to(evaluate(condition, variable) != 0, (len(j), len(i)))
