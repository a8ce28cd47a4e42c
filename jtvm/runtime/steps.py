"""Finds the steps of a program among the plans that it runs.

A run gets a mark, and a step goes from one run with a certain mark to the next. The best mark is an
optimizer's update, the next best a gradient, and without either it is the plan itself.
"""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple, TypeVar

from jtvm.graph.random import STREAM_SHAPE
from jtvm.ir.kernel import Kernel, Load
from jtvm.runtime.observing import Run
from jtvm.runtime.scripts import Watcher

R = TypeVar("R")

# The first step initialises and compiles, and the second often still sets something up.
WARM_UP_STEPS = 2
# How long a loop that trains nothing is watched, in case training comes after it.
PATIENCE_SECONDS = 10.0


class _Kind(enum.IntEnum):
    PLAN = 0
    GRADIENT = 1
    UPDATE = 2


class _Mark(NamedTuple):
    kind: _Kind
    subject: Hashable


class Steps(NamedTuple):
    """The runs of a number of steps. Unless `is_warm`, they include first runs."""

    runs: list[Run]
    number: int
    is_warm: bool


def only_fills(kernel: Kernel) -> bool:
    """Whether the kernel makes constants or random numbers from no data, as initialisers do."""
    read = (kernel.operands[value.operand] for value in kernel.values if isinstance(value, Load))
    is_of_no_data = all((x.dtype, (x.size,)) == ("uint64", STREAM_SHAPE) for x in read)
    return is_of_no_data and not kernel.folds


class StepFinder(Watcher[R]):
    """Stops a script after `wanted` steps, not counting those that warm up."""

    def __init__(self, wanted: int, patience: float = PATIENCE_SECONDS) -> None:
        self._is_training = False
        self._wanted = wanted
        self._patience_ns = patience * 1e9
        self._runs: list[Run] = []
        self._marked: defaultdict[_Mark, list[int]] = defaultdict(list)
        self._targets: Hashable | None = None
        self._has_optimizer = False
        self._waited_ns = 0

    @property
    def forbids_writing(self) -> bool:
        return self._is_training

    def differentiated(self, targets: Hashable) -> None:
        self._targets, self._is_training = targets, True

    def ran(self, run: Run) -> None:
        if not run.spans:
            return
        plan = _Mark(_Kind.PLAN, run.executable)
        # The time before a new plan goes into compiling it.
        if plan in self._marked:
            self._waited_ns += run.spans[-1][-1][1] - self._runs[-1].spans[-1][-1][1]
        self._runs.append(run)
        if plan in self._marked or not all(only_fills(use.kernel) for use in run.executable.uses):
            self._mark(plan, is_whole_step=False)
        if self._targets is not None:
            targets, self._targets = self._targets, None
            self._mark(_Mark(_Kind.GRADIENT, targets), is_whole_step=not self._has_optimizer)

    def stepped(self, parameters: Hashable | None) -> None:
        self._has_optimizer = self._is_training = True
        if parameters is not None and self._runs:
            self._mark(_Mark(_Kind.UPDATE, parameters), is_whole_step=True)

    def _mark(self, mark: _Mark, is_whole_step: bool) -> None:
        places = self._marked[mark]
        places.append(len(self._runs) - 1)
        if is_whole_step:
            self._waited_ns = 0
        is_certain = is_whole_step or self._waited_ns >= self._patience_ns
        if is_certain and len(places) >= WARM_UP_STEPS + self._wanted:
            self.stop()

    def steps(self) -> Steps:
        """The wanted steps, or as many as there were."""
        mark = max(self._marked, key=self._merit, default=None)
        places = self._marked[mark] if mark else []
        if len(places) > 1:
            places = places[min(len(places) - 1, WARM_UP_STEPS) - 1 :][: self._wanted + 1]
            return Steps(self._runs[places[0] + 1 : places[-1] + 1], len(places) - 1, True)
        if mark is None or mark.kind == _Kind.PLAN:
            return Steps(self._runs, 1, False)
        gradients = (at[0] for other, at in self._marked.items() if other.kind == _Kind.GRADIENT)
        return Steps(self._runs[min([places[0], *gradients]) : places[0] + 1], 1, False)

    def _merit(self, mark: _Mark) -> tuple[int, int]:
        """Of two optimizers the busier one counts, and of two loops the one that takes longer."""
        places = self._marked[mark]
        if mark.kind != _Kind.PLAN:
            return mark.kind, len(places)
        spans = (span for place in places[1:] for span, *_ in self._runs[place].spans)
        return mark.kind, sum(end - start for start, end in spans)
