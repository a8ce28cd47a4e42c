"""Guesses which loop of a sum of products is which axis of a convolution. None is proved here."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from jtvm.schedules.patterns.terms import Factor, Terms

# The loops of one axis. An axis of size one has none.
Loops = tuple[int, ...]


class Roles(NamedTuple):
    batch: Loops
    group: Loops
    channel: Loops
    filter: Loops
    windows: tuple[Loops, ...]


def _one_or_none(loops: Sequence[int]) -> list[Loops]:
    return [*((n,) for n in loops), ()]


def _spread(loops: Sequence[int], slots: int) -> Iterator[list[Loops]]:
    """Each way to put the loops into slots, in their order."""
    for taken in itertools.combinations(range(slots), len(loops)):
        yield [(loops[taken.index(n)],) if n in taken else () for n in range(slots)]


def _cut(loops: Loops, pieces: int) -> Iterator[list[Loops]]:
    """Each way to cut the loops into pieces of at most two."""
    for lengths in itertools.product(range(3), repeat=pieces):
        if sum(lengths) == len(loops):
            ends = itertools.accumulate(lengths, initial=0)
            yield [loops[start:stop] for start, stop in itertools.pairwise(ends)]


def _paired(places: Sequence[Loops], taps: Sequence[Loops]) -> tuple[Loops, ...]:
    return tuple(a + b for a, b in zip(places, taps, strict=True))


def _by_tensors(terms: Terms, factors: Mapping[str, Factor]) -> dict[str, list[int]]:
    """The loops by the tensors that they move in: "xy" has those of x and y but not w."""
    axes = {t: factors[t].axes if t in factors else set(terms.kernel.kept) for t in "xyw"}
    found: dict[str, list[int]] = {"xyw": [], "xy": [], "xw": [], "yw": []}
    for n in range(len(terms.extents)):
        found.setdefault("".join(t for t in "xyw" if n in axes[t]), []).append(n)
    return found


def roles_reading_x(terms: Terms, factors: Mapping[str, Factor], sides: int) -> Iterator[Roles]:
    """A window is a loop of places and one of taps."""
    loops, load = _by_tensors(terms, factors), factors["x"].loads[0]
    if len(loops) > 4 or len(loops["xyw"]) > 1 or len(loops["yw"]) > 1:
        return
    outer, inner = (
        sorted(loops[kind], key=lambda n: -terms.rank_in(load, load.offset.stride(n) or 0))
        for kind in ("xy", "xw")
    )
    guesses = itertools.product(_spread(outer, 1 + sides), _one_or_none(inner))
    for (batch, *places), channel in guesses:
        for taps in _spread([n for n in inner if n not in channel], sides):
            windows = _paired(places, taps)
            yield Roles(batch, tuple(loops["xyw"]), channel, tuple(loops["yw"]), windows)


def roles_writing_x(terms: Terms, factors: Mapping[str, Factor], sides: int) -> Iterator[Roles]:
    """A window is a loop of pixels, or their quotient and remainder by the stride, and its taps."""
    loops, kernel = _by_tensors(terms, factors), terms.kernel
    for batch, group, channel, summed in itertools.product(
        _one_or_none(loops["xy"][:1]),
        _one_or_none(loops["xyw"]),
        _one_or_none(loops["xw"]),
        _one_or_none(loops["yw"]),
    ):
        pixels = tuple(n for n in kernel.kept if n not in batch + group + channel)
        taps = [n for n in kernel.reduced if n not in summed]
        for pieces, spread in itertools.product(_cut(pixels, sides), _spread(taps, sides)):
            yield Roles(batch, group, channel, summed, _paired(pieces, spread))
