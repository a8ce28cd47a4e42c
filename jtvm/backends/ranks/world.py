"""The communicator of all ranks. Before data moves they *meet*, and compare their intentions.

Nothing here blocks inside MPI. Requests are polled, so a wait has a time limit and takes Ctrl-C.
"""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from jtvm.backends.ranks.digests import digest_of
from jtvm.errors import CollectiveError, JtvmError
from jtvm.log import user_line
from jtvm.settings import flags

T = TypeVar("T")

_THE_END = "the end of the program"
# So many numbers travel with a meeting.
_NUMBERS = 2
# A rank that waits longer than this for others to arrive leaves its core to those that work.
_SPINNING_SECONDS = 0.005
_LONGEST_NAP = 0.01
_MOST_NAMED = 8

_give_way = getattr(os, "sched_yield", functools.partial(time.sleep, 0))


class World:
    def __init__(self) -> None:
        # A program that uses mpi4py itself keeps COMM_WORLD to itself.
        self.comm = MPI.COMM_WORLD.Dup()
        # It says who has ended, even once a collective on the other is left unfinished.
        self._ends = self.comm.Dup()
        self.rank, self.size = self.comm.Get_rank(), self.comm.Get_size()
        self.library = MPI.Get_library_version().splitlines()[0].expandtabs(1).strip("\0 ")
        # What the ranks last met for.
        self._business = ""
        # Why no collective can follow: one was left unfinished.
        self._fault: str | None = None
        self._was_interrupted = False
        # MPI may still write to their arrays.
        self._abandoned: list[MPI.Request] = []
        # What may wait for the other ranks, and so runs only once all have come to their end.
        self.at_clean_end: list[Callable[[], None]] = []

    def on_this_machine(self, value: T) -> tuple[int, list[T]]:
        """This rank's number among those of its machine, and the value of each of them."""
        local = self.comm.Split_type(MPI.COMM_TYPE_SHARED)
        try:
            return local.Get_rank(), local.allgather(value)
        finally:
            local.Free()

    def meet(self, what: str, detail: int = 0, numbers: Sequence[int] = ()) -> NDArray[Any]:
        """Wait for all ranks, which must give the same `what` and `detail`.

        It gives a row with the numbers of each. After a mismatch all have raised, and can go on.
        """
        if self._fault:
            raise CollectiveError(f"{what} cannot run: {self._fault}")
        self._business = what
        own = np.zeros(1 + _NUMBERS, "int64")
        own[: 1 + len(numbers)] = digest_of(what, detail), *numbers
        rows = np.empty((self.size, own.size), "int64")
        self.wait([self.comm.Iallgather(own, rows)], may_nap=True)
        if (rows[:, 0] != own[0]).any():
            place = "" if what == _THE_END else f" ({user_line()})"
            raise CollectiveError(_mismatch(self.gather(what + place), rows[:, 0].tolist()))
        return rows[:, 1 : 1 + len(numbers)]

    def gather(self, value: T) -> list[T]:
        """Each rank's value. They must have met."""
        data = pickle.dumps(value)
        own, lengths = np.array([len(data)], "int64"), np.empty(self.size, "int64")
        self.wait([self.comm.Iallgather(own, lengths)])
        joined = np.empty(lengths.sum(), "uint8")
        self.wait([self.comm.Iallgatherv(data, [joined, lengths.tolist()])])
        return [pickle.loads(part.data) for part in np.split(joined, lengths.cumsum()[:-1])]

    def wait(self, requests: list[MPI.Request], may_nap: bool = False) -> None:
        """Data moves only while MPI is polled, so a rank `may_nap` only before that has begun."""
        try:
            self._poll(requests, may_nap)
        except BaseException:
            self._abandoned += requests
            self.spoil()
            raise

    def _poll(self, requests: list[MPI.Request], may_nap: bool) -> None:
        limit = 0 if self._business == _THE_END else flags.mpi_timeout
        start = time.monotonic()
        while not MPI.Request.Testall(requests):
            waited = time.monotonic() - start
            if 0 < limit < waited:
                raise CollectiveError(
                    f"rank {self.rank} has waited {limit} s for the others in {self._business} "
                    f"({user_line()}). Every rank must call it; if one is only slow, raise the "
                    "flag mpi_timeout"
                )
            if may_nap and waited > _SPINNING_SECONDS:
                time.sleep(min(waited / 50, _LONGEST_NAP))
            else:
                _give_way()

    def spoil(self) -> None:
        """This rank cannot finish what the ranks have met for."""
        self._fault = f"rank {self.rank} left {self._business} unfinished"
        self._was_interrupted |= isinstance(sys.exception(), KeyboardInterrupt)

    def leave(self) -> None:
        """Stay until all have ended, and meanwhile fail each collective that one still begins."""
        if MPI.Is_finalized():
            return
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
        all_ended = self._ends.Ibarrier()
        while not self._fault:
            with contextlib.suppress(CollectiveError):
                self.meet(_THE_END)
                break
        if fault := self._fault:
            if self._was_interrupted:
                # Ctrl-C reaches all ranks, and another that has caught it may be saving its work.
                with contextlib.suppress(CollectiveError, KeyboardInterrupt):
                    self._poll([all_ended], may_nap=True)
            self.abort(fault)
        self.wait([all_ended])
        try:
            while self.at_clean_end:
                self.at_clean_end.pop()()
        except JtvmError as error:
            self.abort(f"on rank {self.rank}, {error}")

    def abort(self, cause: str) -> None:
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
            print(f"jtvm: {cause}; ending all {self.size} ranks", file=sys.stderr, flush=True)
        # The launcher forwards the output, and stops doing that once it hears of the end.
        time.sleep(0.2)
        if not MPI.Is_finalized():
            MPI.COMM_WORLD.Abort(1)


def _mismatch(texts: Sequence[str], digests: Sequence[int]) -> str:
    ranks: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
    for rank, doing in enumerate(zip(texts, digests, strict=True)):
        ranks[doing].append(rank)
    lines = [f"  {_named(numbers)}: {text}" for (text, _), numbers in ranks.items()]
    return "\n".join(["the ranks are not in the same collective:", *lines[:_MOST_NAMED]])


def _named(ranks: Sequence[int]) -> str:
    more = f" and {len(ranks) - _MOST_NAMED} more" if len(ranks) > _MOST_NAMED else ""
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks[:_MOST_NAMED]))}{more}"
