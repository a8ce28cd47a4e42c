"""Sparse tensors, as lists of coordinates and values."""

from __future__ import annotations

from jtvm import ops
from jtvm.errors import DTypeError, IndexingError, ShapeError
from jtvm.ops.slices import added_at
from jtvm.var import NanoVector, Var, as_var
from jtvm.var.arguments import Ints, as_shape
from jtvm.var.handle import node_of, wrap
from jtvm.var.operands import Operand, placement_of
from jtvm.var.promotion import common_dtype, total_dtype, working_float

__all__ = ["SparseVar", "sparse_array", "spmm"]


class SparseVar:
    """`values[n]` at the coordinates `indices[:, n]`, and zero elsewhere. Repeated ones add up."""

    def __init__(self, indices: Operand, values: Operand, shape: Ints) -> None:
        self.indices, self.values = as_var(indices, values), as_var(values, indices)
        self.shape = NanoVector(as_shape("SparseVar", shape))
        self.ndim = len(self.shape)
        if self.values.ndim != 1 or self.indices.shape != (self.ndim, len(self.values)):
            raise ShapeError(
                f"a SparseVar of shape {list(self.shape)} takes indices [{self.ndim}, n] and "
                f"values [n], not {list(self.indices.shape)} and {list(self.values.shape)}"
            )
        if len(self.values) == 0:
            self.indices = self.indices.int32()
        if not self.indices.dtype.is_int():
            raise IndexingError(f"a SparseVar's indices are integers, not {self.indices.dtype}")

    def __repr__(self) -> str:
        return f"SparseVar({self.values.dtype}{self.shape}, {len(self.values)} values)"

    def _indices(self) -> Var:
        return self.indices

    def _values(self) -> Var:
        return self.values

    def t(self) -> SparseVar:
        """With the last two axes swapped."""
        if self.ndim < 2:
            raise ShapeError(f"t: a SparseVar of shape {list(self.shape)} has no two axes to swap")
        order = [*range(self.ndim - 2), self.ndim - 1, self.ndim - 2]
        return SparseVar(self.indices[order], self.values, [self.shape[n] for n in order])

    def to_dense(self) -> Var:
        zeros = ops.zeros(self.shape, self.values.dtype, device=placement_of(self.values))
        return wrap(added_at("to_dense", node_of(zeros), tuple(self.indices), node_of(self.values)))


def sparse_array(indices: Operand, values: Operand, shape: Ints) -> SparseVar:
    """A `SparseVar` with `values[n]` at the coordinates `indices[:, n]`."""
    return SparseVar(indices, values, shape)


def spmm(spase_x: SparseVar, y: Operand) -> Var:
    """The product of a sparse matrix and a dense one. Its work grows with the values alone."""
    if not isinstance(spase_x, SparseVar):
        raise DTypeError(f"spmm takes a SparseVar first, not {type(spase_x).__name__}")
    values, dense = spase_x.values, as_var(y, spase_x.values)
    if spase_x.ndim != 2 or dense.ndim != 2 or spase_x.shape[1] != dense.shape[0]:
        raise ShapeError(f"spmm cannot multiply {list(spase_x.shape)} by {list(dense.shape)}")
    dtype = total_dtype(common_dtype(str(values.dtype), str(dense.dtype)))
    wide = working_float(dtype) if "float" in dtype else dtype
    rows, columns = spase_x.indices
    terms = values.cast(wide).unsqueeze(1) * dense.cast(wide).index_select(0, columns)
    zeros = ops.zeros([spase_x.shape[0], dense.shape[1]], wide, device=placement_of(terms))
    return zeros.index_add(0, rows, terms).cast(dtype)
