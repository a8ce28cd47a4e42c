"""Fit the polynomials of the transcendental functions, and print their module.

python scripts/fit_polynomials.py > schedules/coefficients.py
"""

from __future__ import annotations

import importlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

mp = importlib.import_module("mpmath").mp  # untyped
Real = Any

PRECISION = {"float32": 24, "float64": 53}
_GRID_POINTS = 600
_MOST_EXCHANGES = 100
_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Problem:
    """The polynomial for which the largest `weight * |polynomial - target|` is least."""

    name: str
    meaning: str
    degree: int
    interval: tuple[Real, Real]
    target: Callable[[Real], Real]
    weight: Callable[[Real], Real]
    # The lowest coefficients, where they must be exact.
    fixed: tuple[float, ...] = ()


def of_square(function: Callable[[Real], Real]) -> Callable[[Real], Real]:
    return lambda square: function(mp.sqrt(square))


def problems(dtype: str) -> list[Problem]:
    """The intervals are those that schedules/transcendental.py reduces its arguments to."""
    is_single = dtype == "float32"
    ln2 = mp.ln2 * mp.mpf("1.001")  # a rounded quotient may pick the farther multiple
    negligible = mp.ldexp(1, -PRECISION[dtype])
    return [
        Problem(
            "EXP",
            "exp(r) = P(r) for |r| <= ln 2",
            degree=7 if is_single else 13,
            interval=(-ln2, ln2),
            target=mp.exp,
            weight=lambda r: mp.exp(-r),
            fixed=(1,),
        ),
        Problem(
            "LOG",
            "log((1 + s) / (1 - s)) = s P(s^2) for |s| <= 3 - sqrt(8)",
            degree=3 if is_single else 7,
            interval=(0, (3 - mp.sqrt(8)) ** 2),
            target=of_square(lambda s: 2 * mp.atanh(s) / s),
            weight=lambda _: 1 / 2,
            fixed=(2,),
        ),
        Problem(
            "TANH",
            "tanh(r) = r P(r^2) for |r| <= ln 2 / 4",
            degree=2 if is_single else 6,
            interval=(0, (ln2 / 4) ** 2),
            target=of_square(lambda r: mp.tanh(r) / r),
            weight=lambda _: 1,
            fixed=(1,),
        ),
        Problem(
            "SIGMOID",
            "r / tanh(r / 2) = P(r^2) for |r| <= ln 2 / 2",
            degree=2 if is_single else 5,
            interval=(0, (ln2 / 2) ** 2),
            target=of_square(lambda r: r / mp.tanh(r / 2)),
            weight=of_square(lambda r: r / 2),
            fixed=(2,),
        ),
        Problem(
            "ERF_CENTRE",
            "erf(x) = x + x P(x^2) for |x| <= 1",
            degree=5 if is_single else 11,
            interval=(0, 1),
            target=of_square(lambda x: mp.erf(x) / x - 1),
            weight=of_square(lambda x: x / mp.erf(x)),
        ),
        Problem(
            "ERF_TAIL",
            "erf(x) = 1 - P(x)^8 from 1 to where that rounds to 1",
            degree=6 if is_single else 17,
            interval=(1, 4 if is_single else 6),
            target=lambda x: mp.root(mp.erfc(x), 8),
            weight=lambda x: 8 * mp.root(mp.erfc(x) + negligible, 8) ** 7,
        ),
    ]


def alternating_peaks(errors: Sequence[Real], level: Real, count: int) -> list[int]:
    """Among the errors that reach `level`, where the largest is in each run of one sign."""
    large = [n for n, error in enumerate(errors) if abs(error) >= level * (1 - _TOLERANCE**2)]
    runs = itertools.groupby(large, lambda n: errors[n] > 0)
    peaks = [max(run, key=lambda n: abs(errors[n])) for _, run in runs]
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def minimax(
    points: Sequence[Real], values: Sequence[Real], weights: Sequence[Real], powers: range
) -> list[Real]:
    """The coefficients of `powers`, by Remez's exchange among the points."""
    count = len(powers) + 1
    # Odd lowest powers change sign at zero, and the error's alternation with them.
    signs = [mp.sign(x) ** powers[0] for x in points]
    peaks = [(len(points) - 1) * (3 * n + 1) // (3 * count) for n in range(count)]
    for _ in range(_MOST_EXCHANGES):
        rows = [
            [*(points[n] ** power for power in powers), (-1) ** order * signs[n] / weights[n]]
            for order, n in enumerate(peaks)
        ]
        *found, level = mp.lu_solve(rows, [values[n] for n in peaks])
        errors = [
            sign * weight * (mp.polyval(found[::-1], x) * x ** powers[0] - value)
            for x, value, weight, sign in zip(points, values, weights, signs, strict=True)
        ]
        if max(map(abs, errors)) <= abs(level) * (1 + _TOLERANCE):
            return list(found)
        peaks = alternating_peaks(errors, abs(level), count)
    raise ArithmeticError(f"the exchange did not settle in {_MOST_EXCHANGES} steps")


def fit(problem: Problem, precision: int) -> tuple[list[float], float]:
    """The coefficients, and their error in units of 2^-precision.

    They are rounded one at a time, so that the higher ones make up for the rounding of the lower.
    """
    low, high = map(mp.mpf, problem.interval)
    angles = [(n + mp.mpf(0.5)) / _GRID_POINTS for n in range(_GRID_POINTS)]
    points = [low + (high - low) * (1 - mp.cospi(angle)) / 2 for angle in angles]
    weights = [mp.mpf(problem.weight(x)) for x in points]
    rest = [problem.target(x) for x in points]
    coefficients: list[float] = []
    for power in range(problem.degree + 1):
        if power < len(problem.fixed):
            best = problem.fixed[power]
        else:
            best = minimax(points, rest, weights, range(power, problem.degree + 1))[0]
        coefficient = float(mp.fadd(best, 0, prec=precision))
        coefficients.append(coefficient)
        rest = [value - coefficient * x**power for x, value in zip(points, rest, strict=True)]
    error = max(abs(value) * weight for value, weight in zip(rest, weights, strict=True))
    return coefficients, float(mp.ldexp(error, precision))


def main() -> None:
    mp.dps = 60
    print('"""Polynomials P, lowest power first. Written by scripts/fit_polynomials.py.\n')
    print("An error is what P adds to its function before any rounding, in half epsilons.")
    print('"""')
    for variants in zip(*map(problems, PRECISION), strict=True):
        print(f"\n# {variants[0].meaning}\n{variants[0].name} = {{")
        for (dtype, precision), problem in zip(PRECISION.items(), variants, strict=True):
            coefficients, error = fit(problem, precision)
            print(f'    "{dtype}": (  # error {error:.2f}')
            print(*(f"        {coefficient!r}," for coefficient in coefficients), sep="\n")
            print("    ),")
        print("}")


if __name__ == "__main__":
    main()
