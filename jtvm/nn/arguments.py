"""Checks of the arguments that layers are constructed with."""

from __future__ import annotations

import operator

from jtvm.errors import ArgumentError


def count(layer: str, argument: str, value: int, least: int = 0) -> int:
    """`value` as a Python integer."""
    if not hasattr(value, "__index__") or value < least:
        raise ArgumentError(f"{layer}: {argument} is an integer from {least} up, not {value!r}")
    return operator.index(value)


def check_divisible(layer: str, argument: str, channels: int, groups: int) -> None:
    if channels % groups:
        raise ArgumentError(f"{layer}: {argument}={channels} does not make {groups} equal groups")
