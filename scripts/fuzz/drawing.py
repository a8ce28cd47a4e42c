"""Draws the operands of an operator: mostly values that the program has, and else new inputs."""

import math
import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TypeVar

from jtvm.ir.dtypes import DTYPES, FLOATS
from scripts.fuzz.drafting import Call, Draft
from scripts.fuzz.inputs import Kind
from scripts.fuzz.oracle import UnsuitableError
from scripts.fuzz.values import Size, Value, key_of, most_elements, size_of

T = TypeVar("T")

FLOAT = sorted(FLOATS)
WIDE_FLOAT = ["float32", "float64"]
INTEGER = sorted(DTYPES - FLOATS - {"bool"})
BOOL = ["bool"]
NUMBER = FLOAT + INTEGER
ANY = NUMBER + BOOL

_SMALL_SIZES = range(1, 8)
# Around each width of a vector, a tile and a block.
_BOUNDARIES = [8, 12, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 4096, 16384]
_COARSE_RANGES = [(-1, 1), (-1, 1), (0, 0.5), (0, 0), (-3, 3)]


@dataclass(frozen=True)
class Style:
    """What one program is like."""

    main_dtype: str
    # How often an input has another dtype than the main one.
    mixing: float
    has_empty_axes: bool
    is_jitted: bool
    # Whether every float input that may be anything is drawn from a few values.
    is_coarse: bool = False


class Draw:
    def __init__(self, rng: random.Random, draft: Draft, style: Style) -> None:
        self.rng, self.draft, self.style = rng, draft, style

    def pick(self, *options: T) -> T:
        return self.rng.choice(options)

    def chance(self, probability: float = 0.5) -> bool:
        return self.rng.random() < probability

    def between(self, low: int, high: int) -> int:
        self.need(low <= high)
        return self.rng.randint(low, high)

    def need(self, condition: object) -> None:
        if not condition:
            raise UnsuitableError("the operands do not suit the operator")

    def need_sizes_from_data(self) -> None:
        self.need(len(self.draft.sizes) == 1 and not self.style.is_jitted)

    def dtype(self, kinds: Sequence[str] = ANY) -> str:
        for usual in (self.style.main_dtype, "float32", "int32"):
            if usual in kinds and not self.chance(self.style.mixing):
                return usual
        return self.pick(*kinds)

    def size(self, most: int = 130) -> int:
        near = [size for size in _BOUNDARIES if size < most]
        if near and self.chance(0.55):
            return self.pick(*near) + self.pick(-1, 0, 0, 1)
        return min(self.pick(*_SMALL_SIZES), max(most, 1))

    def shape(self, rank: int, may_be_empty: bool = False, is_fixed: bool = False) -> list[int]:
        sizes, room = self.draft.sizes, self.draft.most_elements // 4
        shape = [size_of(sizes, sizes)] * (not is_fixed and len(set(sizes)) > 1)
        while len(shape) < rank:
            left = room // most_elements(shape)
            shape.append(self.size(left // 2 ** (rank - len(shape) - 1)))
        if may_be_empty and self.style.has_empty_axes and self.chance(0.4):
            shape[-1] = 0
        first_stays = isinstance(shape[0], Size) and self.chance()
        shape[first_stays:] = self.rng.sample(shape[first_stays:], rank - first_stays)
        return shape

    def new(
        self, shape: Sequence[int], dtype: str, low: float = -2, high: float = 2, kind: Kind = ""
    ) -> Value:
        self.need(most_elements(shape) <= self.draft.most_elements)
        is_free = (low, high, kind) == (-2, 2, "")
        if is_free and dtype not in FLOATS:
            low, high = self.pick((-4, 4), (0, 9), (-100, 100))
        is_fixed = not any(isinstance(size, Size) for size in shape)
        is_state = is_free and is_fixed and len(self.draft.sizes) > 1 and self.chance(0.4)
        if is_free and dtype in FLOATS and self.style.is_coarse:
            (low, high), kind = self.pick(*_COARSE_RANGES), "coarse"
        elif is_free and dtype in FLOATS and self.chance(0.2):
            kind = "coarse"
        number = self.rng.randrange(1000)
        seed = number if is_state or len(self.draft.sizes) == 1 else f"[k, {number}]"
        rest = f", {low}, {high}, {kind!r}" if kind else f", {low}, {high}"
        call = f"data({dtype!r}, {list(shape)}, {seed}{rest.removesuffix(', -2, 2')})"
        return self.draft.add_input(dtype, call, "state" if is_state else "input")

    def known(self, values: Sequence[Value]) -> Value:
        """The latest values and those that nothing reads are likelier, which makes graphs deep."""
        self.need(values)
        weights = [(n + 1) ** 2 * (1 if value.is_read else 4) for n, value in enumerate(values)]
        (value,) = self.rng.choices(values, weights)
        value.is_read = True
        return value

    def var(
        self,
        kinds: Sequence[str] = FLOAT,
        ranks: Collection[int] = (1, 2, 3, 4),
        *,
        wild: bool = False,
        empty: bool = False,
        fixed: bool = False,
        exact: bool = False,
    ) -> Value:
        """It may hold NaN and infinities only if `wild`, and have no elements only if `empty`."""
        usable = [
            value
            for value in self.draft.live.values()
            if (wild or value.is_finite)
            and (empty or all(value.shape))
            and (value.is_fixed or not fixed)
            and (value.is_exact or not exact)
        ]
        fitting = [value for value in usable if value.dtype in kinds and value.rank in ranks]
        if fitting and self.chance(0.9):
            return self.known(fitting)
        rank = self.pick(*ranks)
        if usable and not exact and self.chance(0.6):
            value = self.known(usable)
            if value.rank not in ranks and value.is_fixed:
                value = self.derived("jt.reshape", f"{value}.reshape({self.factors(value, rank)})")
            if value.rank in ranks:
                return value if value.dtype in kinds else self.cast(value, self.dtype(kinds))
        dtype, shape = self.dtype(kinds), self.shape(rank, empty, fixed)
        if exact:
            return self.new(shape, dtype, -3, 3, "coarse")
        is_wild = wild and self.draft.is_wild and dtype in FLOATS and self.chance(0.7)
        return self.new(shape, dtype, kind="wild" if is_wild else "")

    def shaped(self, shape: Sequence[int], kinds: Sequence[str], wild: bool = False) -> Value:
        fitting = [
            value
            for value in self.draft.live.values()
            if key_of(value.shape) == key_of(shape)
            and value.dtype in kinds
            and (wild or value.is_finite)
        ]
        if fitting and self.chance(0.75):
            return self.known(fitting)
        return self.new(shape, self.dtype(kinds))

    def like(self, x: Value, *shape: int) -> Value:
        """Of its dtype, and by default of its shape."""
        return self.shaped(shape or x.shape, [x.dtype])

    def weight(self, x: Value, shape: Sequence[int], terms: int) -> Value:
        """A sum of so many products with it stays near 1."""
        if not x.is_float or (terms < 16 and self.chance()):
            return self.like(x, *shape)
        bound = 2.0 ** -(max(terms, 1).bit_length() // 2)
        return self.new(shape, x.dtype, -bound, bound)

    def beside(self, x: Value, kinds: Sequence[str], wild: bool = False) -> Value:
        """One that broadcasts with `x`."""
        shape = list(x.shape)
        if self.chance(0.35):
            shape = [self.pick(1, size) for size in shape[self.between(0, x.rank - 1) :]]
        elif 1 in shape and self.chance():
            shape = [self.size(9) if key_of([size]) == [1] else size for size in shape]
        return self.shaped(shape, kinds, wild)

    def number(self, x: Value) -> float:
        if x.is_float:
            return self.pick(0.5, -1.5, 2, 0.25, 1, 0, 3, -1, 0.1)
        return self.pick(1, 2, 3, 0, 7, *[-2] * x.dtype.startswith("int"))

    def indices(self, shape: Sequence[int], size: int, distinct: bool = False) -> Value:
        self.need(size > 0 and (not distinct or most_elements(shape[-1:]) <= size))
        dtype = self.pick("int32", "int32", "int64")
        return self.new(shape, dtype, 0, size - 1, "distinct" if distinct else "")

    def axis(self, x: Value) -> int:
        return self.between(0, x.rank - 1) - x.rank * self.chance(0.25)

    def axes(self, x: Value) -> list[int]:
        return sorted(self.rng.sample(range(x.rank), self.between(1, x.rank)))

    def factors(self, x: Value, rank: int) -> list[int]:
        """Another shape with as many elements."""
        left, shape = math.prod(x.shape), [1] * rank
        prime = 2
        while left > 1:
            if left % prime:
                prime += 1
            else:
                shape[self.between(0, rank - 1)] *= prime
                left //= prime
        if not left:
            shape[self.between(0, rank - 1)] = 0
        return shape

    def derived(self, op: str, ours: str, theirs: str = "") -> Value:
        (value,) = self.draft.add(op, Call(ours, theirs))
        value.is_read = True
        return value

    def cast(self, x: Value, dtype: str) -> Value:
        return self.derived("jt.cast", f"{x}.cast({dtype!r})", f"{x}")

    def positive(self, x: Value) -> Value:
        return x if x.low >= 0.1 else self.derived("jt.abs", f"{x}.abs() + 1")

    def nonzero(self, x: Value) -> Value:
        return x if x.nearest_zero >= 0.1 else self.positive(x)

    def within_one(self, x: Value) -> Value:
        is_inside = -0.95 <= x.low <= x.high <= 0.95
        return x if is_inside else self.derived("jt.tanh", f"{x}.tanh() * 0.875")

    def small(self, x: Value) -> Value:
        return x if -4 <= x.low <= x.high <= 4 else self.within_one(x)
