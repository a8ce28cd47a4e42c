"""Predicts a config's time from those measured so far, on this kernel and on its relatives.

It is a Gaussian process over what the template's own guess gets wrong, in logarithms. So it needs
no training: with no measurement it is that guess, and it knows where it is unsure.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

_MOST_OBSERVATIONS = 320
# A program that searches may meet new shapes for ever.
_MOST_REMEMBERED = 1 << 14
# Standard deviations: of the knobs' effect, of a kernel's own level, and of trust in the guess.
_KNOBS, _LEVEL, _SLOPE = 0.16, 0.3, 0.35
# How much of the likeness of two configs is lost when one knob is wholly different.
_KNOB_WEIGHT = 0.25
# The distance of two shapes, in octaves, at which their kernels have little in common.
_SHAPE_SCALE = 3.5
_NOISE = 0.025


@dataclass(frozen=True)
class Point:
    """A config of a kernel. `guess` is the logarithm of its guessed time over the default's."""

    kernel: int
    shape: tuple[int, ...]
    values: tuple[int, ...]
    guess: float


def shape_distance(a: Sequence[int], b: Sequence[int]) -> float:
    return math.dist([math.log2(n or 1) for n in a], [math.log2(n or 1) for n in b])


def _coordinates(points: Sequence[Point]) -> Array:
    """Small values count registers or name choices, and each step matters. Large ones are sizes."""
    values = np.array([point.values for point in points], np.float64)
    octaves = np.log2(np.maximum(values, 1))
    return np.where(values < 1, 2 * (values - 1), np.minimum(2 * octaves, 4.8 + 0.8 * octaves))


def _covariance(left: Sequence[Point], right: Sequence[Point]) -> Array:
    likeness = np.ones((len(left), len(right)))
    for a, b in zip(_coordinates(left).T, _coordinates(right).T, strict=True):
        likeness *= 1 - _KNOB_WEIGHT * (1 - np.exp(-0.5 * np.subtract.outer(a, b) ** 2))
    shapes = [np.log2(np.maximum([p.shape for p in side], 1)) for side in (left, right)]
    apart = ((shapes[0][:, None] - shapes[1][None]) ** 2).sum(axis=2)
    is_same = np.equal.outer([p.kernel for p in left], [p.kernel for p in right])
    kinship = 0.3 * is_same + 0.7 * np.exp(-0.5 * apart / _SHAPE_SCALE**2)
    guesses = np.outer([p.guess for p in left], [p.guess for p in right])
    return np.asarray(kinship * (_KNOBS**2 * likeness + _SLOPE**2 * guesses) + _LEVEL**2 * is_same)


class Experience:
    """The measurements of one family of kernels: times as shares of each kernel's default."""

    def __init__(self) -> None:
        self._seen: deque[tuple[Point, float]] = deque(maxlen=_MOST_REMEMBERED)

    def add(self, point: Point, ratio: float) -> None:
        self._seen.append((point, math.log(ratio)))

    def favourites(self, default: Point, count: int) -> list[Point]:
        """The best config of each of the other kernels that are nearest to this default's."""
        fastest_last = sorted(self._seen, key=lambda observation: -observation[1])
        best = {p.kernel: p for p, time in fastest_last if time < 0 and p.kernel != default.kernel}
        return sorted(best.values(), key=lambda p: shape_distance(p.shape, default.shape))[:count]

    def surrogate(self, default: Point) -> Surrogate:
        """For the kernel of this default, from the measurements that are nearest to it."""

        def remoteness(observation: tuple[Point, float]) -> tuple[bool, float, float]:
            point, time = observation
            return point.kernel != default.kernel, shape_distance(point.shape, default.shape), time

        return Surrogate(sorted(self._seen, key=remoteness)[:_MOST_OBSERVATIONS] or [(default, 0)])


class Surrogate:
    def __init__(self, observations: Sequence[tuple[Point, float]]) -> None:
        self._points = [point for point, _ in observations]
        times = np.array([time for _, time in observations])
        # A slow candidate was timed only briefly, and says little of the fast ones.
        noise = _NOISE**2 + (0.25 * np.maximum(times, 0)) ** 2
        self._inverse = np.linalg.inv(_covariance(self._points, self._points) + np.diag(noise))
        self._weights = self._inverse @ (times - [point.guess for point in self._points])

    def predict(self, points: Sequence[Point]) -> tuple[Array, Array]:
        """The mean and the standard deviation of the logarithm of each time over the default's."""
        guesses = np.array([point.guess for point in points])
        shared = _covariance(points, self._points)
        prior = _KNOBS**2 + _LEVEL**2 + (_SLOPE * guesses) ** 2
        variance = prior - ((shared @ self._inverse) * shared).sum(axis=1)
        return guesses + shared @ self._weights, np.sqrt(np.maximum(variance, 1e-8))

    def covariance(self, points: Sequence[Point]) -> Array:
        """What is still unknown of these points, including the noise of measuring them."""
        shared = _covariance(points, self._points)
        unknown = _covariance(points, points) - shared @ self._inverse @ shared.T
        return unknown + _NOISE**2 * np.eye(len(points))
