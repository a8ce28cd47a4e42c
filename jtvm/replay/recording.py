"""One call of a function, as plans over registers and the changes that it leaves, and its replay.

A replay keeps the Vars and nodes of the state, and changes what their buffers hold. That is sound
because each is first made private: if anything else refers to it, the state gets a copy.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter, itemgetter
from sys import getrefcount
from typing import Any, NamedTuple

import numpy as np

from jtvm.backends.buffer import Buffer
from jtvm.backends.loans import borrowed
from jtvm.errors import GradientError
from jtvm.graph import liveness
from jtvm.graph.liveness import ALONE
from jtvm.graph.node import Node, Op, Tape
from jtvm.graph.placement import Placement
from jtvm.interrupts import allow_interrupt, uninterrupted
from jtvm.ir.dtypes import NUMPY, Shape
from jtvm.replay.survey import Survey
from jtvm.replay.trees import rebuilt
from jtvm.runtime import stopping
from jtvm.runtime.arrays import buffer_with
from jtvm.runtime.devices import gpus
from jtvm.runtime.random_state import random_state
from jtvm.runtime.recorder import Action, Given, Launch
from jtvm.runtime.transfers import copied_to, within_reach
from jtvm.var import Var
from jtvm.var.handle import Origin, adopt, copy_marks, exchange

node_of = attrgetter("_node")
buffer_of = attrgetter("buffer")
_exports_of = attrgetter("exports")

# Who refers to what nobody else needs. A Var: its place, the survey twice, and the call's list.
# A node: its Var, the held nodes, and the call's list. A buffer: its node, and the registers.
_OWN_VAR, _OWN_NODE, _OWN_BUFFER = ALONE + 4, ALONE + 3, ALONE + 2


class _Replayed(Op):
    has_fixed_gradient = False

    def gradient(self, tape: Tape, dout: Node, position: int) -> Node:
        raise GradientError(
            "a result of a jit function cannot be differentiated outside it; "
            "move the loss and the gradient inside"
        )


_REPLAYED = _Replayed()


class Value(NamedTuple):
    """A Var's value. `sources` are the inputs that it has a history from; None if it is stopped."""

    register: int
    shape: Shape
    dtype: str
    is_scalar: bool
    name: str
    sources: tuple[int, ...] | None
    device: Placement | None


class Leaf(NamedTuple):
    """In a result or an assignment: a `var` or an `object` by number, or a `plain` value."""

    kind: str
    value: Any


def _picker(numbers: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    if len(numbers) > 1:
        return itemgetter(*numbers)
    return itemgetter(slice(numbers[0], numbers[0] + 1) if numbers else slice(0))


def _node_with(buffer: Buffer, like: Node | Value) -> Node:
    node = Node(None, (), like.shape, like.dtype)
    node.buffer, node.device = buffer, like.device
    return node


@dataclass(frozen=True)
class Recording:
    """Vars are numbered: the inputs, which are also the first registers, and then the new ones."""

    registers: int
    given: tuple[Given, ...]
    streams: tuple[tuple[int, int], ...]
    draws: int
    launches: tuple[Launch, ...]
    # Inputs that keep their Var and node, each with the register of its new value.
    updates: tuple[tuple[int, int], ...]
    # Those of them that the function replaced by a Var of the same kind, and the place of each.
    renewed: tuple[tuple[int, int], ...]
    # Inputs that get another kind of value, and the values of the new Vars.
    rebound: tuple[tuple[int, Value], ...]
    made: tuple[Value, ...]
    assignments: tuple[tuple[int, Any], ...]
    counted: tuple[tuple[int, int], ...]
    result: Any
    # The inputs that it takes gradients for.
    targets: tuple[int, ...]
    # The inputs that its losses have a history from.
    reached: tuple[int, ...]
    written_arguments: tuple[int, ...]
    # New Vars that are subscripts, each with the Var, shape and path that it writes through to.
    origins: tuple[tuple[int, int, Shape, tuple[int, ...]], ...]

    @cached_property
    def replay(self) -> Replay:
        return Replay(self)


def _overwritten_by(launches: Sequence[Launch]) -> set[int]:
    return {
        launch.registers[old]
        for launch in launches
        if launch.executable
        for old in launch.executable.overwritten
    }


def _stoppable_count(launches: Sequence[Launch]) -> int:
    """How many launches there are before a short rest, which calls none of the user's Python."""
    cycles = [
        math.inf if isinstance(work, Action) and work.functions else work.cycles if work else 0
        for work in (launch.executable for launch in launches)
    ]
    return stopping.count_before_rest(cycles, stopping.LONG_CYCLES)


class Replay:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._updated = [n for n, _ in recording.updates]
        self._pick_updated = _picker(self._updated)
        self._pick_renewed = _picker([n for n, _ in recording.renewed])
        self._owned = (
            [_OWN_VAR] * len(recording.renewed),
            [_OWN_NODE] * len(self._updated),
            [_OWN_BUFFER] * len(self._updated),
        )
        values = [*recording.made, *(value for _, value in recording.rebound)]
        leaving = {value.register for value in values} | {new for _, new in recording.updates}
        read = {n for launch in recording.launches for n in launch.registers}
        written = _overwritten_by(recording.launches)
        stoppable = _stoppable_count(recording.launches)
        # A replay that is stopped must have changed nothing, so these are worked on as copies.
        at_risk = _overwritten_by(recording.launches[: max(stoppable - 1, 0)])
        at_risk &= set(self._updated)
        # A new value goes into the old one's buffer if nothing reads that, as a gradient's does.
        spare = {new: old for old, new in recording.updates if old not in read | leaving}
        spare = {} if stoppable else spare
        self._template: list[Any] = [None] * recording.registers
        self._copied = [g.register for g in recording.given if g.register in leaving | written]
        # Such an input is not made private, as one that keeps its node is.
        self._copied += [n for n, _ in recording.rebound if n in written]
        self._copied += at_risk
        for register, dtype, data, home in recording.given:
            self._template[register] = buffer_with(np.frombuffer(data, NUMPY[dtype]), dtype, home)
        self._streams = [(n, ahead) for n, ahead in recording.streams if n in read]
        self._launches = []
        moved: dict[int, int] = {}
        for number, launch in enumerate(recording.launches):
            executable, device, registers, arguments, lines = launch
            count = len(registers) - (len(executable.fresh) if executable else 1)
            fresh = (
                dict(zip(registers[count:], executable.fresh, strict=True)) if executable else {}
            )
            moved |= {n: spare[n] for n in fresh if n in spare}
            later = {n for each in recording.launches[number + 1 :] for n in each.registers}
            self._launches.append(
                (
                    number < stoppable,
                    executable,
                    device,
                    [(n, spec) for n, spec in fresh.items() if n not in moved],
                    _picker([moved.get(n, n) for n in registers]),
                    arguments if executable else registers[1:],
                    lines,
                    [n for n in registers[count:] if later and n not in later | leaving],
                )
            )
        self._moved = moved
        self._swaps = [(n, moved.get(new, new)) for n, new in recording.updates]
        self._swaps = [(n, new) for n, new in self._swaps if new != n or n in at_risk]

    @uninterrupted
    def run(self, survey: Survey, variables: list[Var], nodes: list[Node]) -> Any:
        """`variables` and `nodes` must be the caller's only references to what they hold."""
        recording = self._recording
        buffers = list(map(buffer_of, nodes))
        references = (
            list(map(getrefcount, self._pick_renewed(variables))),
            list(map(getrefcount, self._pick_updated(nodes))),
            list(map(getrefcount, self._pick_updated(buffers))),
        )
        if references != self._owned or (
            borrowed and any(map(_exports_of, self._pick_updated(buffers)))
        ):
            self._make_private(survey, variables, nodes, buffers, references)
        buffers += self._template[len(buffers) :]
        for register in self._copied:
            buffers[register] = buffers[register].copy()
        for register, ahead in self._streams:
            buffers[register] = random_state.ahead(ahead)
        random_state.draws += recording.draws

        for may_stop, executable, device, fresh, pick, arguments, lines, dead in self._launches:
            if may_stop:
                allow_interrupt()
            pool = device.pool
            for register, spec in fresh:
                buffers[register] = Buffer(pool, *spec)
            if executable is None:
                buffers[arguments[0]] = copied_to(pick(buffers)[0], device)
            else:
                if pool.counting:
                    pool.count_temporaries(executable.temporary_sizes)
                reached = within_reach(pick(buffers), device) if gpus else pick(buffers)
                executable.launch(reached, arguments, lines)
                del reached
            for register in dead:
                buffers[register] = None

        for n, register in self._swaps:
            nodes[n].buffer = buffers[register]
        for n, value in recording.rebound:
            exchange(variables[n], self._node_for(value, buffers, nodes))
            variables[n]._is_scalar = value.is_scalar
        for value in recording.made:
            variables.append(adopt(self._node_for(value, buffers, nodes), value.is_scalar))
        for n, source, extents, path in recording.origins:
            variables[n]._origins += (Origin(weakref.ref(variables[source]), extents, path),)
        for n, steps in recording.counted:
            holder, key, _ = survey.live_places[n]
            holder[key] += steps
        result = recording.result
        if not recording.assignments and type(result) is Leaf and result.kind == "var":
            return variables[result.value]

        def value_of(leaf: Leaf) -> Any:
            if leaf.kind == "plain":
                return leaf.value
            return (variables if leaf.kind == "var" else survey.objects)[leaf.value]

        for n, shape in recording.assignments:
            survey.places[n].write(rebuilt(shape, value_of))
        return rebuilt(result, value_of)

    def _node_for(self, value: Value, buffers: list[Any], inputs: list[Node]) -> Node:
        register = self._moved.get(value.register, value.register)
        node = _node_with(buffers[register], value)
        node.name = value.name
        if value.sources:
            node.tape = Tape(node, _REPLAYED, [inputs[n].tape for n in value.sources])
            liveness.settle([node.tape])
        elif value.sources is not None:
            node.tape = Tape(node)
        return node

    def _make_private(
        self,
        survey: Survey,
        variables: list[Var],
        nodes: list[Node],
        buffers: list[Any],
        references: tuple[list[int], ...],
    ) -> None:
        renewed = zip(self._recording.renewed, references[0], strict=True)
        shared_vars = {n: place for (n, place), count in renewed if count > _OWN_VAR}
        for n, of_node, of_buffer in zip(self._updated, *references[1:], strict=True):
            is_shared = of_node > _OWN_NODE or of_buffer > _OWN_BUFFER or buffers[n].exports
            if n in shared_vars or is_shared:
                old = nodes[n]
                buffers[n] = old.buffer.copy()
                nodes[n] = node = _node_with(buffers[n], old)
                copy_marks(old, node)
                if old.tape is not None and not old.tape.stopped:
                    node.tape = Tape(node)
                if n in shared_vars:
                    variables[n] = adopt(node, variables[n]._is_scalar)
                    survey.places[shared_vars[n]].write(variables[n])
                else:
                    exchange(variables[n], node)
