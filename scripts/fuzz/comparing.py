"""Decides whether jtvm's values are the oracle's, as far as rounding lets anyone tell."""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jtvm.ir.dtypes import FLOATS
from scripts.fuzz import oracle
from scripts.fuzz.noise import EPSILON
from scripts.fuzz.oracle import Seen
from scripts.fuzz.program import Program

# What needs no excuse, in units of the last place of the largest value.
_PLAIN_ERROR = {"float64": 256, "float32": 16, "float16": 2, "bfloat16": 2}
# Small values may be what is left of terms near 1, and so get the error of those. In 16 bits that
# could be all of them, so it is at most this share of the largest, or else the error in float32.
_CANCELLED_SHARE = {"float16": 2.0**-5, "bfloat16": 2.0**-4}
_AS_GOOD_AS_ZERO = 1e-12
# Noisy runs are made only for values that are further off, and then in growing numbers.
_NOISY_RUNS = (0, 3, 12, 48, 192, 768)
# Each run picks one of many tied values, so more follow while they move values that none had.
_USUAL_NOISY_RUNS = 48
_SPREADS_ALLOWED = 3


class Verdict(NamedTuple):
    fault: str | None
    elements: int = 0
    # Those that were further off than plain, but no more than the noisy runs.
    excused: int = 0


def _distance(a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    """0 between NaNs or equal infinities, and infinite from one of those to anything else."""
    with np.errstate(invalid="ignore"):
        gap = np.nan_to_num(np.abs(a.astype("float64") - b), nan=np.inf, posinf=np.inf)
    if a.dtype.kind != "f":
        gap = np.maximum(gap, a != b)
    return np.where((a == b) | ((a != a) & (b != b)), 0, gap)


def _error_of_one(dtype: str) -> float:
    return _PLAIN_ERROR[dtype] * EPSILON[dtype]


def _plain_error(want: Seen) -> float:
    if want.dtype not in FLOATS:
        return 0
    largest = float(np.abs(want.values[np.isfinite(want.values)]).max(initial=0))
    of_one = _error_of_one(want.dtype)
    if want.dtype not in _CANCELLED_SHARE or not _AS_GOOD_AS_ZERO < largest < 1:
        return of_one * max(largest, 1)
    return max(min(of_one, _CANCELLED_SHARE[want.dtype] * largest), _error_of_one("float32"))


def _widened(array: NDArray[Any]) -> NDArray[Any]:
    return array.astype("float64" if array.dtype.name in FLOATS else "int64")


def compare(program: Program, wanted: Sequence[Seen], found: Sequence[NDArray[Any]]) -> Verdict:
    for want, got in zip(wanted, found, strict=True):
        if (got.dtype.name, got.shape) != (want.dtype, want.values.shape):
            mine, theirs = (got.dtype.name, got.shape), (want.dtype, want.values.shape)
            return Verdict(f"wrong shape or dtype: {want.label} is {mine}, not {theirs}")
    found = list(map(_widened, found))
    excesses = [
        _distance(got, want.values) - _plain_error(want)
        for want, got in zip(wanted, found, strict=True)
    ]
    counts = sum(x.size for x in excesses), sum(int((x > 0).sum()) for x in excesses)
    spreads = [np.zeros(excess.shape) for excess in excesses]
    for first, stop in zip((0, *_NOISY_RUNS), _NOISY_RUNS, strict=False):
        moved_before = _moved(spreads)
        for noise_seed in range(first, stop):
            # Noise may push a value out of a function's domain. That run then excuses nothing.
            with contextlib.suppress(oracle.UnsuitableError, *oracle.TORCH_REFUSALS):
                _widen(spreads, wanted, found, oracle.expected(program, noise_seed))
        wrong = [x > _SPREADS_ALLOWED * spread for x, spread in zip(excesses, spreads, strict=True)]
        if not any(mask.any() for mask in wrong):
            return Verdict(None, *counts)
        if stop >= _USUAL_NOISY_RUNS and _moved(spreads) == moved_before:
            break
    n = next(n for n, mask in enumerate(wrong) if mask.any())
    return Verdict(_described(wanted[n], found[n], wrong[n], spreads[n]), *counts)


def _moved(spreads: Sequence[NDArray[Any]]) -> int:
    return sum(map(np.count_nonzero, spreads))


def _widen(
    spreads: Sequence[NDArray[Any]],
    wanted: Sequence[Seen],
    found: Sequence[NDArray[Any]],
    noisy: Sequence[Seen],
) -> None:
    for spread, want, got, other in zip(spreads, wanted, found, noisy, strict=True):
        moved = _distance(other.values, want.values)
        if want.dtype in FLOATS:
            # A noisy NaN or infinity is no excuse for a finite value that is off a finite answer.
            moved[np.isinf(moved) & np.isfinite(want.values) & np.isfinite(got)] = 0
        elif moved.any():
            # An index that moves at all may move to any other that is in use.
            both = np.stack([want.values, other.values]).astype("float64")
            reach = np.ceil(np.ptp(both) / _SPREADS_ALLOWED)
            moved = np.where(moved > 0, np.maximum(moved, reach), 0)
        np.maximum(spread, moved, out=spread)


def _described(want: Seen, got: NDArray[Any], wrong: NDArray[Any], spread: NDArray[Any]) -> str:
    at = tuple(np.argwhere(wrong)[0].tolist())
    return (
        f"wrong value: {want.label}, {want.dtype}{list(got.shape)}, has {got[at]} at {list(at)} "
        f"for {want.values[at]}, which noise moves by {spread[at]:.2g}; {wrong.sum()} are wrong"
    )
