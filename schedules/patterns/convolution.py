"""Recognises a convolution or one of its gradients: each guess at the loops' roles is checked."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence

from jtvm.ir import expr
from jtvm.ir.expr import TRUE, Expr
from jtvm.ir.kernel import Apply, Load, Position, expressions_of
from jtvm.schedules.patterns.operations import (
    BACKWARD_W,
    BACKWARD_X,
    FORWARD,
    TENSORS,
    Convolution,
    Input,
    Match,
)
from jtvm.schedules.patterns.roles import Loops, Roles, roles_reading_x, roles_writing_x
from jtvm.schedules.patterns.terms import Factor, Terms, extracted, unmasked
from jtvm.schedules.patterns.windows import Fit, Limits, fit_window

# Jittor's names: a, b, c and d are the batch, the channels, the rows and the columns.
_USUAL_FORMATS = {
    2: {"x": ("abcd", "acdb"), "y": ("abcd", "acdb"), "w": ("oihw", "hwio")},
    3: {"x": ("abcde", "acdeb"), "y": ("abcde", "acdeb"), "w": ("oidhw", "dhwio")},
}
_USUAL_LIMITS = Limits()


def find_convolution(terms: Terms, sides: int = 2, limits: Limits = _USUAL_LIMITS) -> Match | None:
    """One with two or three `sides`, of which some may have a single pixel."""
    bare = _with_one_mask(terms)
    if bare is None:
        return None
    is_uneven = _is_uneven(bare)
    if len(terms.extents) <= 3 and not (is_uneven or _repeats_elements(bare)):
        return None
    directions = [FORWARD, BACKWARD_W]
    # Windows that overlap make the input's gradient walk backwards, or need guards.
    if is_uneven or not _repeats_elements(bare):
        directions.append(BACKWARD_X)
    found = [x for direction in directions for x in _readings(bare, direction, sides, limits)]
    return min(found, key=_Reading.oddness).match() if found else None


def _with_one_mask(terms: Terms) -> Terms | None:
    """The terms with every guard moved into the mask, if a false guard makes its factor zero."""
    factors, mask = [], set(terms.mask)
    for factor in terms.factors:
        root, conditions = unmasked(factor.values, len(factor.values) - 1)
        values = extracted(factor.values, root)
        guards = {c for v in values if isinstance(v, Load) for c in expr.conjuncts(v.guard)}
        is_cast = all(isinstance(v, Apply) and v.op == "cast" for v in values[1:])
        if not (is_cast or guards <= {*terms.mask, *conditions}):
            return None
        if any(isinstance(value, Position) for value in values):
            return None
        if any("value(" in x.text for value in values for x in expressions_of(value)):
            return None
        mask |= {*conditions, *guards}
        factors.append(Factor(values, factor.axes))
    if not all(factor.loads for factor in factors):
        return None
    bare = dataclasses.replace(terms, factors=tuple(factors), mask=tuple(mask))
    is_static = all(x.axes and "arg(" not in x.text and "value(" not in x.text for x in _ties(bare))
    return bare if is_static else None


def _ties(terms: Terms) -> Iterator[Expr]:
    """The conditions, and the parts of offsets that are not linear."""
    yield from terms.mask
    for load in (load for factor in terms.factors for load in factor.loads):
        yield from (Expr({atom: 1}) for atom in load.offset.terms if atom.op not in ("axis", "arg"))


def _is_uneven(terms: Terms) -> bool:
    steps = (n for factor in terms.factors for n in factor.loads[0].offset.terms.values())
    return any(_ties(terms)) or min(steps, default=0) < 0


def _repeats_elements(terms: Terms) -> bool:
    offsets = (factor.loads[0].offset for factor in terms.factors)
    return any(terms.kernel.volume(x.axes) > x.high - x.low + 1 for x in offsets)


def _readings(terms: Terms, direction: str, sides: int, limits: Limits) -> Iterator[_Reading]:
    """Each way in which the terms are provably this kind of convolution."""
    kernel, ties = terms.kernel, [x.axes for x in _ties(terms)]
    guess = roles_writing_x if direction == BACKWARD_X else roles_reading_x
    for pair in (terms.factors, terms.factors[::-1]):
        factors = dict(zip(TENSORS[direction][:2], pair, strict=True))
        offsets = {t: [load.offset for load in factor.loads] for t, factor in factors.items()}
        fits: dict[Loops, Fit | None] = {}
        for roles in guess(terms, factors, sides):
            if not all(any(axes <= set(loops) for loops in roles.windows) for axes in ties):
                continue
            for loops in roles.windows:
                if loops not in fits:
                    kept = [n for n in loops if n in kernel.kept]
                    reduced = [n for n in loops if n in kernel.reduced]
                    fits[loops] = fit_window(
                        terms.extents, kept, reduced, offsets, terms.mask, limits
                    )
            fitting = [fit for loops in roles.windows if (fit := fits[loops])]
            if len(fitting) == sides:
                reading = _Reading(terms, direction, factors, roles, fitting)
                if reading.is_natural():
                    yield reading


class _Reading:
    """The terms, read as one convolution."""

    def __init__(
        self,
        terms: Terms,
        direction: str,
        factors: dict[str, Factor],
        roles: Roles,
        fits: Sequence[Fit],
    ) -> None:
        self._terms, self._factors, self._roles, self._fits = terms, factors, roles, fits
        self._usual = _USUAL_FORMATS[len(fits)]
        batch, groups, channels, filters = map(terms.kernel.volume, roles[:4])
        windows = tuple(fit.window for fit in fits)
        self.operation = Convolution(
            terms.dtype, direction, batch, groups, channels, filters, windows
        )

    def is_natural(self) -> bool:
        """Any sum of products is a convolution of some sort. Few are meant as one."""
        operation = self.operation
        if any(w.pixels > 8 * w.places * w.taps for w in operation.windows):
            return False
        if any(w.overlaps and w.pixels < w.places * w.taps for w in operation.windows):
            return True
        depth = operation.channels * math.prod(w.taps for w in operation.windows)
        if min(depth, operation.filters, *(w.places for w in operation.windows)) == 1:
            return False
        return operation.channels > 1 or min(w.taps for w in operation.windows) > 1

    def oddness(self) -> tuple[int, ...]:
        """Of several true readings, the least odd is the one that the program meant."""
        operation, formats = self.operation, {t: self._format(t) for t in "xyw"}
        # A 1x1 convolution with hwio filters is also an input's gradient with oihw filters. The
        # compiler puts the sum of such a gradient last.
        sums_last = len(self._terms.extents) - 1 in self._terms.kernel.reduced
        return (
            sum(formats[t] not in self._usual[t] for t in "xyw"),
            sum(map(math.prod, operation.shapes)),
            formats["x"] != formats["y"],
            math.prod(w.taps for w in operation.windows),
            operation.batch == 1,
            formats["w"] != self._usual["w"][0] and (sums_last or operation.direction != FORWARD),
            operation.direction != FORWARD,
        )

    def _plain_axes(self, tensor: str) -> tuple[Loops, ...]:
        roles = self._roles
        if tensor == "w":
            return roles.group, roles.filter, roles.channel
        return roles.batch, roles.group + (roles.channel if tensor == "x" else roles.filter)

    def _format(self, tensor: str) -> str:
        """The tensor's axes, from the outermost to the innermost as the program has them."""
        plain = self._plain_axes(tensor)
        plain = (plain[0] + plain[1], plain[2]) if tensor == "w" else plain
        ranks: list[int | None]
        if tensor in self._factors:
            load = self._factors[tensor].loads[0]
            strides = [load.offset.stride(loops[-1]) if loops else 0 for loops in plain]
            strides += [fit.lines[tensor][0].stride for fit in self._fits]
            ranks = [self._terms.rank_in(load, stride) if stride else None for stride in strides]
        else:
            axes = (*plain, *(fit.index.axes for fit in self._fits))
            ranks = [-max(loops) if loops else None for loops in axes]
        usual = self._usual[tensor]
        rank = {axis: n for axis, n in zip(usual[0], ranks, strict=True) if n is not None}
        order = sorted(rank, key=lambda axis: -rank[axis])
        unusual = "".join([*(axis for axis in usual[0] if axis not in rank), *order])
        return next((name for name in usual if [a for a in name if a in rank] == order), unusual)

    def _plain_indices(self, tensor: str) -> list[Expr]:
        return [expr.position_among(n, self._terms.extents) for n in self._plain_axes(tensor)]

    def _input(self, tensor: str) -> Input:
        """Further loops, over the tensor's own rows and columns, replace the windows'."""
        extents, sides = self._terms.extents, self.operation.shape_of(tensor)[-len(self._fits) :]
        spatial = expr.axes_of(sides, first=len(extents))
        factor, replaced = self._factors[tensor], {n for w in self._roles.windows for n in w}
        moved = {}
        for number, load in enumerate(factor.loads):
            others = {a: n for a, n in load.offset.terms.items() if a.axes.isdisjoint(replaced)}
            offset = Expr(others, load.offset.const)
            for fit, index in zip(self._fits, spatial, strict=True):
                line = fit.lines[tensor][number]
                offset += index * line.stride + line.start
            moved[load] = Load(load.dtype, load.operand, offset, TRUE)
        values = tuple(moved[v] if isinstance(v, Load) else v for v in factor.values)
        return Input((*extents, *sides), (*self._plain_indices(tensor), *spatial), values)

    def match(self) -> Match:
        *inputs, result = tuple(TENSORS[self.operation.direction])
        return Match(
            self.operation,
            tuple(map(self._input, inputs)),
            self._terms.fold,
            (*self._plain_indices(result), *(fit.index for fit in self._fits)),
            tuple((f"{tensor.upper()}FORMAT", self._format(tensor)) for tensor in "xwy"),
        )
