"""The template for scatters whose values may meet in one element."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from jtvm.ir.dtypes import FLOATS
from jtvm.ir.kernel import ASSIGN, Kernel
from jtvm.schedules.cuda.collisions import COMPARE_AND_SWAP, atomic_for, free_loops, with_atomics
from jtvm.schedules.cuda.map_template import MAP
from jtvm.schedules.cuda.reduction_template import REDUCTIONS
from jtvm.schedules.cuda.target import CudaTarget
from jtvm.schedules.cuda.template import CudaTemplate
from jtvm.schedules.estimates import formula_of
from jtvm.schedules.loops import collapsed
from jtvm.schedules.search_space import SearchSpace
from jtvm.schedules.template import Config

# The values of the knob `collisions`. One thread takes in turn all the values that may meet;
# each value has a thread, and they meet by atomics; or they are sorted by their element first.
IN_TURN, BY_ATOMICS, SORTED = range(3)

# So many steps of one thread take as long as the further launches of the other ways.
_MOST_TURNS = {BY_ATOMICS: 8, SORTED: 48}
# Threads that swap one element take turns, and all the others try again at each.
_MOST_CONTENDERS = 1024
# These soon stop changing the element, and then swap nothing.
_SETTLING = ("maximum", "minimum", "logical_and", "logical_or", "bitwise_and", "bitwise_or")


def _ways(kernel: Kernel, target: CudaTarget) -> tuple[int, ...]:
    (store,) = kernel.stores
    if store.combine == ASSIGN:
        return IN_TURN, BY_ATOMICS
    if target.is_deterministic and kernel.operands[store.operand].dtype in FLOATS:
        return IN_TURN, SORTED
    return IN_TURN, BY_ATOMICS, SORTED


def _quickest_way(kernel: Kernel, target: CudaTarget, turns: int) -> int:
    """`turns` values may meet in one element."""
    (store,) = kernel.stores
    if store.combine == ASSIGN:
        return IN_TURN if turns <= _MOST_TURNS[BY_ATOMICS] else BY_ATOMICS
    is_swapped = _atomic_of(kernel) == COMPARE_AND_SWAP and store.combine not in _SETTLING
    if BY_ATOMICS in _ways(kernel, target) and not (is_swapped and turns > _MOST_CONTENDERS):
        return BY_ATOMICS
    return IN_TURN if turns <= _MOST_TURNS[SORTED] else SORTED


def _atomic_of(kernel: Kernel) -> str:
    (store,) = kernel.stores
    return atomic_for(str(store.combine), kernel.operands[store.operand].dtype)


class Scatter(CudaTemplate):
    """With `hoist`, the free loops are a reduction's, and with atomics so are the other knobs."""

    name = "cuda_scatter"
    emitter = "jtvm.schedules.cuda.scatters"

    def takes(self, kernel: Kernel) -> bool:
        return kernel.is_scatter and bool(kernel.reduced)

    def shaped(self, kernel: Kernel) -> Kernel:
        """The target keeps its size, which bounds the tables of its elements."""
        shaped, target = collapsed(kernel), kernel.stores[0].operand
        operands = list(shaped.operands)
        operands[target] = dataclasses.replace(operands[target], size=kernel.operands[target].size)
        return dataclasses.replace(shaped, operands=tuple(operands))

    def default(self, kernel: Kernel, target: CudaTarget) -> dict[str, int]:
        free = free_loops(kernel)
        # A warp's atomics are fastest on neighbouring elements, so a thread takes only one.
        config = {"lanes": 1, "threads": 256}
        if free:
            config = REDUCTIONS.default(with_atomics(kernel, True), target)
            config |= {} if target.hoists_atomics else {"lanes": 1}
            config["hoist"] = int(target.hoists_atomics)
        turns = kernel.volume(n for n in kernel.reduced if not (n in free and config["hoist"]))
        return config | {"collisions": _quickest_way(kernel, target, turns)}

    def space(self, kernel: Kernel, target: CudaTarget) -> dict[str, Sequence[int]]:
        ways: dict[str, Sequence[int]] = {"collisions": _ways(kernel, target)}
        if not free_loops(kernel):
            return MAP.space(kernel, target) | ways
        return REDUCTIONS.space(kernel, target) | ways | {"hoist": range(1 + target.hoists_atomics)}

    def search_space(self, kernel: Kernel, target: CudaTarget) -> SearchSpace:
        return _Search(kernel, target)


def moved_atomic(kernel: Kernel, config: Config) -> tuple[str, int] | None:
    """The atomic that left the free loops, and the last loop that it is still in, or -1."""
    if not config.get("hoist") or config["collisions"] != BY_ATOMICS:
        return None
    return _atomic_of(kernel), max(kernel.axes_of(kernel.stores[0].offset), default=-1)


class _Search(SearchSpace):
    def __init__(self, kernel: Kernel, target: CudaTarget) -> None:
        self._kernel, self._default = kernel, SCATTER.default(kernel, target)
        candidates = SCATTER.space(kernel, target)
        self._folding = None
        if free_loops(kernel):
            self._folding = REDUCTIONS.search_space(with_atomics(kernel, True), target)
            candidates |= self._folding.candidates
        super().__init__(candidates, f"{kernel.stores[0].combine} {formula_of(kernel)}")
        self.shape = (kernel.volume(kernel.kept), kernel.volume(kernel.reduced))

    def effective(self, config: Config) -> Config:
        knobs = ["collisions", "hoist", "threads"]
        if config["collisions"] == BY_ATOMICS:
            if self._folding and config["hoist"]:
                return {**config, **self._folding.effective(config)}
            knobs += [] if self._kernel.stores[0].combine == ASSIGN else ["lanes"]
        return self._default | {knob: config[knob] for knob in knobs if knob in config}

    def cycles(self, config: Config) -> float:
        free = free_loops(self._kernel) if config.get("hoist") else ()
        turns = self._kernel.volume(n for n in self._kernel.reduced if n not in free)
        microseconds = {IN_TURN: turns / 2, BY_ATOMICS: 2, SORTED: 20}[config["collisions"]]
        if self._folding and free:
            microseconds += self._folding.cycles(config)
        return microseconds + self.shape[0] * turns / 1e5


SCATTER = Scatter()
