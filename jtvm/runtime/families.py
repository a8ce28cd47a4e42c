"""Decides when graphs that differ only in their sizes share one general plan."""

from __future__ import annotations

import gc
from collections.abc import Callable

from jtvm.compiler.general.fitting import Pattern
from jtvm.compiler.general.skeleton import Numbers, Skeleton, taken_apart
from jtvm.compiler.passes import Passes
from jtvm.compiler.plan import Request
from jtvm.log import log
from jtvm.runtime.executable import Executable
from jtvm.runtime.garbage import collector
from jtvm.runtime.general_plan import GeneralPlan, Instance
from jtvm.runtime.popularity import FEWEST_FLEETING, Popularity, is_fleeting
from jtvm.runtime.relatives import Relative
from jtvm.settings import flags

_MOST_FAMILIES = 512
_MOST_GENERAL_PLANS = 8
# A family keeps this many sizes. Once it has seen them all, it no longer asks how often they ran.
_MOST_SAMPLES = 24
# Each further symbol takes one more fleeting size, up to so many.
_MOST_FLEETING = 6


class Family:
    """The graphs that have one skeleton."""

    def __init__(self, skeleton: Skeleton) -> None:
        self.skeleton = skeleton
        self._samples: dict[Numbers, Executable] = {}
        self._general: list[GeneralPlan] = []
        self._popularity = Popularity()
        # After each failure to generalise, twice as many sizes pass before the next attempt.
        self._failures = self._wait = 0

    def note(self, numbers: Numbers, executable: Executable) -> Executable:
        if isinstance(executable, Instance):
            executable.on_run = self._popularity.count_run
        self._samples[numbers] = executable
        if len(self._samples) > _MOST_SAMPLES:
            del self._samples[next(iter(self._samples))]
        return executable

    def instance(self, request: Request, numbers: Numbers) -> Instance | None:
        """An older plan has no more symbols than a newer one, and so is as fast."""
        return next(filter(None, (plan.instance(request, numbers) for plan in self._general)), None)

    @property
    def is_promising(self) -> bool:
        """Whether a general plan only waits for more samples."""
        return len(self._samples) >= FEWEST_FLEETING and not self._failures

    def generalised(self, request: Request, numbers: Numbers) -> Instance | None:
        """An instance of a new general plan, if it is time for one and one can be made."""
        fleeting = sum(map(is_fleeting, self._samples.values()))
        if self._general or len(self._samples) == _MOST_SAMPLES:
            fleeting = _MOST_FLEETING
        if fleeting < FEWEST_FLEETING or numbers in self._samples:
            return None
        self._wait -= 1
        if self._wait > 0:
            return None
        collector.resume()
        try:
            pattern = Pattern([*self._samples, numbers])
            count = len(pattern.symbols)
            if not count or fleeting < min(FEWEST_FLEETING + count - 1, _MOST_FLEETING):
                return None
            plan = GeneralPlan(self.skeleton, pattern, request)
        except Exception as error:
            # A pass that needs an integer may fail in any way on a size. A real fault in the
            # graph shows again when it is planned for its own sizes.
            self._failures += 1
            self._wait = 2**self._failures
            log("i", f"Cannot plan for changing shapes: {error!r}", verbosity=10)
            return None
        self._general = [*self._general[1 - _MOST_GENERAL_PLANS :], plan]
        ranges = ", ".join(f"{symbol.low}..{symbol.high}" for symbol in pattern.symbols)
        message = f"Planned {len(request.pending)} ops as {len(plan.kernels)} kernels"
        log("i", f"{message}, for sizes in {ranges}", verbosity=10)
        return plan.instance(request, numbers)


class Parts:
    """Counts the plans that run ahead of a sync, since a collective or a host call needs them.

    The layers of a model give such plans that differ only in their sizes, though no shape changes.
    So each part has families of its own.
    """

    def __init__(self) -> None:
        self.count = self.current = 0

    def __enter__(self) -> None:
        self.count = self.current = self.count + 1

    def __exit__(self, *exception: object) -> None:
        self.current = 0


parts = Parts()
_families: dict[tuple[Skeleton, int], Family] = {}


def executable_for(
    request: Request, specialise: Callable[[type[Executable]], Executable]
) -> Executable:
    """For a request that is new: an instance of a general plan, or else what `specialise` gives."""
    if not _may_be_general(request):
        return specialise(Executable)
    is_collecting = gc.isenabled()
    try:
        collector.pause()
        family, numbers = _family_of(request)
        instance = family.instance(request, numbers)
    finally:
        if is_collecting:
            collector.resume()
    instance = instance or family.generalised(request, numbers)
    kind = Executable if family.is_promising or parts.current else Relative
    return family.note(numbers, instance or specialise(kind))


def _family_of(request: Request) -> tuple[Family, Numbers]:
    skeleton, numbers = taken_apart(request)
    family = _families.pop((skeleton, parts.current), None) or Family(skeleton)
    _families[family.skeleton, parts.current] = family
    if len(_families) > _MOST_FAMILIES:
        del _families[next(iter(_families))]
    return family, numbers


def _may_be_general(request: Request) -> bool:
    """Whoever asks for a certain schedule, a search or a library gets it."""
    if not flags.symbolic_shapes or flags.use_mkl or flags.jit_search_kernel or request.plain:
        return False
    has_options = any(node.hints and node.hints.options for node in request.pending)
    return request.passes == Passes() and not has_options
