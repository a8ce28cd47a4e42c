"""What all of `linalg` shares: its checks, and NumPy's routines as host operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jtvm.errors import DTypeError, LinAlgError, ShapeError
from jtvm.graph.host import Arrays
from jtvm.ir.dtypes import FLOATS, Shape
from jtvm.ops.host import Derivative, on_host
from jtvm.var import Var
from jtvm.var.operands import Operand, as_var

SINGULAR = "a matrix is singular"
NOT_CONVERGED = "the iteration did not converge"


class Routine(NamedTuple):
    """`failure` is what it means if `compute` raises."""

    name: str
    compute: Callable[..., Any]
    derivative: Derivative | None
    failure: str = SINGULAR

    def __call__(self, shapes: Sequence[Shape], *inputs: Var) -> list[Var]:
        """LAPACK has no 16-bit floats, so those are computed in float32."""
        dtypes = {str(x.dtype) for x in inputs}
        wide = "float64" if "float64" in dtypes else "float32"
        signature = [(shape or (1,), wide) for shape in shapes]
        given = [x.to(wide) for x in inputs]
        fill = partial(_fill, self)
        outputs = on_host(f"linalg.{self.name}", fill, signature, given, self.derivative)
        return [y.to(*dtypes) for y in outputs] if len(dtypes) == 1 else outputs


def _fill(routine: Routine, inputs: Arrays, outputs: Arrays) -> None:
    if not any(output.size for output in outputs):
        return
    # An iteration on such values may never end.
    if routine.failure == NOT_CONVERGED and not np.isfinite(inputs[0]).all():
        raise LinAlgError("a matrix has a NaN or an infinity")
    try:
        with np.errstate(all="ignore"):
            results = routine.compute(*inputs)
    except np.linalg.LinAlgError:
        raise LinAlgError(routine.failure) from None
    for output, result in zip(outputs, results if len(outputs) > 1 else [results], strict=True):
        output[...] = result


def matrices(name: str, x: Operand, is_square: bool = False) -> tuple[Var, Shape, int, int]:
    """The Var, its batch's shape, and its numbers of rows and of columns."""
    var = floats(name, x)
    shape = tuple(var.shape)
    if len(shape) < 2 or (is_square and shape[-1] != shape[-2]):
        kind = "a square matrix" if is_square else "a matrix"
        raise ShapeError(f"linalg.{name} takes {kind} or a batch of them, not {list(shape)}")
    return var, shape[:-2], shape[-2], shape[-1]


def floats(name: str, x: Operand, beside: Var | None = None) -> Var:
    var = as_var(x, beside)
    if str(var.dtype) not in FLOATS:
        raise DTypeError(f"linalg.{name} takes floats, not {var.dtype}; cast first")
    return var
