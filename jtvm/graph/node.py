"""Value nodes, and the tapes that remember how to differentiate them.

A `Node` points to the nodes it is computed from, until it is stored. Its `Tape` points to their
tapes, and to only those nodes whose values the gradient reads. Nothing points forward except
weakly, so reference counting alone frees a buffer at the moment that nothing needs it.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from jtvm.errors import GradientError
from jtvm.graph.placement import Placement, joined
from jtvm.ir.dtypes import FLOATS, Shape
from jtvm.settings import flags

# Which inputs the gradient of an operator reads.
NO_INPUTS = slice(0)
ALL_INPUTS = slice(None)

by_age = attrgetter("id")
_ids = itertools.count(1)
count_id = _ids.__next__
_next_id: Callable[[], int] = count_id


def take_ids_from(source: Callable[[], int]) -> None:
    """The source must give the numbers of `count_id`."""
    global _next_id  # noqa: PLW0603  # nothing is cheaper for `Node` to look up
    _next_id = source


def reserve_ids(count: int) -> int:
    """The first of `count` ids in a row, which no new node gets."""
    return next(itertools.islice(_ids, count, None)) - count


class Storage(Protocol):
    """The memory of a stored node. Its device knows the rest."""

    address: int
    size: int

    def to_numpy(self, shape: Shape) -> NDArray[Any]:
        """A row-major copy."""


class Hints(NamedTuple):
    """What the compiler is told of one node."""

    stop_fuse: bool = False
    options: tuple[tuple[str, int], ...] = ()
    # A plan computed it in passing, while a Var held it, and did not store it.
    was_skipped: bool = False


class Op:
    """An operator with all its parameters.

    Operators compare by identity, which makes hashing a graph cheap. Their constructors are
    cached, so equal operators are nearly always the same object; if not, a plan is made twice.
    """

    __slots__ = ()

    saves: slice = NO_INPUTS
    # A view is described by its inputs at no cost, and may be far larger than they are.
    is_view: bool = False
    # Whether equal tapes always give the same graph for the gradient, and do nothing else.
    has_fixed_gradient: bool = True

    @property
    def label(self) -> str:
        return type(self).__name__.lower()

    def gradient(self, tape: Tape, dout: Node, position: int) -> Node | None:
        """The gradient of input `position`, given that of the output. None stands for zero."""
        raise GradientError(f"{self.label} has no gradient")

    def gradients(self, tape: Tape, dout: Node, wanted: Sequence[bool]) -> Sequence[Node | None]:
        """The gradients of the wanted inputs, for operators that compute them together."""
        return [self.gradient(tape, dout, n) if want else None for n, want in enumerate(wanted)]


class Node:
    """An immutable tensor value: stored in `buffer`, or else `op` applied to `inputs`.

    `args` are the operator's run-time arguments, which are no part of the graph's structure.
    """

    __slots__ = (
        "args",
        "buffer",
        "device",
        "dtype",
        "hints",
        "id",
        "inputs",
        "name",
        "op",
        "shape",
        "tape",
        "unswept",
    )

    def __init__(
        self,
        op: Op | None,
        inputs: tuple[Node, ...],
        shape: Shape,
        dtype: str,
        args: tuple[Any, ...] = (),
    ) -> None:
        self.id = _next_id()
        self.op = op
        self.inputs = inputs
        self.shape = shape
        self.dtype = dtype
        self.args = args
        device = None
        for source in inputs:
            if device is None:
                device = source.device
            elif source.device is not device:
                device = joined(device, source.device)
        self.device: Placement | None = device
        self.buffer: Any = None
        self.hints: Hints | None = None
        self.name = ""
        self.tape: Tape | None = None
        # That of the thread whose Var took it while it was pending.
        self.unswept: dict[int, Node] | None = None

    def __repr__(self) -> str:
        return f"<Node {self.id} {self.op.label if self.op else 'stored'} {self.dtype}{self.shape}>"


class Tape:
    """The place of one node in the history that `grad` walks. A leaf has no `op`."""

    __slots__ = (
        "__weakref__",
        "args",
        "children",
        "dtype",
        "id",
        "live_parents",
        "name",
        "op",
        "parents",
        "saved",
        "shape",
        "stopped",
    )

    def __init__(
        self,
        node: Node,
        op: Op | None = None,
        parents: Sequence[Tape | None] = (),
        saved: tuple[Node, ...] = (),
    ) -> None:
        self.id = node.id
        self.shape = node.shape
        self.dtype = node.dtype
        self.name = node.name
        self.op = op
        self.args = node.args
        self.parents = parents
        self.saved = saved
        self.stopped = False
        # Both are set when the tape outlives a sync: see `liveness`.
        self.children: list[weakref.ref[Tape]] | None = None
        self.live_parents = 0


def record(node: Node, op: Op, inputs: tuple[Node, ...]) -> None:
    """Make `op` the way back from `node` to `inputs`, if a gradient could ever take it."""
    if flags.no_grad or node.dtype not in FLOATS:
        return
    parents, is_reached = [], False
    for source in inputs:
        tape = source.tape
        parents.append(tape)
        if tape is not None and not tape.stopped:
            is_reached = True
    if is_reached:
        node.tape = Tape(node, op, parents, inputs[op.saves])


def apply(
    op: Op, inputs: tuple[Node, ...], shape: Shape, dtype: str, args: tuple[Any, ...] = ()
) -> Node:
    """A pending, differentiable node."""
    node = Node(op, inputs, shape, dtype, args)
    record(node, op, inputs)
    return node
