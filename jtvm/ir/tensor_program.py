"""A user's tensor expression as plain data, which can be used without TVM."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from jtvm.ir.dtypes import Number, Shape


class Tensor(NamedTuple):
    name: str
    shape: Shape
    dtype: str


@dataclass(frozen=True, eq=False, slots=True)
class Scalar:
    """One element's formula: `op` applied to `args`.

    A "number" has its `value`. For an "axis" that is the loop's number, and for a "read", whose
    args are the indices, the place of the tensor in its stage's `sources`.
    """

    op: str
    dtype: str
    args: tuple[Scalar, ...] = ()
    value: Number = 0


class Reduction(NamedTuple):
    """Folds the elements for which `where` holds into `start`. Its loops follow the result's."""

    combine: str
    extents: Shape
    where: Scalar
    start: Scalar | None


@dataclass(frozen=True, eq=False, slots=True)
class Stage:
    """One `te.compute`. `sources` are the numbers of the tensors that it reads."""

    result: Tensor
    sources: tuple[int, ...]
    body: Scalar
    reduction: Reduction | None


class TensorProgram(NamedTuple):
    """Tensors are numbered with the inputs first, and then the stages, each after its sources."""

    inputs: tuple[Tensor, ...]
    stages: tuple[Stage, ...]
    outputs: tuple[int, ...]
    returns_one: bool
