"""Has the backward pass compute large scores again, rather than keep them for every layer."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping

from jtvm.compiler.plan import BufferSpec, Step
from jtvm.compiler.sweeps.runs import Run, Unit
from jtvm.compiler.sweeps.scores import Product, Scores, written_by
from jtvm.ir.layout import aligned_bytes
from jtvm.ir.sizes import typical

# Computing a score takes longer than reading it, so only one that dwarfs its factors is worth it.
_LEAST_GROWTH = 2
_SMALLEST_BYTES = 4 << 20


def recompute(
    run: Run,
    product: Product,
    scores: Scores,
    specs: list[BufferSpec],
    lasting: Collection[int],
    in_place: Mapping[int, int],
) -> list[Step]:
    """Puts copies of members before the late steps, which then read those. Gives the copies."""
    members = run.members.steps
    wanted = {b for unit in run.late for b in unit.touched & run.members.written & run.family}
    nbytes = sum(aligned_bytes(typical(specs[b].size), specs[b].dtype) for b in wanted)
    if product.growth < _LEAST_GROWTH or nbytes < _SMALLEST_BYTES:
        return []
    needed: list[Step] = []
    for step in reversed(members):
        if not wanted.isdisjoint(written_by(step)):
            needed.insert(0, step)
            wanted.update(step.buffers)
    made = {buffer for step in needed for buffer in written_by(step)}
    readers = [unit for unit in run.late if not unit.touched.isdisjoint(made)]
    place = run.after.index(readers[0])
    inputs = {in_place.get(buffer, buffer) for buffer in wanted}
    are_inputs_whole = all(unit.written.isdisjoint(inputs) for unit in run.after[:place])
    is_only_read = all(not u.is_settled and u.written.isdisjoint(made) for u in readers)
    if not (are_inputs_whole and is_only_read and made.isdisjoint(lasting)):
        return []

    fresh = {buffer: len(specs) + n for n, buffer in enumerate(sorted(made))}
    specs += [specs[buffer] for buffer in fresh]

    def moved(step: Step) -> Step:
        return dataclasses.replace(step, buffers=tuple(fresh.get(b, b) for b in step.buffers))

    copies = list(map(moved, needed))
    for step in copies:
        scores.note(step)
    for unit in readers:
        step = moved(unit.steps[0])
        run.after[run.after.index(unit)] = Unit.of(step, in_place)
        scores.note(step)
    run.after[place:place] = [Unit.of(step, in_place) for step in copies]
    return copies
