"""Sums gradients over the ranks, bucket by bucket, while the plan that computes them goes on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from jtvm.backends.buffer import Buffer
from jtvm.backends.ranks.digests import digest_of
from jtvm.errors import CollectiveError, JitError
from jtvm.graph.liveness import lock
from jtvm.graph.node import Node
from jtvm.interrupts import interruptible
from jtvm.runtime.collectives import announce, carrying, the_world
from jtvm.runtime.default_device import by_device, device_of_node
from jtvm.runtime.executable import Executable, Steps
from jtvm.runtime.recorder import Action, run_action
from jtvm.runtime.sync import sync_backward
from jtvm.settings import flags

# The ranks' weights travel as integers.
_WEIGHT_UNIT = 1 << 30


class _Sum(Action):
    """In place, for gradients of one device. `anywhere` says which some rank has reached."""

    def __init__(self, gradients: Sequence[Node], reached: Sequence[bool], weight: float) -> None:
        self._device, self._bucket_bytes = device_of_node(gradients[0]), flags.mpi_bucket_bytes
        self._reached, self._weight = tuple(reached), round(weight * _WEIGHT_UNIT)
        kinds = [(node.shape, node.dtype) for node in gradients]
        self._detail = digest_of(self._bucket_bytes, *kinds)
        self.overwritten = range(len(gradients))
        self.anywhere: tuple[bool, ...] | None = None

    def _meaning(self) -> tuple[object, ...]:
        return self._detail, self._reached, self._weight, self.anywhere

    @interruptible
    def launch(self, buffers: Sequence[Buffer], *_: object) -> None:
        self.beside(buffers, [0] * len(buffers), lambda first, stop: None, 0, 0)

    def beside(
        self, buffers: Sequence[Buffer], ready: Sequence[int], steps: Steps, first: int, stop: int
    ) -> None:
        """Run the steps too. Each buffer has its value once those before its `ready` have run."""
        anywhere, unlike = self._agree(buffers)
        layouts = [buffer.layout for buffer in unlike]
        with carrying(self._device) as transport:
            if unlike:
                steps(first, stop)
                first = stop
                for buffer in unlike:
                    buffer.rearrange(None)
            # Nothing is under way before the first bucket.
            is_polled = False
            for bucket in [*self._buckets(buffers, anywhere), []]:
                end = max(first, *(ready[n] for n in bucket)) if bucket else stop
                while first < end:
                    steps(first, first := first + 1 if is_polled else end)
                    transport.progress()
                if bucket:
                    announce(transport, "all_reduce", buffers[bucket[0]].dtype)
                    transport.start_sum([buffers[n] for n in bucket])
                    is_polled = transport.needs_polling
            transport.finish()
            for buffer, layout in zip(unlike, layouts, strict=True):
                buffer.rearrange(layout)

    def _agree(self, buffers: Sequence[Buffer]) -> tuple[tuple[bool, ...], list[Buffer]]:
        """Which gradients any rank has, and those that the ranks' plans lay out differently."""
        world = the_world()
        own = self._reached, tuple(buffer.layout and buffer.layout.digits for buffer in buffers)
        what = (
            f"an optimizer's average of {len(buffers)} gradients with "
            f"{sum(buffer.size for buffer in buffers):,} elements on {self._device.backend.name}"
        )
        digests, weights = world.meet(what, self._detail, (digest_of(own), self._weight)).T
        if abs(int(weights.sum()) - world.size * _WEIGHT_UNIT) > world.size:
            parts = (weights / (world.size * _WEIGHT_UNIT)).round(4).tolist()
            raise CollectiveError(
                f"the ranks' shares of the batch, {parts}, do not add up to 1: they are not "
                "training on the same batch"
            )
        anywhere, unlike = self._reached, []
        if (digests != digests[0]).any():
            masks, layouts = zip(*world.gather(own), strict=True)
            anywhere = tuple(map(any, zip(*masks, strict=True)))
            columns = zip(buffers, zip(*layouts, strict=True), strict=True)
            unlike = [buffer for buffer, column in columns if len(set(column)) > 1]
        if self.anywhere not in (None, anywhere):
            world.spoil()
            raise JitError(
                "jit: the other ranks' losses reach other parameters than when this step was "
                "recorded. Under jit, all ranks must take the same branches"
            )
        self.anywhere = anywhere
        return anywhere, unlike

    def _buckets(self, buffers: Sequence[Buffer], wanted: Sequence[bool]) -> Iterator[list[int]]:
        """From the last parameter, whose gradient comes first. They depend on no rank's plan."""
        bucket, size = [], 0
        for n in reversed(range(len(buffers))):
            if wanted[n] and buffers[n].size:
                bucket.append(n)
                size += buffers[n].nbytes
            if bucket and (size >= self._bucket_bytes or n == 0):
                yield bucket
                bucket, size = [], 0


class _PlanWithSum(Action):
    def __init__(self, executable: Executable, total: _Sum, places: Sequence[int]) -> None:
        self._executable, self._sum = executable, total
        self.fresh, self.overwritten = executable.fresh, executable.overwritten
        self.temporary_sizes = executable.temporary_sizes
        self._positions, self._ready = zip(*map(executable.whereabouts, places), strict=True)

    def _meaning(self) -> tuple[object, ...]:
        return self._executable, self._sum, self._positions

    @interruptible
    def launch(
        self, buffers: Sequence[Buffer], arguments: Sequence[Any], lines: Sequence[str]
    ) -> None:
        gradients = [buffers[n] for n in self._positions]
        in_parts = partial(self._sum.beside, gradients, self._ready)
        self._executable.launch(buffers, arguments, lines, in_parts)


def sum_over_ranks(
    gradients: Sequence[Node], reached: Sequence[bool], weight: float, others: Sequence[Node]
) -> list[bool]:
    """Store the pending gradients as their sums, and the others as they are.

    Nothing else may refer to a gradient. It says of each whether any rank has `reached` it.
    """
    has_reached = dict(zip(gradients, reached, strict=True))
    # In the order of the parameters, which is the same on all ranks.
    groups = sorted(by_device(gradients), key=lambda g: gradients.index(g[0])) if gradients else []
    sums = [_Sum(group, [has_reached[node] for node in group], weight) for group in groups]

    def overlapped(executable: Executable, pending: Sequence[Node]) -> Action | None:
        places = {node: place for place, node in enumerate(pending)}
        if len(groups) != 1 or not all(node in places for node in gradients):
            return None
        return _PlanWithSum(executable, sums[0], [places[node] for node in gradients])

    with lock:
        sync_backward([*others, *gradients], overlapped)
        for total, group in zip(sums, groups, strict=True):
            if total.anywhere is None:
                run_action(total, group, device_of_node(group[0]))
            assert total.anywhere is not None
            has_reached |= zip(group, total.anywhere, strict=True)
    return [has_reached[node] for node in gradients]
