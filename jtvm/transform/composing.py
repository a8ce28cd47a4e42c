"""Transforms that are made of others."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable
from typing import Any

from jtvm.errors import ArgumentError, DTypeError
from jtvm.transform.arguments import Transform, probability

Function = Callable[..., Any]


def _function(function: Any) -> Any:
    if not callable(function):
        raise DTypeError(f"a transform must be callable, which {function!r} is not")
    if isinstance(function, type) and issubclass(function, Transform):
        raise DTypeError(f"{function.__name__} is a class; write {function.__name__}(...)")
    return function


class Compose(Transform):
    """One after the other. With several arguments, each transform takes and returns several."""

    def __init__(self, transforms: Iterable[Function]) -> None:
        if not isinstance(transforms, Iterable):
            raise DTypeError(
                f"{type(self).__name__} takes a list of transforms, not {transforms!r}"
            )
        self.transforms = [_function(transform) for transform in transforms]

    def __call__(self, *data: Any) -> Any:
        is_one = len(data) == 1
        result = data[0] if is_one else data
        for transform in self._chosen():
            result = transform(result) if is_one else transform(*result)
        return result

    def _chosen(self) -> list[Function]:
        return self.transforms


class RandomApply(Compose):
    """All of them with probability `p`, or else none."""

    def __init__(self, transforms: Iterable[Function], p: float = 0.5) -> None:
        super().__init__(transforms)
        self.p = probability(p)

    def _chosen(self) -> list[Function]:
        return self.transforms if random.random() < self.p else []


class RandomOrder(Compose):
    """All the transforms, in a new order for each call."""

    def _chosen(self) -> list[Function]:
        return random.sample(self.transforms, len(self.transforms))


class RandomChoice(Compose):
    """One of the transforms, chosen anew for each call."""

    def __init__(self, transforms: Iterable[Function]) -> None:
        super().__init__(transforms)
        if not self.transforms:
            raise ArgumentError("RandomChoice needs at least one transform")

    def _chosen(self) -> list[Function]:
        return [random.choice(self.transforms)]


class Lambda(Transform):
    """Any function as a transform."""

    def __init__(self, lambd: Function) -> None:
        self.lambd = _function(lambd)

    def __call__(self, *data: Any) -> Any:
        return self.lambd(*data)
