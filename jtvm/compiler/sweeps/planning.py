"""Turns the runs of a plan into sweeps, where they give the threads enough to do."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from jtvm.compiler.plan import Argument, BufferSpec, SliceArgument, Step, Sweep
from jtvm.compiler.sweeps.cuts import can_add_up, sliced
from jtvm.compiler.sweeps.recomputing import recompute
from jtvm.compiler.sweeps.runs import Run, Unit, run_from
from jtvm.compiler.sweeps.scores import Product, Scores, written_by
from jtvm.ir.integers import ceil_div
from jtvm.ir.sizes import typical

# A block of a score should fit in the L2 cache, but each block packs the other factor anew.
_BLOCK_ELEMENTS = 48 << 10
_FEWEST_BLOCK_ROWS = 96
# The share of the threads' time that whole slices must fill.
_LEAST_EFFICIENCY = 0.8


class Sweeper:
    """Adds to `specs` and `arguments` what its steps need, and shrinks the private buffers."""

    def __init__(
        self,
        specs: list[BufferSpec],
        arguments: list[Argument],
        lasting: Collection[int],
        in_place: Mapping[int, int],
        threads: int,
    ) -> None:
        self._specs, self._arguments = specs, arguments
        self._lasting, self._in_place, self._threads = lasting, in_place, threads

    def swept(self, steps: Sequence[Step]) -> list[Step]:
        scores = Scores(steps)
        # The next one is the last.
        todo = [Unit.of(step, self._in_place) for step in reversed(steps)]
        done: list[Step] = []
        copied: set[int] = set()
        while todo:
            product = None if todo[-1].is_settled else scores.product_of(todo[-1].steps[0])
            run = product and run_from(todo[::-1], scores, product.cut)
            if not product or not run or len(run.members.steps) < 2:
                done += todo.pop().steps
                continue
            if run.members.written.isdisjoint(copied):
                copies = recompute(run, product, scores, self._specs, self._lasting, self._in_place)
                copied.update(*map(written_by, copies))
            others = [*done, *(s for unit in (*run.before, *run.after) for s in unit.steps)]
            run.members.steps = self._sweeps(run, product, others) or run.members.steps
            run.members.is_settled = True
            todo = [*run.before, run.members, *run.after][::-1]
        return done

    def _sweeps(self, run: Run, product: Product, others: Sequence[Step]) -> list[Step] | None:
        """The members for whole blocks of rows, and once more if there is a shorter last block."""
        members, (slices, rows) = run.members.steps, product.cut
        users = Counter(buffer for step in members for buffer in step.buffers)
        made = run.members.written & run.family
        private = made.difference(self._lasting, *(step.buffers for step in others))
        summing = [
            s for s, loops in zip(members, run.loops, strict=True) if loops[0] in s.kernel.reduced
        ]
        block = _block_rows(product) if all(can_add_up(s.kernel) for s in summing) else rows
        blocks, in_order = (1, False) if block == rows else (rows // block, bool(summing))
        tasks = typical(slices) * (1 if in_order else blocks)
        turns = ceil_div(tasks, self._threads) * self._threads
        is_worth_it = typical(slices) * blocks > 1 and tasks >= _LEAST_EFFICIENCY * turns
        if not is_worth_it or not any(users[buffer] > 1 for buffer in private):
            return None
        sweeps = [Sweep(slices, 0, block, blocks, in_order, frozenset(private))]
        if leftover := rows - blocks * block:
            sweeps.append(
                dataclasses.replace(sweeps[0], first_row=rows - leftover, rows=leftover, blocks=1)
            )
        for buffer in private:
            spec = self._specs[buffer]
            self._specs[buffer] = BufferSpec(spec.dtype, spec.size // (slices * rows) * block, None)
        extra = (len(self._arguments), len(self._arguments) + 1)
        self._arguments += SliceArgument
        return [
            dataclasses.replace(
                step,
                kernel=sliced(
                    step.kernel,
                    loops,
                    product.cut,
                    sweep.rows,
                    [n for n, buffer in enumerate(step.buffers) if buffer in private],
                ),
                arguments=(*step.arguments, *extra),
                sweep=sweep,
            )
            for sweep in sweeps
            for step, loops in zip(members, run.loops, strict=True)
        ]


def _block_rows(product: Product) -> int:
    """A divisor of the rows if one is near, since a shorter last block takes more kernels."""
    rows, pitch = product.cut.rows, product.pitch
    if not isinstance(rows, int):
        return rows
    fewest = ceil_div(_FEWEST_BLOCK_ROWS * typical(product.columns), typical(pitch))
    wanted: int = max(_BLOCK_ELEMENTS // typical(pitch), fewest, 2)
    if rows < 2 * wanted:
        return rows
    # The tiles have no use for a last block of one row.
    fitting = [n for n in range(wanted, wanted * 3 // 2 + 2) if rows % n != 1]
    return min(fitting, key=lambda n: (rows % n != 0, n), default=rows)
