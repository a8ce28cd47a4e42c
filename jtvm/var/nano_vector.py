"""The type of `Var.shape`."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, SupportsIndex, overload

from jtvm.ir.dtypes import Shape
from jtvm.var.arguments import spread_integers


class NanoVector(list[int]):
    """A list of sizes that is equal to a list and to a tuple, and prints as `[2,3,]`."""

    __slots__ = ()

    def __init__(self, *sizes: Any) -> None:
        super().__init__(spread_integers(sizes, "the items of a NanoVector"))

    @overload
    def __getitem__(self, position: SupportsIndex) -> int: ...
    @overload
    def __getitem__(self, position: slice) -> NanoVector: ...
    def __getitem__(self, position: SupportsIndex | slice) -> int | NanoVector:
        found = list.__getitem__(self, position)
        return found if isinstance(found, int) else NanoVector(found)

    def __eq__(self, other: object) -> bool:
        return tuple(self) == tuple(other) if isinstance(other, list | tuple) else NotImplemented

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))

    def __add__(self, other: Iterable[int]) -> NanoVector:  # type: ignore[override]
        return NanoVector([*self, *other])

    def __radd__(self, other: Iterable[int]) -> NanoVector:
        return NanoVector([*other, *self])

    def __repr__(self) -> str:
        return "[" + "".join(f"{size}," for size in self) + "]"

    def numel(self) -> int:
        return math.prod(self)


def nano_vector(shape: Shape) -> NanoVector:
    """`NanoVector(shape)` without the checks, for a node's own shape."""
    vector = list.__new__(NanoVector)
    vector.extend(shape)
    return vector
