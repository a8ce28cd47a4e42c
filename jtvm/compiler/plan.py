"""What the compiler is asked for, and what it answers.

A *place* names a node of the walk: an index into its pending nodes, or the complement of an index
into its leaves. Buffers are numbered too, and the leaves' come first, in their order.
"""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from jtvm.compiler.passes import Passes
from jtvm.graph.indexing import Check
from jtvm.graph.node import Node
from jtvm.ir.dtypes import Number
from jtvm.ir.kernel import Kernel
from jtvm.ir.layout import Layout
from jtvm.schedules.cuda.target import CudaTarget


@dataclass(frozen=True)
class Request:
    """The compiler reads the nodes' operators, shapes, dtypes and hints, and never a buffer."""

    pending: Sequence[Node]
    leaves: Sequence[Node]
    layouts: Sequence[Layout | None]
    # Places that must be stored.
    roots: frozenset[int]
    # Places that something outside the walk refers to. They stay valid: stored, or recomputable.
    escaping: frozenset[int]
    # Those of them that a Var holds.
    held: frozenset[int]
    # For a training step, pairs of a leaf and the node that replaces it. Such a leaf's memory may
    # be overwritten unless it escapes.
    state: tuple[tuple[int, int], ...] | None
    # The bytes of a vector register, and whether the templates are all to be the plain loop nest.
    vector_bytes: int
    plain: bool
    passes: Passes
    # The leaves that are read again and again, and whose layout is the plan's to choose.
    constants: frozenset[int] = frozenset()
    threads: int = 1
    # None for the CPU.
    gpu: CudaTarget | None = None
    # The leaves that nothing outside the walk refers to, and that a scatter may write into.
    spare: frozenset[int] = frozenset()


Options = tuple[tuple[str, int], ...]


class NodeArgument(NamedTuple):
    """A run-time argument of a pending node."""

    place: int
    position: int
    is_float: bool


@dataclass(frozen=True)
class ChangingLiteral:
    """Stands for a literal, such as a mean's count, that differs among a general plan's graphs."""

    position: int


class PlanConstant(NamedTuple):
    """A number that is fixed for the plan but not for its kernels, so that more are equal."""

    value: Number
    is_float: bool


class SliceArgument(enum.Enum):
    """Where a sweep is: in which slice, and at which of its rows the block starts."""

    SLICE = enum.auto()
    FIRST_ROW = enum.auto()


Argument = NodeArgument | PlanConstant | SliceArgument


@dataclass(frozen=True, eq=False)
class Sweep:
    """Neighbouring steps that one thread runs on a block of `rows`, before it takes the next.

    Each of the `slices` has `blocks`, the first at `first_row`. If a step adds them up, they go
    `in_order`. The `private` buffers hold one block, in memory that the thread has to itself.
    """

    slices: int
    first_row: int
    rows: int
    blocks: int
    in_order: bool
    private: frozenset[int]

    @property
    def turns(self) -> int:
        return self.slices * self.blocks


@dataclass(frozen=True)
class Step:
    kernel: Kernel
    buffers: tuple[int, ...]
    # For each argument of the kernel, an index into the plan's.
    arguments: tuple[int, ...]
    options: Options
    # The places whose operators it computes. The first has most of the work.
    places: tuple[int, ...]
    sweep: Sweep | None = None


@dataclass(frozen=True)
class BufferSpec:
    dtype: str
    size: int
    layout: Layout | None


@dataclass(frozen=True)
class PlannedCheck:
    """The buffers with the lowest and the highest index that the node at `place` saw."""

    op: Check
    place: int
    lowest: int
    highest: int


@dataclass(frozen=True)
class Plan:
    """The first `checked_steps` steps overwrite nothing, and yield all that the checks need."""

    steps: Sequence[Step]
    buffers: Sequence[BufferSpec]
    arguments: Sequence[Argument]
    # The buffer of each place that ends up stored.
    results: Mapping[int, int]
    # Buffers that are written on top of a leaf's.
    in_place: Mapping[int, int]
    # The offsets in the arena of the buffers that live only while the plan runs.
    temporaries: Mapping[int, int]
    arena_bytes: int
    checks: Sequence[PlannedCheck]
    checked_steps: int
    # Pairs of a leaf's buffer and the one that replaces it.
    state: Sequence[tuple[int, int]]
