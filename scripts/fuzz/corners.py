"""Draws one operator and two orders of its gradients, on inputs that are full of zeros and ties.

A whole program seldom brings a rare operator, such inputs and a second derivative together.
"""

import contextlib
import dataclasses
import random
from collections.abc import Sequence

from scripts.fuzz import generating
from scripts.fuzz.catalog import ENTRIES
from scripts.fuzz.drafting import Draft, RefusalError
from scripts.fuzz.drawing import Draw
from scripts.fuzz.oracle import UnsuitableError
from scripts.fuzz.program import Program
from scripts.fuzz.values import Value

_MOST_ELEMENTS = 2_000
_ORDERS = 2


def generate(seed: int, device: str = "cpu") -> Program:
    """Consecutive seeds go through the catalog."""
    return generating.first_suitable(_program, seed, device)


def _program(rng: random.Random, seed: int) -> Program:
    entry = ENTRIES[seed % len(ENTRIES)]
    style = dataclasses.replace(generating.style(rng), is_coarse=True)
    draft = Draft(generating.sizes(rng, style.is_jitted), rng.random() < 0.2, _MOST_ELEMENTS)
    d = Draw(rng, draft, style)
    try:
        results = draft.add(entry.name, entry.drawer(d, entry.name))
        with contextlib.suppress(UnsuitableError):
            for _ in range(_ORDERS):
                results = _gradients(d, results)
    except RefusalError:
        return generating.program_of(d, seed, ())
    return generating.answerable(generating.program_of(d, seed, generating.outputs(d, share=1)))


def _gradients(d: Draw, results: Sequence[Value]) -> list[Value]:
    """Those of one of the results, by all that leads to it."""
    result = d.known([x for x in results if x.is_float and x.is_smooth])
    targets = [x for x in generating.differentiable(d) if x.name in result.ancestors]
    d.need(targets)
    return generating.gradients(d, generating.weighted_sum(d, result), targets)
