"""General kernels for plans that cannot be general, such as those of an unrolled loop.

Each length of such a loop is planned on its own. Its kernels differ from those of the other lengths
only in their numbers, so from the fourth on they are compiled once, for all sizes.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from operator import ne
from typing import NamedTuple

from jtvm.backends.cpu import kernel_cache
from jtvm.compiler.general.fitting import Pattern
from jtvm.compiler.general.rebuilding import rebuilt_kernel
from jtvm.compiler.general.skeleton import KernelForm, Numbers, kernel_taken_apart
from jtvm.compiler.plan import Plan, Request
from jtvm.ir.kernel import Kernel
from jtvm.log import log
from jtvm.runtime.executable import Executable
from jtvm.runtime.general_plan import general_choice, load_general
from jtvm.runtime.popularity import FEWEST_FLEETING, Popularity, is_fleeting
from jtvm.tuner.defaults import DEFAULT_ORIGIN
from jtvm.tuner.uses import Choice, Use

_MOST_RELATIVES = 24
_MOST_FORMS = 1024
_MOST_PER_FORM = 8

Census = dict[KernelForm, list[Numbers]]


class _General(NamedTuple):
    pattern: Pattern
    kernel: Kernel
    choice: Choice

    def choice_for(self, form: KernelForm, numbers: Numbers) -> Choice | None:
        """The kernel is compared too, since sizes may simplify otherwise than their values."""
        evaluated = self.pattern.match(numbers)
        if evaluated is None:
            return None
        if kernel_taken_apart(self.kernel.with_sizes(evaluated)) != (form, numbers):
            return None
        return dataclasses.replace(self.choice, sizes=tuple(map(evaluated, self.choice.sizes)))


@dataclasses.dataclass
class _Memory:
    """The latest plans, and the general kernels. A form that has none could not be compiled so."""

    plans: list[tuple[Executable, Census]] = dataclasses.field(default_factory=list)
    general: dict[KernelForm, list[_General]] = dataclasses.field(default_factory=dict)
    popularity: Popularity = dataclasses.field(default_factory=lambda: Popularity(most_in_a_row=3))


_memory = _Memory()


class Relative(Executable):
    """A plan for just its sizes, whose kernels are general if similar plans came and went."""

    def __init__(self, plan: Plan, request: Request) -> None:
        self._census: Census = defaultdict(list)
        self._is_general = False
        super().__init__(plan, request)
        if self._is_general:
            self.on_run = _memory.popularity.count_run
        _memory.plans = [*_memory.plans[1 - _MOST_RELATIVES :], (self, dict(self._census))]

    def _choose(self, uses: Sequence[Use]) -> list[Choice]:
        choices = dict(zip(uses, super()._choose(uses), strict=True))
        parts = {use: kernel_taken_apart(use.kernel) for use in choices}
        for form, numbers in parts.values():
            self._census[form].append(numbers)
        relatives = [
            census
            for executable, census in _memory.plans
            if is_fleeting(executable) and _are_alike(census, self._census)
        ]
        for use, own in choices.items() if len(relatives) >= FEWEST_FLEETING else ():
            is_new = own.origin == DEFAULT_ORIGIN and not kernel_cache.is_loaded(own.schedule)
            if is_new and (general := _general_choice(use, *parts[use], relatives)):
                choices[use], self._is_general = general, True
        return [choices[use] for use in uses]


def _are_alike(one: Census, other: Census) -> bool:
    return 2 * len(one.keys() & other.keys()) > len(one.keys() | other.keys())


def _general_choice(
    use: Use, form: KernelForm, numbers: Numbers, relatives: Sequence[Census]
) -> Choice | None:
    known = _memory.general.get(form)
    if choice := next(filter(None, (x.choice_for(form, numbers) for x in known or ())), None):
        return choice

    def distance(other: Numbers) -> int:
        return sum(
            map(ne, [*other.extents, *other.integers], [*numbers.extents, *numbers.integers])
        )

    # Of the layers that have this form, the one that is most like this kernel.
    samples = dict.fromkeys(min(c[form], key=distance) for c in relatives if form in c)
    if known == [] or len(samples) < (1 if known else FEWEST_FLEETING):
        return None
    if len(_memory.general) >= _MOST_FORMS:
        _memory.general.clear()
    try:
        pattern = Pattern([*samples, numbers])
        kernel = rebuilt_kernel(form, pattern.numbers)
        general = _General(pattern, kernel, general_choice(Use(kernel, turns=use.turns)))
        if choice := general.choice_for(form, numbers):
            load_general([general.choice])
    except Exception as error:
        # As for a general plan, code that needs an integer may fail in any way on a size.
        log("i", f"Cannot compile a kernel for changing shapes: {error!r}", verbosity=10)
        choice = None
    _memory.general[form] = [*(known or ()), *([general] if choice else ())][-_MOST_PER_FORM:]
    return choice
