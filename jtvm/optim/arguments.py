"""Checks of what optimizers, schedulers and the scaler are given."""

from __future__ import annotations

import contextlib
import math
import operator
from typing import Any

from jtvm.errors import ArgumentError


def number_in(name: str, value: Any, low: float, high: float = math.inf) -> float:
    with contextlib.suppress(TypeError, ValueError):
        if low <= (number := float(value)) <= high:
            return number
    limit = "up" if high == math.inf else f"to {high:g}"
    raise ArgumentError(f"{name} is a number from {low:g} {limit}, not {value!r}")


def whole_number(name: str, value: Any, low: int) -> int:
    with contextlib.suppress(TypeError):
        is_whole = isinstance(value, float) and value.is_integer()
        if (number := int(value) if is_whole else operator.index(value)) >= low:
            return number
    raise ArgumentError(f"{name} is an integer from {low} up, not {value!r}")


def decay_rates(name: str, betas: Any, count: int) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, betas))
    except (TypeError, ValueError):
        numbers = ()
    if len(numbers) != count:
        raise ArgumentError(
            f"{name}: betas are {('two', 'three')[count - 2]} numbers, not {betas!r}"
        )
    if not all(0 <= number < 1 for number in numbers):
        raise ArgumentError(f"{name}: betas are at least 0 and less than 1, not {betas!r}")
    return numbers
