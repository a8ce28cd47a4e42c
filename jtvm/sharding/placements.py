"""The ways in which the ranks' Vars make up one tensor."""

from __future__ import annotations

from dataclasses import dataclass, field

from jtvm.backends.ranks.job import job
from jtvm.errors import DTypeError
from jtvm.ir.dtypes import Shape
from jtvm.ops.collectives import pieces_of
from jtvm.var.arguments import Ints, as_axis, integer, integers


@dataclass(frozen=True)
class Placement:
    """`broadcast`, `partial_sum`, or what `split` gives. Splits of one axis are equal."""

    kind: str
    axis: int = -1
    # What each rank has of the axis. Those of a tensor are always known.
    sizes: tuple[int, ...] = field(default=(), compare=False)

    def __repr__(self) -> str:
        return f"split({self.axis})" if self.is_split else self.kind

    @property
    def is_split(self) -> bool:
        return self.kind == "split"

    @property
    def own(self) -> range:
        """This rank's positions on the axis."""
        start = sum(self.sizes[: job.place])
        return range(start, start + self.sizes[job.place])

    def on(self, axis: int) -> Placement:
        """The same pieces, of another axis."""
        return Placement(self.kind, axis, self.sizes) if self.is_split else self

    def splits(self, *axes: int) -> bool:
        return self.is_split and self.axis in axes


# Every rank has the whole tensor.
broadcast = Placement("broadcast")
# The tensor is the sum of what the ranks have.
partial_sum = Placement("partial_sum")


def split(axis: int, sizes: Ints | None = None) -> Placement:
    """Each rank has a piece along `axis`. Without `sizes` they are as equal as they can be."""
    given = () if sizes is None else integers(sizes, "split: the sizes")
    return Placement("split", integer(axis, "split: the axis"), given)


def checked(placement: Placement) -> Placement:
    if not isinstance(placement, Placement):
        raise DTypeError(f"a placement is split(axis), broadcast or partial_sum, not {placement!r}")
    return placement


def fitted(placement: Placement, shape: Shape) -> Placement:
    """With its axis counted from the front, and its sizes."""
    if not checked(placement).is_split:
        return placement
    axis = as_axis("split", placement.axis, shape)
    return split(axis, pieces_of("split", placement.sizes or None, shape[axis]))
