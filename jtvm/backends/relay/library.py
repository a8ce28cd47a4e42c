"""The interface of a relay library."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from jtvm.schedules.cpu.script import CCall
from jtvm.schedules.patterns.operations import Convolution, Matmul

Operation = Matmul | Convolution
# A dense tensor's axes, from the outermost to the innermost in memory.
Order = tuple[int, ...]


@dataclass(frozen=True)
class Routine:
    """C calls that do one operation. `owner` keeps the handles that they name alive."""

    calls: Sequence[CCall]
    workspace_bytes: int
    owner: object


class Library(ABC):
    """Making one loads nothing. Only its methods may."""

    name: ClassVar[str]

    @abstractmethod
    def absence(self) -> str | None:
        """Why the library cannot be loaded, and what to do about that. None if it can."""

    @abstractmethod
    def refusal(self, operation: Operation) -> str | None:
        """Why the library, which is present, cannot do the operation. None if it can."""

    @abstractmethod
    def routine(self, operation: Operation, orders: Sequence[Order]) -> Routine:
        """`orders` are those of `operation.shapes`. The calls must leave the inputs as they are."""
