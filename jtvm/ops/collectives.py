"""Operators over the Vars of all ranks. Every rank must call them, in the same order.

A gradient is that of the sum of all ranks' losses, so each collective's is another collective.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from jtvm.backends.ranks.job import job
from jtvm.backends.ranks.transport import Collective, Kind
from jtvm.errors import ArgumentError, ShapeError
from jtvm.graph import elementwise as ew
from jtvm.graph import liveness
from jtvm.graph.indexing import band, concat, permute, reindex
from jtvm.graph.node import Node, Op, Tape, record
from jtvm.graph.shapes import reshape
from jtvm.graph.sources import literal_like
from jtvm.ir.dtypes import FLOATS, ITEMSIZE, Shape
from jtvm.runtime.collectives import exchange, tell
from jtvm.runtime.default_device import default_placement
from jtvm.runtime.shares import even_sizes
from jtvm.var.arguments import Ints, as_axis, integer, integers
from jtvm.var.handle import wrap
from jtvm.var.operands import Operand, as_node

if TYPE_CHECKING:
    from jtvm.var.variable import Var

_TRANSPOSES: dict[Kind, Kind] = {
    "all_reduce": "all_reduce",
    "reduce": "broadcast",
    "broadcast": "reduce",
    "all_gather": "reduce_scatter",
    "reduce_scatter": "all_gather",
    "all_to_all": "all_to_all",
}
_SUMS = ("all_reduce", "reduce", "reduce_scatter")


@dataclass(frozen=True, eq=False, slots=True)
class Exchanged(Op):
    what: str
    collective: Collective
    source: Shape

    has_fixed_gradient = False

    @property
    def label(self) -> str:
        return f"mpi_{self.collective.kind}"

    def gradient(self, tape: Tape, dout: Node, position: int) -> Node:
        kind, root, sent, received = self.collective
        back = Collective(_TRANSPOSES[kind], root, received, sent)
        return exchanged(f"the gradient of {self.what}", back, dout, self.source)


def summable(dtype: str) -> str:
    """MPI sums no 16-bit floats, and NCCL no 16-bit integers."""
    return dtype if ITEMSIZE[dtype] >= 4 else "float32" if dtype in FLOATS else "int32"


def exchanged(what: str, collective: Collective, x: Node, shape: Shape) -> Node:
    """The result, as `shape`. It is there when this returns."""
    dtype = x.dtype
    if collective.kind in _SUMS:
        x = ew.cast(x, summable(dtype))
        dtype = x.dtype if dtype == "bool" else dtype
    if job.world is None:
        return ew.cast(reshape(x, shape), dtype)
    node = Node(None, (), shape, x.dtype)
    node.device = x.device or default_placement()
    node.buffer = exchange(what, collective, x, math.prod(shape))
    record(node, Exchanged(what, collective, x.shape), (x,))
    if node.tape:
        liveness.settle([node.tape])
    return ew.cast(node, dtype)


def _summed(name: str, op: str, collective: Collective, x: Node, shape: Shape, detail: str) -> Node:
    if op not in ("add", "sum", "mean"):
        raise ArgumentError(f'{name}: op is "add" (or "sum") or "mean", not {op!r}')
    what = f"{name}({'mean' if op == 'mean' else 'add'}) of {x.dtype}{list(x.shape)}{detail}"
    if op != "mean":
        return exchanged(what, collective, x, shape)
    dtype = x.dtype if x.dtype in FLOATS else "float32"
    wide = ew.cast(x, summable(dtype) if x.dtype in FLOATS else "float64")
    total = exchanged(what, collective, wide, shape)
    return ew.cast(ew.div(total, literal_like(job.peers, total)), dtype)


def checked_rank(name: str, rank: int) -> int:
    if not 0 <= (number := integer(rank, f"{name}: a rank")) < job.size:
        raise ArgumentError(f"{name}: there is no rank {number} among {job.size}")
    return number


def mpi_all_reduce(x: Operand, op: str = "add") -> Var:
    """The sum or the `"mean"` of all ranks' `x`, on every rank."""
    node = as_node(x)
    return wrap(_summed("mpi_all_reduce", op, Collective("all_reduce"), node, node.shape, ""))


def mpi_reduce(x: Operand, op: str = "add", root: int = 0) -> Var:
    """The sum or the `"mean"` of all ranks' `x` on `root`, and zeros elsewhere."""
    node, collective = as_node(x), Collective("reduce", checked_rank("mpi_reduce", root))
    return wrap(_summed("mpi_reduce", op, collective, node, node.shape, f" to rank {root}"))


def mpi_broadcast(x: Operand, root: int = 0) -> Var:
    """The `x` of `root`. That of the other ranks gives only the shape and the dtype."""
    node, collective = as_node(x), Collective("broadcast", checked_rank("mpi_broadcast", root))
    what = f"mpi_broadcast of {node.dtype}{list(node.shape)} from rank {root}"
    return wrap(exchanged(what, collective, node, node.shape))


def _sizes(name: str, given: Ints, total: int | None = None) -> tuple[int, ...]:
    sizes = integers(given, f"{name}: the sizes")
    if len(sizes) != job.peers or min(sizes) < 0 or total not in (None, sum(sizes)):
        adding = "" if total is None else f", which add up to {total}"
        raise ShapeError(
            f"{name} takes a size from 0 up for each of {job.peers} ranks{adding}, "
            f"not {list(sizes)}"
        )
    return sizes


def pieces_of(name: str, given: Ints | None, extent: int) -> tuple[int, ...]:
    return even_sizes(extent, job.peers) if given is None else _sizes(name, given, extent)


def _with(shape: Shape, axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def _described(name: str, x: Node, free_axis: int) -> str:
    extents = ("*" if axis == free_axis else str(n) for axis, n in enumerate(x.shape))
    return f"{name} of {x.dtype}[{', '.join(extents)}]"


def _to_front(x: Node, axis: int) -> Node:
    """A rank's piece along the first axis is one stretch of memory."""
    return permute(x, (axis, *(n for n in range(len(x.shape)) if n != axis))) if axis else x


def _from_front(x: Node, axis: int) -> Node:
    return permute(x, (*range(1, axis + 1), 0, *range(axis + 1, len(x.shape)))) if axis else x


def _counts(sizes: Sequence[int], shape: Shape) -> tuple[int, ...]:
    return tuple(size * math.prod(shape[1:]) for size in sizes)


def gathered(what: str, x: Node, sizes: Sequence[int]) -> Node:
    """Along the first axis, on which the ranks have these `sizes`."""
    collective = Collective("all_gather", received=_counts(sizes, x.shape))
    return exchanged(what, collective, x, _with(x.shape, 0, sum(sizes)))


def mpi_all_gather(x: Operand, dim: int = 0, sizes: Ints | None = None) -> Var:
    """All ranks' `x`, joined along `dim`. They may differ in that axis.

    `sizes` has the extent of each. Without it the ranks first tell each other.
    """
    name, node = "mpi_all_gather", as_node(x)
    axis = as_axis(name, dim, node.shape)
    what, own = _described(name, node, axis), node.shape[axis]
    extents = tell(what, own) if sizes is None else list(_sizes(name, sizes))
    if extents[job.place] != own:
        raise ShapeError(f"{name}: rank {job.rank} has the size {own}, but the sizes are {extents}")
    whole = gathered(f"{what} with the sizes {extents}", _to_front(node, axis), extents)
    return wrap(_from_front(whole, axis))


def mpi_reduce_scatter(x: Operand, op: str = "add", dim: int = 0, sizes: Ints | None = None) -> Var:
    """This rank's piece along `dim` of the sum or the `"mean"` of all ranks' `x`.

    Without `sizes` the pieces are as equal as they can be, with the larger ones first.
    """
    name, node = "mpi_reduce_scatter", as_node(x)
    axis = as_axis(name, dim, node.shape)
    extents, front = pieces_of(name, sizes, node.shape[axis]), _to_front(node, axis)
    collective = Collective("reduce_scatter", sent=_counts(extents, front.shape))
    shape = _with(front.shape, 0, extents[job.place])
    detail = f" from axis {axis} into the sizes {list(extents)}"
    return wrap(_from_front(_summed(name, op, collective, front, shape, detail), axis))


def mpi_all_to_all(
    x: Operand,
    split_dim: int = 0,
    concat_dim: int = 0,
    sizes: Ints | None = None,
    received_sizes: Ints | None = None,
) -> Var:
    """Cut `x` along `split_dim`, give rank `r` piece `r`, and join what arrives along `concat_dim`.

    `sizes` cuts as in `mpi_reduce_scatter`; if the two axes are one, each rank may have its own.
    `received_sizes` are along `concat_dim`. Without them the ranks first tell each other.
    """
    name, node = "mpi_all_to_all", as_node(x)
    split, joined = as_axis(name, split_dim, node.shape), as_axis(name, concat_dim, node.shape)
    cuts, what = pieces_of(name, sizes, node.shape[split]), _described(name, node, joined)
    if split != joined:
        what += f" from axis {split} into the sizes {list(cuts)}"
    if received_sizes is None:
        own = cuts if split == joined else (node.shape[joined],) * job.peers
        arriving = tuple(row[job.place] for row in tell(what, own))
    else:
        arriving = _sizes(name, received_sizes)
    front = _to_front(node, split)
    # Where `concat_dim` is once `split_dim` is in front.
    inner = 0 if split == joined else joined + (joined < split)
    shapes = [_with(_with(front.shape, 0, cuts[job.place]), inner, size) for size in arriving]
    counts = tuple(map(math.prod, shapes))
    collective = Collective("all_to_all", 0, _counts(cuts, front.shape), counts)
    if not inner:
        whole = exchanged(what, collective, front, _with(front.shape, 0, sum(arriving)))
        return wrap(_from_front(whole, split))
    flat = exchanged(what, collective, front, (sum(counts),))
    starts = itertools.accumulate(counts, initial=0)
    pieces = [
        reshape(reindex(flat, band(flat.shape, 0, start, count)), shape)
        for start, count, shape in zip(starts, counts, shapes, strict=False)
    ]
    return wrap(_from_front(concat(pieces, inner), split))
