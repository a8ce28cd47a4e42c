"""Cuts a reduction of several passes into kernels of one, between which all blocks can meet."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial

from jtvm.ir import expr
from jtvm.ir.kernel import Kernel, Load, Store, count_passes, loads_of, needed_by, sources_of_all
from jtvm.schedules.cuda.spreading import needed_until
from jtvm.schedules.loops import inner_stores, pruned


def by_passes(kernel: Kernel, temporary: Callable[[str, int], int]) -> Iterator[Kernel]:
    """What a later pass needs of each row goes through temporaries, which the kernels lack as
    operands. A last pass that folds nothing becomes a map.
    """
    values, ready = list(kernel.values), kernel.value_passes
    inner = inner_stores(kernel)
    outer = [store for store in kernel.stores if store not in inner]
    last_fold = max(ready[n] for n in kernel.folds)
    row = expr.position_among(kernel.kept, kernel.lengths)
    # The rows' own results are stored before a last map runs, and may lie on top of these.
    at_risk = set(loads_of(values, sources_of_all(outer)))

    def is_saved(number: int, n: int) -> bool:
        if not kernel.value_axes[n].isdisjoint(kernel.reduced):
            return False
        if number == last_fold and not at_risk.isdisjoint(needed_by(values, [n], False)):
            return True
        return ready[n] == number

    for number in range(1, count_passes(values, inner) + 1):
        now = [store for store in inner if ready[store.value] + 1 == number]
        later = [store for store in inner if ready[store.value] + 1 > number]
        if number <= last_fold:
            (now if number == last_fold else later).extend(outer)
        _, saved = needed_until(values, sources_of_all(later), partial(is_saved, number))
        saving = [
            Store(temporary(values[n].dtype, kernel.volume(kernel.kept)), n, row)
            for n in sorted(saved)
        ]
        part = pruned(dataclasses.replace(kernel, values=tuple(values), stores=(*now, *saving)))
        if part.stores:
            yield part if part.folds else dataclasses.replace(part, reduced=())
        for store in saving:
            values[store.value] = Load(values[store.value].dtype, store.operand, row)
