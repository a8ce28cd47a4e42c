"""What the generator knows of a variable, over all the rounds of its program."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from jtvm.ir.dtypes import FLOATS


class Size(int):
    """An axis that changes between rounds. As a number it is the least, and as text it is exact."""

    rounds: tuple[int, ...]
    text: str

    def __repr__(self) -> str:
        return self.text

    def __format__(self, specification: str) -> str:
        return self.text


def size_of(rounds: Sequence[int], sizes: Sequence[int]) -> int:
    """An axis with these lengths in the rounds whose `n` is `sizes`."""
    if len(set(rounds)) == 1:
        return rounds[0]
    size = Size(min(rounds))
    size.rounds = tuple(rounds)
    size.text = "n" if size.rounds == sizes else f"{dict(zip(sizes, rounds, strict=True))}[n]"
    return size


def key_of(shape: Sequence[int]) -> list[object]:
    """Equal for shapes that are equal in every round."""
    return [size.rounds if isinstance(size, Size) else size for size in shape]


def most_elements(shape: Sequence[int]) -> int:
    return math.prod(max(size.rounds) if isinstance(size, Size) else max(size, 1) for size in shape)


@dataclass
class Value:
    name: str
    dtype: str
    shape: list[int]
    # The range of its finite elements, and the least magnitude with and without the zeros.
    low: float
    high: float
    nearest_zero: float
    least_nonzero: float
    is_finite: bool
    # No rounding went into it, so a shape may depend on it.
    is_exact: bool
    # Both sides define a gradient through all of its history.
    is_smooth: bool
    ancestors: frozenset[str]
    is_state: bool = False
    # Another name means the same Var, so the oracle would miss a change to either.
    is_aliased: bool = False
    is_read: bool = False

    def __repr__(self) -> str:
        return self.name

    def likeness(self) -> str:
        """A call that makes data of the same shape and range."""
        low, high = (f"{bound:.3g}" for bound in (max(self.low, -1e4), min(self.high, 1e4)))
        kind = "" if self.is_finite else ", 'wild'"
        return f"data({self.dtype!r}, {self.shape}, {self.name[1:]}, {low}, {high}{kind})"

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype in FLOATS

    @property
    def is_fixed(self) -> bool:
        return not any(isinstance(size, Size) for size in self.shape)
