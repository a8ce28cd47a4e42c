"""Where results go: on top of the state that they replace, or in an arena that they share."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Collection, Mapping, Sequence

from jtvm.compiler.fusion import Fusion, Group
from jtvm.compiler.plan import BufferSpec, Step
from jtvm.ir.expr import TRUE
from jtvm.ir.kernel import Load, needed_by
from jtvm.ir.layout import aligned_bytes
from jtvm.ir.sizes import typical


def overwrite(fusion: Fusion, old: int, new: int) -> bool:
    """Order the groups so that `new` can be written over `old`, if that is possible."""
    group = fusion.writer[new]
    nest = group.nest
    (store,) = (store for store in nest.stores if store.operand == new)
    if store.combine or any(reader.descends_from(group) for reader in fusion.readers[old]):
        return False
    # The kernel may read the old element only at the same point, on its way to the new one, and
    # in no later pass over a row.
    loads = {n: v for n, v in enumerate(nest.values) if isinstance(v, Load) and v.operand == old}
    on_the_way = needed_by(nest.values, [store.value], through_folds=False)
    for n, load in loads.items():
        if (load.offset, load.guard) != (store.offset, TRUE) or n not in on_the_way:
            return False
    if loads and not nest.reduced.isdisjoint(store.offset.axes) and nest.passes() > 1:
        return False
    group.must_follow(fusion.readers[old])
    return True


def scatter_in_place(fusion: Fusion, old: int, new: int, checking: Collection[Group]) -> bool:
    """Drop the copy of `old` that scatters turn into `new`, if they can write into `old` itself.

    All that read `old` must be able to run before them, and so must the `checking` groups.
    """
    copying, first, *_ = (
        group for group in fusion.groups if any(store.operand == new for store in group.nest.stores)
    )
    earlier = [*fusion.readers[old], *checking]
    if any(group is first or group.descends_from(first) for group in earlier):
        return False
    first.must_follow(fusion.readers[old])
    copying.nest.stores = [store for store in copying.nest.stores if store.operand != new]
    return True


def place_temporaries(
    steps: Sequence[Step],
    specs: Sequence[BufferSpec],
    lasting: Collection[int],
    pinned: Collection[int],
) -> tuple[Mapping[int, int], int]:
    """Offsets for all but the `lasting` buffers, and the arena's size. `pinned` ones never leave.

    A buffer takes the smallest gap that fits when its first step runs, and leaves after its last.
    Sizes count as their typical values, so the instances of a general plan are placed anew.
    """
    # The steps of a sweep take turns, so all their buffers are in use at once.
    runs = itertools.groupby(steps, lambda step: step.sweep or id(step))
    uses = [dict.fromkeys(b for step in run for b in step.buffers) for _, run in runs]
    return _placed(uses, specs, lasting, pinned)


def place_private(
    steps: Sequence[Step], specs: Sequence[BufferSpec]
) -> tuple[Mapping[int, int], int]:
    """The same for the private buffers of one sweep's steps, in the memory of a thread."""
    uses = [[b for b in step.buffers if step.sweep and b in step.sweep.private] for step in steps]
    return _placed(uses, specs, (), ())


def _placed(
    uses: Sequence[Collection[int]],
    specs: Sequence[BufferSpec],
    lasting: Collection[int],
    pinned: Collection[int],
) -> tuple[Mapping[int, int], int]:
    last_use = {buffer: n for n, buffers in enumerate(uses) for buffer in buffers}
    offsets: dict[int, int] = {}
    space, size = _Space(), 0

    def nbytes(buffer: int) -> int:
        return aligned_bytes(typical(specs[buffer].size), specs[buffer].dtype)

    for n, buffers in enumerate(uses):
        temporaries = [buffer for buffer in buffers if buffer not in lasting]
        for buffer in temporaries:
            if buffer not in offsets:
                offsets[buffer] = space.take(nbytes(buffer))
                size = max(size, space.end)
        for buffer in temporaries:
            if last_use[buffer] == n and buffer not in pinned:
                space.free(offsets[buffer], offsets[buffer] + nbytes(buffer))
    return offsets, size


class _Space:
    """The gaps between the buffers in use, and the `end` of the last one."""

    def __init__(self) -> None:
        self.end = 0
        self._by_length: list[tuple[int, int]] = []
        self._stops: dict[int, int] = {}
        self._starts: dict[int, int] = {}

    def take(self, nbytes: int) -> int:
        """The start of the smallest gap that fits, or else of new space."""
        best = bisect.bisect_left(self._by_length, (nbytes, 0))
        if best == len(self._by_length):
            self.end += nbytes
            return self.end - nbytes
        length, start = self._by_length[best]
        self._close(start)
        self.free(start + nbytes, start + length)
        return start

    def free(self, start: int, stop: int) -> None:
        if start == stop:
            return
        if start in self._starts:
            start = self._starts[start]
            self._close(start)
        if stop in self._stops:
            stop = self._close(stop)
        if stop == self.end:
            self.end = start
        else:
            self._stops[start], self._starts[stop] = stop, start
            bisect.insort(self._by_length, (stop - start, start))

    def _close(self, start: int) -> int:
        """Forget the gap, and give its stop."""
        stop = self._stops.pop(start)
        del self._starts[stop]
        del self._by_length[bisect.bisect_left(self._by_length, (stop - start, start))]
        return stop
