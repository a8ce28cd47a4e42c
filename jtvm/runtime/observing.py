"""Tells observers of each plan that runs. While there is one, kernels are timed one by one."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from jtvm.graph.autodiff import gradient_watchers
from jtvm.graph.liveness import lock
from jtvm.graph.node import Node

if TYPE_CHECKING:
    from jtvm.backends.buffer import Buffer
    from jtvm.runtime.executable import Executable

# The start and the end of one call of a kernel, in nanoseconds of `time.perf_counter_ns`.
Span = tuple[int, int]


@dataclass(frozen=True)
class Run:
    """One run of a plan. For each kernel, `spans` has its call and any reruns.

    `lines` has the user's line that made each kernel's main operator, if that was recorded, and
    `marks` the names of the `profile_mark` scopes around it.
    """

    executable: Executable
    spans: Sequence[Sequence[Span]]
    lines: Sequence[str | None]
    marks: Sequence[Sequence[str]]


class Observer:
    """Its methods are called under the runtime's lock. They must keep no node."""

    # How often each kernel is called before it is timed, and again after that.
    warmup = 0
    rerun = 0
    follows_forks = False

    def starting(
        self, executable: Executable, pending: Sequence[Node], leaves: Sequence[Node]
    ) -> None:
        """A plan is about to run. An error from here leaves all as it was."""

    def rehearse(
        self,
        executable: Executable,
        pending: Sequence[Node],
        buffers: Sequence[Buffer],
        scratch: int,
    ) -> None:
        """The plan's table is filled now. Its kernels may be run, but must change no leaf."""

    def ran(self, run: Run) -> None:
        """A plan has run to its end."""

    def differentiated(self, targets: Hashable) -> None:
        """The program took gradients. `targets` tells one set of parameters from another."""

    def stepped(self, parameters: Hashable | None) -> None:
        """The latest plan ended a training step. None means that it only gathered gradients."""


observers: list[Observer] = []


def shapes_of(nodes: Sequence[Node]) -> Hashable:
    return tuple(node.shape for node in nodes)


def _differentiated(loss: Node, targets: Sequence[Node]) -> None:
    with lock:
        for observer in observers:
            observer.differentiated(shapes_of(targets))


@contextlib.contextmanager
def observing(observer: Observer) -> Iterator[None]:
    with lock:
        observers.append(observer)
        # A recording may have a watcher of its own there.
        if _differentiated not in gradient_watchers:
            gradient_watchers.append(_differentiated)
    try:
        yield
    finally:
        with lock:
            observers[:] = [other for other in observers if other is not observer]
            if not observers and _differentiated in gradient_watchers:
                gradient_watchers.remove(_differentiated)


def _leave_behind() -> None:
    """A data loader's workers are no part of the step."""
    observers[:] = [observer for observer in observers if observer.follows_forks]


os.register_at_fork(after_in_child=_leave_behind)
