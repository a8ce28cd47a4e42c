"""Which values occur, and how often: `unique` and `histc`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from jtvm.errors import ArgumentError
from jtvm.graph.indexing import required
from jtvm.ir.dtypes import FLOATS, INTEGERS
from jtvm.ops.creation import full_like, ones_like, zeros
from jtvm.ops.meta import index
from jtvm.ops.selection import ternary, value_now, where
from jtvm.ops.syncing import sync
from jtvm.var.arguments import as_axis, integer
from jtvm.var.handle import Handle, wrap
from jtvm.var.operands import Operand, as_number, as_var, placement_of
from jtvm.var.promotion import index_dtype, working_float

if TYPE_CHECKING:
    from jtvm.var.variable import Var

# Fewer integers are sorted in the time that it takes to learn their range.
_LEAST_COUNTED = 4096


def unique(
    input: Operand,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
    *,
    sorted: bool = True,
) -> Any:
    """The distinct elements, or slices along `dim`, always in order. It computes `input` at once.

    If asked, it also gives the place of each in the result, and then how often each occurs.
    """
    x = as_var(input)
    items = x.flatten() if dim is None else x
    axis = as_axis("unique", 0 if dim is None else dim, items._node.shape)
    if items.ndim == 1 and _spans_few_integers(items):
        distinct, inverse, counts = _by_counting(items)
    else:
        distinct, inverse, counts = _by_sorting(items, axis)
    results = [distinct]
    if return_inverse:
        results.append(inverse.reshape(x.shape) if dim is None else inverse)
    if return_counts:
        results.append(counts)
    return tuple(results) if len(results) > 1 else distinct


def _spans_few_integers(x: Var) -> bool:
    if x._node.dtype not in INTEGERS or len(x) < _LEAST_COUNTED:
        return False
    bounds = x.min(), x.max()
    sync([x, *bounds], weak_sync=False)
    low, high = (int(value_now(bound._node)[0]) for bound in bounds)
    return high - low < len(x)


def _by_counting(x: Var) -> tuple[Var, Var, Var]:
    """The table is as long as `x`, whatever its values, so that others compile nothing."""
    low, dtype = x.min(), index_dtype(len(x))
    places = (x.int64() - low.int64()).cast(dtype)
    table = ones_like(places).reindex_reduce("add", x.shape, ["@e0(i0)"], extras=[places])
    (present,) = where(table > 0)
    ranks = (table > 0).cast(dtype).cumsum() - 1
    return present.cast(x.dtype) + low, ranks.reindex_var([places]), table.reindex_var([present])


def _by_sorting(x: Var, axis: int) -> tuple[Var, Var, Var]:
    order, starts_run = _runs(_keys_of_slices(x, axis))
    (starts,) = where(starts_run)
    counts = starts.reindex(starts.shape, ["i0 + 1"], len(order)) - starts
    return x.index_select(axis, order[starts]), _dense_ranks(order, starts_run), counts


def _runs(keys: Var) -> tuple[Var, Var]:
    """The order of the last axis, and where in that order a new value starts."""
    order, ordered = keys.argsort(-1)
    *rows, last = (f"i{n}" for n in range(keys.ndim))
    previous = ordered.reindex(keys.shape, [*rows, f"{last} - 1"])
    return order, (ordered != previous) | (index(keys, -1) == 0)


def _dense_ranks(order: Var, starts_run: Var) -> Var:
    return order.scatter(-1, order, starts_run.cast(order.dtype).cumsum(-1) - 1)


def _keys_of_slices(x: Var, axis: int) -> Var:
    """A number for each slice, which orders the slices as words are ordered by their letters."""
    count = x.shape[axis]
    if x.ndim == 1:
        return x
    if x.numel() == 0:
        return zeros(count, device=placement_of(x))
    keys = x.permute(*(n for n in range(x.ndim) if n != axis), axis).reshape(-1, count)
    # Two neighbouring letters become one, so the number of sorts is their logarithm.
    while len(keys) > 1:
        ranks, shape = _dense_ranks(*_runs(keys)).int64(), ((len(keys) + 1) // 2, count)
        first, second = (ranks.reindex(shape, [f"2 * i0 + {n}", "i1"]) for n in range(2))
        keys = first * count + second
    return keys.reshape(count)


def histc(input: Operand, bins: int = 100, min: Operand = 0, max: Operand = 0) -> Var:
    """The counts, as floats, in `bins` equal parts of `min..max`, which includes `max`.

    With equal bounds the range is that of the data.
    """
    x, count = as_var(input).flatten(), integer(bins, "histc: bins")
    low, high = _bound(min), _bound(max)
    if count < 1 or low > high:
        raise ArgumentError(f"histc needs bins > 0 and min <= max, not {count}, {low} and {high}")
    result_dtype = "float64" if x.dtype == "float64" else "float32"
    if len(x) == 0:
        return zeros(count, result_dtype, device=placement_of(x))
    x = x.cast(working_float(x._node.dtype) if x._node.dtype in FLOATS else "float64")
    start, end = (x.min(), x.max()) if low == high else (full_like(x, low), full_like(x, high))
    is_inside = (x >= start) & (x <= end)
    # A power of two changes no rounding, and keeps a huge range from overflowing.
    shrink = ternary(((end - start) * count).isfinite(), 1, full_like(start, 2.0**-64))
    x, start, end = x * shrink, start * shrink, end * shrink
    # Data that is all one value lies in the middle of its range.
    position = ternary(start == end, count // 2, (x - start) * count / (end - start))
    places = ternary(is_inside, position.minimum(count), -1).cast(index_dtype(count + 1))
    places = places.minimum(count - 1)
    ones = full_like(x, 1, index_dtype(len(x)))
    counts = ones.reindex_reduce("add", [count], ["@e0(i0)"], extras=[places])
    if low == high:
        problem = "histc: the range of the data is not finite; give min and max"
        counts = wrap(required(counts._node, (end - start).isfinite()._node, problem))
    return counts.cast(result_dtype)


def _bound(value: Any) -> float:
    number = as_number(value.item() if isinstance(value, Handle._var_class) else value)
    if number is None or not math.isfinite(number):
        raise ArgumentError(f"histc: min and max are finite numbers, not {value!r}")
    return number
