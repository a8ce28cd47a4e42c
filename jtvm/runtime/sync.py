"""Syncs: which pending nodes run, together with which others, and what an error leaves behind."""

from __future__ import annotations

from collections.abc import Sequence
from sys import getrefcount

from jtvm.backends import loans
from jtvm.errors import CheckError, CollectiveError, JtvmError
from jtvm.graph import effects
from jtvm.graph.indexing import Reindex
from jtvm.graph.liveness import ALONE, held, lock, mark_swept, this_thread
from jtvm.graph.node import Node
from jtvm.graph.options import note_options
from jtvm.graph.shapes import Broadcast
from jtvm.graph.walk import is_inflated
from jtvm.interrupts import interruptible
from jtvm.runtime.backlog import backlog
from jtvm.runtime.default_device import device_of_node
from jtvm.runtime.devices import Device, Following, gpus
from jtvm.runtime.executor import NOTHING_OVERWRITTEN, Overlap, State, compute
from jtvm.runtime.families import parts
from jtvm.runtime.fetching import deliver, deliveries
from jtvm.runtime.forking import guard_forks
from jtvm.runtime.observing import observers, shapes_of
from jtvm.runtime.random_state import random_state
from jtvm.settings import flags

# The held nodes whose error the user has seen. Only asking for one by name raises it again.
_reported: set[int] = set()
# Besides the list that it is counted in, the Var refers to its node, and so does `held`.
_LONE_VAR = ALONE + 2

guard_forks()


def _unconsumed(ids: Sequence[int]) -> list[Node]:
    """The held, pending nodes among `ids` that nothing but their Var refers to."""
    nodes = list(map(held.get, ids))
    mark_swept(nodes)
    counts = list(map(getrefcount, nodes))
    lone = (node for node, count in zip(nodes, counts, strict=True) if count <= _LONE_VAR)
    return [node for node in lone if node and node.buffer is None]


def _by_the_way(latest: float) -> list[Node]:
    """What a sync also computes: the unconsumed Vars made before it, views aside."""
    ids = [number for number in list(this_thread.unswept) if number <= latest]
    if not ids:
        return []
    return [node for node in _unconsumed(ids) if not _is_bare_view(node) and not is_inflated(node)]


def _earlier_than(wanted: Sequence[Node]) -> Sequence[Node]:
    mark_swept(wanted)
    return _by_the_way(max(node.id for node in wanted)) if this_thread.unswept else ()


def _is_bare_view(node: Node) -> bool:
    return isinstance(node.op, Broadcast | Reindex)


def _was_consumed(node: Node) -> bool:
    """A product stays consumed once the contraction that it is part of has run."""
    return node.hints is not None and node.hints.was_skipped and is_inflated(node)


def _compute_with(
    wanted: Sequence[Node],
    others: Sequence[Node],
    state: State | None = None,
    overlap: Overlap | None = None,
) -> None:
    """Compute both. A fault in the others is theirs, and is raised when they are asked for."""
    parts.count = 0
    if others:
        try:
            compute([*wanted, *others], state, overlap)
        except CollectiveError:
            raise  # The other ranks will not try again.
        except CheckError:
            raise  # Other kernels would do the work the next time, and could hide it.
        except (JtvmError, MemoryError):
            pass
        else:
            return
    try:
        compute(wanted, state, overlap)
    except (JtvmError, MemoryError):
        _reported.intersection_update(held)
        _reported.update(node.id for node in wanted)
        raise


def _mark_arrays_as_run(nodes: Sequence[Node]) -> None:
    for node in nodes:
        node.op = None


def sync(nodes: Sequence[Node], weak: bool = True) -> None:
    """Store the nodes. A weak sync also computes the earlier Vars that no operator consumes."""
    with lock:
        pending = [node for node in nodes if node.buffer is None]
        if pending:
            _compute_with(pending, _earlier_than(pending) if weak else ())
            if random_state.draws:
                random_state.fold_draws()
            if weak and not this_thread.unswept:
                backlog.clear()
        _mark_arrays_as_run(nodes)
    if pending and (effects.chain or deliveries):
        run_ready_effects()
        deliver(wait=False)


def sweep(nodes: Sequence[Node]) -> None:
    """Store the nodes, and all the Vars that no operator consumes and no sync has seen."""
    with lock:
        _compute_with(nodes, _by_the_way(float("inf")))
        backlog.clear()


def sync_step(old: list[Node], new: Sequence[Node], outputs: Sequence[Node]) -> None:
    """End a training step with one plan: `new[i]` replaces `old[i]`, in its buffer if it can.

    `old` must be the caller's only reference to those nodes. Vars that the plan computes on its
    way are stored, so that none of them needs an overwritten value. After an error, nothing was.
    """
    with lock:
        if flags.compile_options:
            note_options(new)
        _compute_with([*outputs, *new], _beside_a_step(), (old, new))
        random_state.fold_draws()
        backlog.clear()
        for observer in observers:
            observer.stepped(shapes_of([node for node in new if node.tape]) or None)


def _beside_a_step() -> list[Node]:
    others = _by_the_way(float("inf"))
    for effect in effects.chain:
        others += effect.inputs
    return others


def sync_backward(nodes: Sequence[Node], overlap: Overlap) -> None:
    """The first of a step's two plans, when its gradients must be summed before they are used."""
    with lock:
        _compute_with(nodes, _beside_a_step(), NOTHING_OVERWRITTEN, overlap)


def sync_midway(nodes: Sequence[Node]) -> None:
    """Store the nodes and, as a step does, what the rest of the program will read again."""
    with lock, parts:
        compute(nodes, NOTHING_OVERWRITTEN)
        _mark_arrays_as_run(nodes)


def sync_all() -> None:
    """Store every Var that no operator consumes, views aside, and run all effects."""
    with lock:
        _mark_arrays_as_run([node for node in list(held.values()) if node.buffer is not None])
        nodes = _outstanding(list(held))
        backlog.clear()
        random_state.fold_draws()
        errors = _compute_each(nodes)
        _reported.update(errors)
    run_effects(waits_for_data=True)
    _raise_first(errors)


def finish(device: Device) -> None:
    """`sync_all` for the Vars of one device, and then wait for it."""
    with lock:
        ids = [n for n, node in held.copy().items() if device_of_node(node) is device]
        errors = _compute_each(_outstanding(ids))
        _reported.update(errors)
    if device.gpu:
        device.gpu.synchronize()
    _raise_first(errors)


def wait_for_devices() -> None:
    for gpu in gpus:
        gpu.synchronize()
    with lock:
        loans.settle(wait=True)


def compute_followers() -> None:
    """Before `use_cuda` selects another device. A Var that fails stays on this one."""
    with lock:
        ids = [n for n, node in held.copy().items() if isinstance(node.device, Following)]
        fetched = [node for effect in effects.chain for node in effect.inputs]
        nodes = list(dict.fromkeys(_outstanding(ids) + fetched))
        _compute_each(nodes)
        for node in filter(None, [*nodes, *map(held.get, _reported)]):
            if node.buffer is None:
                node.device = device_of_node(node)


def _outstanding(ids: Sequence[int]) -> list[Node]:
    """Those Vars that no operator consumes, aside from views and those that have failed."""
    _reported.intersection_update(held)
    ids = [number for number in ids if number not in _reported]
    return [node for node in _unconsumed(ids) if not (_is_bare_view(node) or _was_consumed(node))]


def _raise_first(errors: dict[int, Exception]) -> None:
    for error in errors.values():
        raise error


def _compute_each(nodes: Sequence[Node]) -> dict[int, Exception]:
    """Compute all the nodes that can be computed, and return the errors of the rest by id."""
    try:
        compute(nodes)
    except CheckError:
        _reported.update(node.id for node in nodes)
        raise
    except (JtvmError, MemoryError):
        pass
    else:
        return {}
    errors: dict[int, Exception] = {}
    for node in nodes:
        try:
            compute([node])
        except (JtvmError, MemoryError) as error:
            errors[node.id] = error.with_traceback(None)
    return errors


def _is_worth_flushing(node: Node) -> bool:
    is_one_view = _is_bare_view(node) and node.inputs[0].buffer is not None
    return not is_one_view and not is_inflated(node)


def flush() -> None:
    """Run the backlog. It stores nothing inflated, and so cuts no contraction apart."""
    with lock:
        backlog.clear()
        nodes = list(filter(_is_worth_flushing, list(this_thread.unswept.values())))
        this_thread.unswept.clear()
        # An error belongs to the Var that has it, and is raised when that is read.
        _reported.update(_compute_each(nodes))
    run_effects()


@interruptible
def run_effects(waits_for_data: bool = False) -> None:
    """Run all effects. One whose inputs fail raises their error, once, and is dropped.

    Unless it `waits_for_data`, the callbacks of `fetch` run as far as theirs has arrived.
    """
    while effects.chain or deliveries:
        try:
            _run_effects(wait=True)
        except (JtvmError, MemoryError):
            deliver(waits_for_data)
            raise
        deliver(waits_for_data)
        # A callback may have fetched more.
        if not effects.chain:
            return


def run_ready_effects() -> None:
    """Run the effects, as far as their inputs are stored."""
    _run_effects(wait=False)


def _run_effects(wait: bool) -> None:
    while True:
        with lock:
            if not effects.chain:
                return
            if not wait and any(node.buffer is None for node in effects.chain[0].inputs):
                return
            effect = effects.chain.popleft()
            compute(effect.inputs)
            effect.action(effect.inputs)
