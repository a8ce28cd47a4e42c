"""What the `check_` flags and `profile_memory_enable` look at before each plan."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from typing import NamedTuple

from jtvm.errors import JtvmError
from jtvm.graph.inspect import graph_check, stored_nodes
from jtvm.graph.lines import line_of
from jtvm.graph.node import Node
from jtvm.ir.dtypes import ITEMSIZE
from jtvm.log import user_line
from jtvm.runtime.executable import Executable
from jtvm.runtime.observing import Observer, observing
from jtvm.runtime.profiling import observing_with_lines
from jtvm.settings import while_flag_is_set


class _GraphChecker(Observer):
    def starting(
        self, executable: Executable, pending: Sequence[Node], leaves: Sequence[Node]
    ) -> None:
        graph_check()


class Share(NamedTuple):
    """A part of the memory in use, and the line that made it."""

    nbytes: int
    name: str
    line: str


def _share_of(node: Node) -> Share:
    nbytes = math.prod(node.shape) * ITEMSIZE[node.dtype]
    name = f"Var({node.dtype},{node.name}){list(node.shape)}"
    return Share(nbytes, name, line_of(node) or "(earlier)")


class _PeakFinder(Observer):
    """While a plan runs, all that was stored is there beside its results and its work space."""

    def __init__(self) -> None:
        self.shares: list[Share] | None = None
        self._peak = 0

    def begin(self) -> contextlib.AbstractContextManager[None]:
        self.shares, self._peak = [], 0
        return observing_with_lines(self)

    def starting(
        self, executable: Executable, pending: Sequence[Node], leaves: Sequence[Node]
    ) -> None:
        plan = executable.plan
        # One node for each buffer, which reshapes share.
        stored = {node.buffer: node for node in reversed([*stored_nodes(), *leaves])}
        fresh = {
            buffer: pending[place]
            for place, buffer in plan.results.items()
            if buffer >= len(leaves) and buffer not in plan.in_place
        }
        shares = list(map(_share_of, [*stored.values(), *fresh.values()]))
        if executable.work_space_bytes:
            shares.append(Share(executable.work_space_bytes, "work space", f"{user_line()} (sync)"))
        if (total := sum(share.nbytes for share in shares)) > self._peak:
            self.shares, self._peak = sorted(shares, reverse=True), total


_peak_finder = _PeakFinder()


def shares_at_peak() -> list[Share]:
    """The largest first."""
    if _peak_finder.shares is None:
        raise JtvmError("no peak of memory was recorded; run under profile_memory_enable=1 first")
    return _peak_finder.shares


def _checking_kernels() -> contextlib.AbstractContextManager[None]:
    # A program that checks nothing does not pay for the import.
    from jtvm.runtime.checking.kernels import KernelChecker

    return observing_with_lines(KernelChecker())


def _checking_nans() -> contextlib.AbstractContextManager[None]:
    from jtvm.runtime.checking.nans import NanChecker

    return observing_with_lines(NanChecker())


while_flag_is_set("check_kernels", _checking_kernels)
while_flag_is_set("check_nan", _checking_nans)
while_flag_is_set("check_graph", lambda: observing(_GraphChecker()))
while_flag_is_set("profile_memory_enable", _peak_finder.begin)
