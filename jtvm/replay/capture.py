"""Runs a function once, and works out the `Recording` of that call or why there can be none."""

from __future__ import annotations

import pickle
import random
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from jtvm.graph import autodiff
from jtvm.graph.liveness import held, this_thread
from jtvm.graph.node import Node, Tape
from jtvm.graph.placement import Placement
from jtvm.graph.walk import in_order
from jtvm.interrupts import interruptible, uninterrupted
from jtvm.ir.dtypes import Shape
from jtvm.ir.layout import Layout
from jtvm.replay.recording import Leaf, Recording, Value, node_of
from jtvm.replay.survey import Survey
from jtvm.replay.trees import branch_of, is_plain, outline, plain_token
from jtvm.runtime.random_state import random_state
from jtvm.runtime.recorder import Recorder, current_recorder, recording
from jtvm.runtime.sync import run_effects, sweep
from jtvm.var import Var

STOPPED, LEAF, HAS_HISTORY = range(3)

# Places of the survey, each with its old value and its new one.
Changes = Sequence[tuple[int, Any, Any]]


class Kind(NamedTuple):
    """All of a stored Var that a plan depends on. `kinds_of` gives it as a plain tuple."""

    shape: tuple[int, ...]
    dtype: str
    device: Placement | None
    layout: Layout | None
    is_scalar: bool
    hooks: tuple[Any, ...]
    gradient: int


def kinds_of(variables: Sequence[Var], nodes: Sequence[Node]) -> list[Any]:
    """A pending node stands for itself, by its id."""
    return [
        node.id
        if (buffer := node.buffer) is None
        else (
            node.shape,
            node.dtype,
            node.device,
            buffer.layout,
            var._is_scalar,
            var._gradient_hooks,
            STOPPED if (t := node.tape) is None or t.stopped else LEAF + (t.op is not None),
        )
        for var, node in zip(variables, nodes, strict=True)
    ]


def leads_back(variables: Sequence[Var], recording: Recording) -> bool:
    """Whether a loss's input was computed from a target, so that gradients leave the call."""
    tapes = (variables[n]._node.tape for n in recording.reached)
    return _descend_from(tapes, {variables[n]._node.tape for n in recording.targets})


def _descend_from(tapes: Iterable[Tape | None], wanted: set[Tape | None]) -> bool:
    histories = (autodiff.history_of(tape)[:-1] for tape in tapes if tape and tape.op)
    return not all(map(wanted.isdisjoint, histories))


def _generator_states(survey: Survey) -> bytes:
    numpy = sys.modules.get("numpy.random")
    return pickle.dumps([random.getstate(), numpy and numpy.get_state(), survey.generators])


def _vars_in(value: Any, survey: Survey) -> Iterator[Var]:
    if isinstance(value, Var):
        yield value
    elif survey.number_of(value) is None and (branch := branch_of(value)):
        for item in branch.items:
            yield from _vars_in(item, survey)


def _is_equal(old: Any, new: Any) -> bool:
    """For plain values, and empty containers of one type."""
    if is_plain(old) and is_plain(new):
        return plain_token(old) == plain_token(new)
    return type(old) is type(new) and isinstance(old, tuple | list | dict) and not (old or new)


class Capture:
    """`variables` are the survey's and then the arguments'. After `run`, `fault` or a recording."""

    def __init__(self, survey: Survey, variables: Sequence[Var]) -> None:
        self._survey, self._inputs = survey, variables
        self._numbers = {id(var): n for n, var in reversed(list(enumerate(variables)))}
        self._made: list[Var] = []
        self._targets: dict[int, None] = {}
        self._reached: set[int] = set()
        self.recording: Recording | None = None

    def run(self, call: Callable[[], Any]) -> Any:
        survey, inputs = self._survey, self._inputs
        run_effects()
        random_state.fold_draws()
        self._ids = [var._node.id for var in inputs]
        self._kinds = kinds_of(inputs, list(map(node_of, inputs)))
        self._subscripts = {n for n, var in enumerate(inputs) if var._origins}
        self._first_tapes = {t.id: n for n, var in enumerate(inputs) if (t := var._node.tape)}
        self._live = [place.read() for place in survey.live_places]
        lazy = [n.id for n in in_order(v._node for v in inputs if v._node.buffer is None)]
        self._recorder = recorder = Recorder(
            list(map(node_of, inputs)), lazy, random_state.stream.buffer
        )
        generators, seedings = _generator_states(survey), random_state.seedings
        result, changes = self._record(call)
        if changes is None:
            recorder.fault = "it changes the length of a container, or the values of an array"
        elif generators != _generator_states(survey):
            recorder.fault = "it draws random numbers in Python or NumPy"
        elif seedings != random_state.seedings:
            recorder.fault = "it sets the seed"
        else:
            finished = self._finish(result, changes)
            self.recording = None if recorder.fault else finished
        return result

    @uninterrupted
    def _record(self, call: Callable[[], Any]) -> tuple[Any, Changes | None]:
        autodiff.gradient_watchers.append(self._note_targets)
        try:
            with recording(self._recorder):
                return self._call_and_store(call)
        finally:
            autodiff.gradient_watchers.remove(self._note_targets)

    @interruptible
    def _call_and_store(self, call: Callable[[], Any]) -> tuple[Any, Changes | None]:
        result = call()
        changes = self._survey.changes() if self._survey.has_its_shape() else None
        self._store(result, changes or [])
        return result, changes

    @property
    def fault(self) -> str | None:
        return self._recorder.fault

    def _note_targets(self, loss: Node, targets: Sequence[Node]) -> None:
        if current_recorder() is not self._recorder:
            return
        ids = {node.id for node in targets}
        found = [n for n, var in enumerate(self._inputs) if var._node.id in ids]
        self._targets |= dict.fromkeys(found)
        reached = [tape for tape in autodiff.history_of(loss.tape) if tape.id in self._first_tapes]
        self._reached.update(self._first_tapes[tape.id] for tape in reached)
        if _descend_from(reached, {self._inputs[n]._node.tape for n in found}):
            self._recorder.fault = "a gradient flows through an input's earlier history"

    def _store(self, result: Any, changes: Changes) -> None:
        """All that outlives the call is computed now, so that it belongs to the recording."""
        values = [result, *(new for _, _, new in changes)]
        lasting = [var for value in values for var in _vars_in(value, self._survey)]
        lasting += (v for v, n in zip(self._inputs, self._ids, strict=True) if v._node.id != n)
        sweep([var._node for var in lasting])

    def _finish(self, result: Any, changes: Changes) -> Recording:
        recorder, inputs = self._recorder, self._inputs
        self._tapes = {var._node.tape: n for n, var in enumerate(inputs) if var._node.tape}
        changes = [change for change in changes if not _is_equal(*change[1:])]
        renewed = self._renewed(result, changes)
        updates = [(n, self._value(new).register) for n, (_, new) in renewed.items()]
        rebound = []
        kinds = kinds_of(inputs, list(map(node_of, inputs)))
        for n in sorted(set(self._numbers.values()) - set(renewed)):
            is_same_kind = kinds[n] == self._kinds[n]
            if inputs[n]._node.id == self._ids[n]:
                if not is_same_kind and not self._only_lost_history(kinds[n], self._kinds[n]):
                    recorder.fault = "a Var changes its layout or its marks"
            elif is_same_kind and Kind(*kinds[n]).gradient != HAS_HISTORY:
                updates.append((n, self._value(inputs[n]).register))
            else:
                rebound.append((n, self._value(inputs[n])))
        self._numbers |= {id(new): n for n, (_, new) in renewed.items()}
        places = {place for place, _ in renewed.values()}
        assignments = [(n, self._outline(new)) for n, _, new in changes if n not in places]
        shape = self._outline(result)
        self._look_for_strays([*inputs, *self._made, *(new for _, new in renewed.values())])
        made = tuple(map(self._value, self._made))
        written = tuple(
            n
            for n in range(len(self._survey.vars), len(inputs))
            if inputs[n]._node.id != self._ids[n]
        )
        if not self._subscripts.isdisjoint(written):
            recorder.fault = "it assigns into a subscript that it is given"
        return Recording(
            registers=recorder.register_count,
            given=tuple(recorder.given),
            streams=tuple(recorder.streams),
            draws=recorder.distance_of(random_state.stream.buffer) + random_state.draws,
            launches=tuple(recorder.launches),
            updates=tuple(updates),
            renewed=tuple((n, place) for n, (place, _) in renewed.items()),
            rebound=tuple(rebound),
            made=made,
            assignments=tuple(assignments),
            counted=tuple(self._counted()),
            result=shape,
            targets=tuple(self._targets),
            reached=tuple(sorted(self._reached)),
            written_arguments=written,
            origins=tuple(self._origins()),
        )

    @staticmethod
    def _only_lost_history(new: Any, old: Any) -> bool:
        if isinstance(new, int) or isinstance(old, int):
            return False
        return bool(new == (*old[:-1], LEAF) and Kind(*old).gradient == HAS_HISTORY)

    def _renewed(self, result: Any, changes: Changes) -> dict[int, tuple[int, Var]]:
        """Inputs whose only place now has a new Var of the same kind, with that place and Var."""
        survey = self._survey
        assigned = [id(var) for _, _, new in changes for var in _vars_in(new, survey)]
        lasting = {*assigned, *map(id, _vars_in(result, survey))}
        arguments = set(map(id, self._inputs[len(survey.vars) :]))
        renewed: dict[int, tuple[int, Var]] = {}
        for place, old, new in changes:
            if not isinstance(old, Var) or not isinstance(new, Var) or id(new) in self._numbers:
                continue
            n, (kind,) = self._numbers[id(old)], kinds_of([new], [new._node])
            is_gone = survey.mentions[id(old)] == 1 and id(old) not in lasting | arguments
            is_alike = kind == self._kinds[n] and Kind(*kind).gradient != HAS_HISTORY
            is_first = all(new is not other for _, other in renewed.values())
            if is_gone and is_alike and is_first and old._node.id == self._ids[n]:
                renewed[n] = place, new
        return renewed

    def _value(self, var: Var) -> Value:
        node, sources = var._node, None
        if node.tape is not None and not node.tape.stopped:
            above = autodiff.history_of(node.tape)[:-1]
            sources = tuple(sorted(self._tapes[tape] for tape in above if tape in self._tapes))
        register = self._recorder.register_of(node.buffer)
        return Value(
            register, node.shape, node.dtype, var._is_scalar, node.name, sources, node.device
        )

    def _outline(self, value: Any) -> Any:
        return outline(value, self._leaf, lambda item: self._survey.number_of(item) is not None)

    def _leaf(self, value: Any) -> Leaf:
        if isinstance(value, Var):
            if id(value) not in self._numbers:
                self._numbers[id(value)] = len(self._inputs) + len(self._made)
                self._made.append(value)
            return Leaf("var", self._numbers[id(value)])
        if (number := self._survey.number_of(value)) is not None:
            return Leaf("object", number)
        if not is_plain(value):
            self._recorder.fault = f"it returns or keeps a new {type(value).__name__}"
        return Leaf("plain", value if is_plain(value) else None)

    def _origins(self) -> Iterator[tuple[int, int, Shape, tuple[int, ...]]]:
        for var in self._made:
            for reference, shape, path in var._origins:
                if (source := self._numbers.get(id(reference()))) is not None:
                    yield self._numbers[id(var)], source, shape, path

    def _counted(self) -> Iterator[tuple[int, int]]:
        for n, (place, old) in enumerate(zip(self._survey.live_places, self._live, strict=True)):
            new = place.read()
            if type(old) is type(new) is int and new != old:
                yield n, new - old
            elif new is not old and not _is_equal(old, new):
                self._recorder.fault = f"it changes {place.key}"

    def _look_for_strays(self, known: Sequence[Var]) -> None:
        """A Var that outlives the call elsewhere would not be renewed by a replay."""
        recorder, ids = self._recorder, {var._node.id for var in known}
        unswept = this_thread.unswept
        # Listing the items allocates, and a garbage collection then would release some of them.
        for number, node in held.copy().items():
            is_ours = recorder.owns(node.buffer) if node.buffer else node.unswept is unswept
            if number > recorder.first_id and number not in ids and is_ours:
                recorder.fault = "it keeps or changes a Var that is out of its sight"
