"""Gathers stages into groups, each of which becomes one kernel, and puts the groups in order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import islice

from jtvm.compiler.merging import merged
from jtvm.compiler.nest import Nest
from jtvm.compiler.number_sets import EMPTY, NumberSet, contains, only, union
from jtvm.compiler.plan import Options
from jtvm.compiler.policy import Policy

# How many of the groups that read the same buffer a stage tries to join.
_SIBLINGS_TRIED = 4


@dataclass(eq=False)
class Group:
    number: int
    nest: Nest
    options: dict[str, int]
    # The places that it computes, each with a rank for its share of the work.
    places: dict[int, int] = field(default_factory=dict)
    # The groups that must run first: directly, and by any path.
    after: set[Group] = field(default_factory=set)
    ancestors: NumberSet = EMPTY
    followers: set[Group] = field(default_factory=set)

    def descends_from(self, other: Group) -> bool:
        return contains(self.ancestors, other.number)

    def must_follow(self, earlier: Iterable[Group]) -> None:
        gained = EMPTY
        for group in earlier:
            if group is not self:
                self.after.add(group)
                group.followers.add(self)
                gained = union(union(gained, group.ancestors), only(group.number))
        stack = [self]
        while stack:
            group = stack.pop()
            if (ancestors := union(group.ancestors, gained)) is not group.ancestors:
                group.ancestors = ancestors
                stack += group.followers


class Fusion:
    """Takes stages in order. Each joins a group that it reads from or beside, or starts one."""

    def __init__(self, joins: bool, policy: Policy) -> None:
        self._policy = policy
        self._joins = joins
        self.groups: list[Group] = []
        self.writer: dict[int, Group] = {}
        self.readers: defaultdict[int, dict[Group, None]] = defaultdict(dict)
        # Buffers whose readers stay out of the group that writes them.
        self.barriers: set[int] = set()

    def add(self, stage: Nest, options: Options) -> Group:
        (store,) = stage.stores
        inputs = list(dict.fromkeys(load.operand for load in stage.loads()))
        needed = [*inputs, store.operand]
        producers = {self.writer[buffer] for buffer in needed if buffer in self.writer}
        group = self._join(stage, inputs, producers) if self._joins else None
        if group is None:
            group = Group(len(self.groups), stage, {})
            self.groups.append(group)
        group.options.update(options)
        group.must_follow(producers)
        for buffer in inputs:
            self.readers[buffer][group] = None
        self.writer[store.operand] = group
        return group

    def _join(self, stage: Nest, inputs: list[int], producers: set[Group]) -> Group | None:
        everything = stage.volume(range(len(stage.extents)))
        whole = {
            load.operand for load in stage.loads() if stage.volume(load.offset.axes) == everything
        }
        siblings = [
            g
            for buffer in inputs
            if buffer in whole
            for g in islice(reversed(self.readers[buffer]), _SIBLINGS_TRIED)
        ]
        candidates = sorted(producers, key=lambda group: -group.number)
        candidates += sorted(set(siblings) - producers, key=lambda group: -group.number)
        closed = {self.writer.get(buffer) for buffer in inputs if buffer in self.barriers}
        for group in candidates:
            if group in closed or any(producer.descends_from(group) for producer in producers):
                continue
            if nest := merged(group.nest, stage, self._policy):
                group.nest = nest
                return group
        return None

    def in_order(
        self, first: Iterable[Group], prompt: Collection[Group] = ()
    ) -> tuple[list[Group], int]:
        """Each group as early as its number allows, but `first` and what they need before all.

        Also gives the number of groups in that leading part. After it, the `prompt` groups run as
        soon as they can.
        """
        order: dict[Group, None] = {}

        def place(groups: Iterable[Group]) -> None:
            stack = sorted(groups, key=lambda group: -group.number)
            while stack:
                missing = [group for group in stack[-1].after if group not in order]
                if missing:
                    stack += sorted(missing, key=lambda group: -group.number)
                else:
                    order[stack.pop()] = None

        place(first)
        leading = len(order)
        place(self.groups)
        ranks = {group: (n, 0) for n, group in enumerate(order)}
        for n, group in enumerate(order):
            if n >= leading and group in prompt:
                ranks[group] = (
                    max([leading - 1, *(ranks[other][0] for other in group.after)]),
                    n + 1,
                )
        return sorted(order, key=ranks.__getitem__), leading
