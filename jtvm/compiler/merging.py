"""Merges a stage into a nest that goes over the same elements, whatever shapes the two have.

The two are lined up through a buffer that both access. The result is checked, not trusted: the
stage's loops must map one-to-one onto the nest's, and each value that it reads from the nest must
be the one at the same point.
"""

from __future__ import annotations

from collections.abc import Sequence

from jtvm.compiler.nest import Nest, Refinement
from jtvm.compiler.policy import Policy
from jtvm.ir import expr
from jtvm.ir.dtypes import HALVES, ITEMSIZE
from jtvm.ir.expr import TRUE, Expr
from jtvm.ir.kernel import Apply, Load, Renaming, Store
from jtvm.ir.sizes import surely_at_most, typical

_MOST_VALUES = 200
_MOST_BUFFERS = 24
# Several passes over a row pay only while it stays in the cache and threads have rows to share.
_LONGEST_ROW_BYTES = 256 << 10
_FEWEST_ROWS = 8
_LONGEST_COLUMN = 256
# What a block of a GPU's threads keeps at hand from one pass to the next.
_LONGEST_HELD_ROW = 4096


def merged(nest: Nest, stage: Nest, policy: Policy) -> Nest | None:
    """A new nest that does the work of both, if there is a good one."""
    if stage.contraction or any(store.combine for store in (*nest.stores, *stage.stores)):
        return None
    if nest.is_along_row or stage.is_along_row:
        return None
    if stage.is_call or (nest.is_call and not _only_rounds(stage, nest)):
        return None
    if len(nest.values) + len(stage.values) > _MOST_VALUES:
        return None
    accesses: list[Load | Store] = [*nest.stores, *nest.loads(), *stage.stores, *stage.loads()]
    if len({access.operand for access in accesses}) > _MOST_BUFFERS:
        return None
    guess = _line_up(nest, stage)
    if guess is None:
        return None
    loops = Refinement(nest.extents, guess)
    axes = [loops.apply(x) for x in guess]
    result = nest.refined(loops)
    if nest.contraction and len(loops.axes[nest.contraction.axis].axes) > 1:
        return None
    if not _adopt_loops(result, stage, axes) or not _append(result, stage, axes):
        return None
    if policy.fuses_all_passes:
        return None if _computes_again(result, nest, stage) else result
    return result if _passes_are_cheap(result) else None


def _computes_again(result: Nest, nest: Nest, stage: Nest) -> bool:
    """Whether a pass over rows that no cache holds would compute what an earlier one stores."""
    if result.estimate(result.reduced) <= _LONGEST_HELD_ROW or result.passes() == 1:
        return False
    stored = {s.operand for s in nest.stores if nest.reduced & s.offset.axes}
    is_later = result.passes() > nest.passes()
    return is_later and any(load.operand in stored for load in stage.loads())


def _only_rounds(stage: Nest, call: Nest) -> bool:
    """Any other epilogue takes a launch anyway, and is better left to fuse with what follows."""
    match stage.values, call.stores:
        case [Load(operand=read), Apply(dtype, "cast")], [Store(operand=written)]:
            return read == written and dtype in HALVES
    return False


def _digits(offset: Expr, extents: Sequence[int]) -> dict[int, int] | None:
    """The stride of each loop, if the offset is linear in them and no two points share it."""
    if any(atom.op != "axis" or stride < 0 for atom, stride in offset.terms.items()):
        return None
    strides = {atom.data[0]: stride for atom, stride in offset.terms.items()}
    reach = 0
    for n in sorted(strides, key=lambda n: typical(strides[n])):
        if not surely_at_most(reach + 1, strides[n]):
            return None
        reach += strides[n] * (extents[n] - 1)
    return strides


def _line_up(nest: Nest, stage: Nest) -> list[Expr] | None:
    """The stage's loops as expressions of the nest's, from the largest access that they share."""
    theirs: list[Load | Store] = [*nest.stores, *(() if nest.contraction else nest.loads())]
    pairs = [
        (load.offset, other.offset)
        for load in stage.loads()
        for other in theirs
        if load.operand == other.operand and load.guard == other.guard == TRUE
    ]
    pairs.sort(key=lambda pair: -stage.estimate(pair[0].axes))
    for own, other in pairs:
        strides = _digits(own, stage.extents)
        if strides is None or _digits(other, nest.extents) is None:
            continue
        if stage.volume(own.axes) != nest.volume(other.axes) or own.const != other.const:
            continue
        axes = {n: (other - other.const) // strides[n] % stage.extents[n] for n in strides}
        own_rest = [n for n in range(len(stage.extents)) if n not in strides]
        other_rest = [n for n in range(len(nest.extents)) if n not in other.axes]
        if own_rest:
            if stage.volume(own_rest) != nest.volume(other_rest):
                continue
            position = expr.position_among(other_rest, nest.extents)
            digits = expr.unflatten(position, [stage.extents[n] for n in own_rest])
            axes |= dict(zip(own_rest, digits, strict=True))
        return [axes[n] for n in range(len(stage.extents))]
    return _same_loops(nest, stage)


def _same_loops(nest: Nest, stage: Nest) -> list[Expr] | None:
    """Two reductions over the same windows have no access that visits each element once."""
    is_alike = (nest.extents, nest.reduced) == (stage.extents, stage.reduced)
    return list(expr.axes_of(nest.extents)) if is_alike else None


def _adopt_loops(nest: Nest, stage: Nest, axes: list[Expr]) -> bool:
    """Whether the stage covers the nest's kept loops or all. A map takes on reduced loops."""
    used = [n for x in axes for n in x.axes]
    for x, extent in zip(axes, stage.extents, strict=True):
        is_dense = _digits(x, nest.extents) is not None and nest.volume(x.axes) == extent
        if not is_dense or (x.low, x.high) != (0, extent - 1):
            return False
    if len(used) != len(set(used)):
        return False
    if not stage.reduced and set(used) == set(nest.kept):
        return True
    if nest.contraction or len(used) != len(nest.extents):
        return False
    reduced = frozenset(n for old in stage.reduced for n in axes[old].axes)
    nest.reduced = nest.reduced or reduced
    return not reduced or reduced == nest.reduced


def _append(nest: Nest, stage: Nest, axes: list[Expr]) -> bool:
    written = {store.operand: store for store in nest.stores}
    numbers: list[int] = []
    renaming = Renaming(numbers, lambda x: x.substitute(axes))
    for value in map(renaming.value, stage.values):
        if isinstance(value, Load) and value.operand in written:
            store = written[value.operand]
            if (value.offset, value.guard) != (store.offset, TRUE):
                return False
            numbers.append(store.value)
        else:
            numbers.append(nest.add(value))
    nest.stores += map(renaming.store, stage.stores)
    return True


def _passes_are_cheap(nest: Nest) -> bool:
    if nest.passes() == 1:
        return True
    row, rows = nest.estimate(nest.reduced), nest.estimate(nest.kept)
    if row <= _LONGEST_COLUMN:
        return True
    loads = [load for load in nest.loads() if not nest.reduced.isdisjoint(load.offset.axes)]
    row_bytes = row * sum(ITEMSIZE[load.dtype] for load in loads)
    is_contiguous = all(
        any(load.offset.stride(n) == 1 for n in nest.reduced) or load.offset.axes < nest.reduced
        for load in loads
    )
    if row_bytes * rows <= _LONGEST_ROW_BYTES:
        return True
    return is_contiguous and row_bytes <= _LONGEST_ROW_BYTES and rows >= _FEWEST_ROWS
