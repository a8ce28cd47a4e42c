"""Operations with effects. They form one chain: each runs once, in the order of creation."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from jtvm.graph.node import Node


@dataclass(frozen=True, slots=True)
class Effect:
    """An action that runs once its inputs are stored."""

    inputs: tuple[Node, ...]
    action: Callable[[tuple[Node, ...]], None]


chain: deque[Effect] = deque()


def add_effect(inputs: tuple[Node, ...], action: Callable[[tuple[Node, ...]], None]) -> None:
    chain.append(Effect(inputs, action))
