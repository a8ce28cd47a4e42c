"""`jit_search_kernel=1`: a short search for each kernel, when a process first needs it."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Iterator, Sequence

from jtvm.log import log
from jtvm.schedules.template import Config
from jtvm.settings import flags
from jtvm.tuner.bench import Pace
from jtvm.tuner.contest import Result
from jtvm.tuner.database import Database
from jtvm.tuner.guide import SMALL_SPACE
from jtvm.tuner.search import Search
from jtvm.tuner.subject import Subject
from jtvm.tuner.surrogate import Experience
from jtvm.tuner.tuners import braces
from jtvm.tuner.uses import Choice
from jtvm.tuner.worker import Failure
from jtvm.tuner.workshop import Workshop

_MOST_CONFIGS = 16
# Workers take seconds to start and hold much memory: they wait this long for the next kernel.
_IDLE_SECONDS = 20

_families: dict[str, Experience] = {}


class _SharedWorkshop:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._workshop: Workshop | None = None
        self._timer: threading.Timer | None = None

    @contextlib.contextmanager
    def borrow(self) -> Iterator[Workshop]:
        with self._lock:
            if self._timer:
                self._timer.cancel()
            workshop, self._workshop = self._workshop or Workshop(), None
        try:
            yield workshop
        except BaseException:
            # A worker may be in the middle of a request.
            workshop.close()
            raise
        self._workshop = workshop
        self._timer = threading.Timer(_IDLE_SECONDS, self.close)
        self._timer.daemon = True
        self._timer.start()

    def close(self) -> None:
        with self._lock:
            workshop, self._workshop = self._workshop, None
        if workshop:
            workshop.close()


_shared = _SharedWorkshop()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared.forget)


def search_now(subject: Subject, database: Database | None) -> Choice:
    search = Search(subject, database, _families)
    with _shared.borrow() as workshop:
        workshop.pace = Pace(flags.jit_search_warmup, flags.jit_search_rerun)
        try:
            search.open(workshop)
            _time_named(search, workshop)
            while (left := _MOST_CONFIGS - search.knobs_tried) > 0:
                results = search.step_knobs(workshop, min(workshop.batch, left))
                if results is None:
                    break
                for milliseconds, config in _timed(search, results):
                    _log(f"Knobs({milliseconds:.4g}ms) {braces(config)}", 100)
            if workshop.is_disturbed():
                _warn_of_sharing()
        except Failure as failure:
            log("w", f"cannot search for {subject.name}: its default {failure}")
            return subject.default
    best, gain = search.contest.best, 1 / search.contest.measured_ratio
    _log(f"The search leaves {best.schedule}, {gain:.2f}x the default", 10)
    return best


@functools.cache
def _warn_of_sharing() -> None:
    log("w", "other programs are using the cores: what a search stores may be slower without them")


def _time_named(search: Search, workshop: Workshop) -> None:
    options = dict(search.subject.use.options)
    results: list[tuple[Config, Result]] = []
    count = SMALL_SPACE if search.has_few_named else workshop.batch
    while (more := search.step_named(workshop, count, repeats=True)) is not None:
        results += more
    best: tuple[float, str] | None = None
    for milliseconds, config in _timed(search, results):
        knobs = braces({**options, **config})
        best = min(best or (milliseconds, knobs), (milliseconds, knobs))
        _log(f"Choices({milliseconds:.4g}ms, best {best[0]:.4g}) {knobs}", 100)
    if best:
        _log(f"Best choices({best[0]:.4g}ms): {best[1]}", 10)


def _timed(search: Search, results: Sequence[tuple[Config, Result]]) -> list[tuple[float, Config]]:
    seconds = search.contest.seconds or 0
    return [(1e3 * seconds * r, config) for config, r in results if not isinstance(r, Failure)]


def _log(message: str, verbosity: int) -> None:
    log("i", message, verbosity=verbosity, depth=2, channel="jit_searcher.cc")
