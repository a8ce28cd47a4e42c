"""Finds the scores of a plan: the buffers that a sweep would keep out of memory."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from jtvm.compiler.plan import Step
from jtvm.compiler.sweeps.cuts import Cut, digits_of, row_loops
from jtvm.ir.dtypes import ITEMSIZE
from jtvm.ir.kernel import Load, needed_by
from jtvm.ir.sizes import typical
from jtvm.schedules.estimates import estimated_volume

# Less than this stays in the cache as it is.
_SMALLEST_SCORE_BYTES = 256 << 10
# Smaller slices spend their time getting from kernel to kernel.
_FEWEST_SLICE_ELEMENTS = 8192
_DEEPEST_UNBATCHED = 128


@dataclass(frozen=True)
class Product:
    """A contraction that makes a score. `growth` is the score's size over that of its factors."""

    cut: Cut
    # The elements of a row, and of the innermost loop.
    pitch: int
    columns: int
    growth: float


def written_by(step: Step) -> list[int]:
    return [step.buffers[store.operand] for store in step.kernel.stores]


def _product_of(step: Step, computed: Collection[int]) -> Product | None:
    kernel, contraction = step.kernel, step.kernel.contraction
    if contraction is None or step.options:
        return None
    store, size = kernel.stores[0], estimated_volume(kernel, kernel.kept)
    rows, columns = (kernel.value_axes[n] for n in (contraction.rows, contraction.columns))
    factors = [estimated_volume(kernel, axes) for axes in (rows, columns)]
    itemsize = ITEMSIZE[kernel.operands[store.operand].dtype]
    if size < max(factors) or size * itemsize < _SMALLEST_SCORE_BYTES:
        return None
    digits = digits_of(store.offset)
    leading = max((n + 1 for n, loop in enumerate(digits) if loop in rows & columns), default=0)
    if not leading and not _is_one_head(step, contraction.fold, computed):
        return None
    within = [kernel.volume([loop]) for loop in digits[leading:]]
    if len(within) < 2 or typical(math.prod(within)) < _FEWEST_SLICE_ELEMENTS:
        return None
    cut = Cut(kernel.volume(digits[:leading]), within[0])
    if row_loops(kernel, [store.operand], cut) is None:
        return None
    return Product(cut, math.prod(within[1:]), within[-1], size / sum(factors))


def _is_one_head(step: Step, fold: int, computed: Collection[int]) -> bool:
    """Each block packs the same columns again. A layer's weights cost more than that gains."""
    kernel = step.kernel
    factors = (kernel.values[n] for n in needed_by(kernel.values, [fold], through_folds=True))
    read = (step.buffers[value.operand] for value in factors if isinstance(value, Load))
    is_shallow = estimated_volume(kernel, kernel.reduced) <= _DEEPEST_UNBATCHED
    return is_shallow and all(buffer in computed for buffer in read)


class Scores:
    """The scores, in families: two are related if one kernel touches both."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._parents: dict[int, int] = {}
        self._computed = {buffer for step in steps for buffer in written_by(step)}
        for step in steps:
            self.note(step)

    def __contains__(self, buffer: int) -> bool:
        return buffer in self._parents

    def product_of(self, step: Step) -> Product | None:
        """None unless the step is a large contraction that is no smaller than either factor."""
        return _product_of(step, self._computed)

    def note(self, step: Step) -> None:
        """Another contraction ends a family, as attention's product with the values does."""
        read = [buffer for buffer in step.buffers if buffer in self]
        is_derived = bool(read) and step.kernel.contraction is None
        if is_derived or self.product_of(step):
            made = written_by(step)
            for buffer in made:
                self._parents.setdefault(buffer, buffer)
            for buffer in (*made, *(read if is_derived else ())):
                self._parents[self._family_of(buffer)] = self._family_of(made[0])

    def related_to(self, buffer: int) -> set[int]:
        family = self._family_of(buffer)
        return {other for other in self._parents if self._family_of(other) == family}

    def _family_of(self, buffer: int) -> int:
        while (parent := self._parents[buffer]) != buffer:
            self._parents[buffer] = buffer = self._parents[parent]
        return buffer
