"""Runs a pending graph: walk it once, find its plan by its structure, and run that."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from operator import add, attrgetter
from sys import getrefcount
from typing import TypeVar

from jtvm.backends import loans
from jtvm.compiler.pipeline import make_plan, steady_layouts
from jtvm.compiler.plan import Request
from jtvm.errors import DeviceError
from jtvm.graph import liveness
from jtvm.graph.host import HostCall
from jtvm.graph.inspect import describe_briefly
from jtvm.graph.node import Hints, Node
from jtvm.graph.placement import Placement
from jtvm.graph.shapes import Reshape
from jtvm.graph.transfer import waves_of
from jtvm.graph.walk import Walk, walk
from jtvm.interrupts import handle_interrupts, interruptible
from jtvm.ir.layout import Layout
from jtvm.log import is_verbose, log
from jtvm.runtime import families, transfers
from jtvm.runtime.default_device import by_device, default_placement, device_of_node
from jtvm.runtime.devices import Device, gpus
from jtvm.runtime.executable import Executable
from jtvm.runtime.garbage import collector
from jtvm.runtime.host_calls import run_host_call
from jtvm.runtime.recorder import Action, current_recorder, recorders
from jtvm.runtime.requests import packable, request_of
from jtvm.runtime.spares import spare_leaves
from jtvm.runtime.unfolding import Unfolding, unfold
from jtvm.settings import PLANNING_FLAGS, flags

T = TypeVar("T")
State = Sequence[Sequence[Node]]
# Given a plan and its pending nodes, an action that runs the plan and other work beside it.
Overlap = Callable[[Executable, Sequence[Node]], Action | None]

_MOST_PLANS = 512

_buffer_of = attrgetter("buffer")
_exports_of = attrgetter("buffer.exports")
_placement_of = attrgetter("device")
_planning = attrgetter(*PLANNING_FLAGS)
# Plans by what they were asked for, and by the raw counts that this is worked out from.
_by_request: dict[Hashable, Executable] = {}
_by_references: dict[Hashable, tuple[Executable, Unfolding | None]] = {}
_UNKNOWN = (None, None)
# The state for all but the last plan of a step, so that an error in a later one loses nothing.
NOTHING_OVERWRITTEN: State = ((), ())


def _references(items: Sequence[object]) -> tuple[int, ...]:
    return tuple(map(getrefcount, items))


def compute(
    roots: Sequence[Node], state: State | None = None, overlap: Overlap | None = None
) -> None:
    """Store the roots. For a step, `state` is the old nodes, which may be overwritten, and the new.

    Who else can still read a node is told by its reference count: whatever the walk's own edges
    do not explain is a Var, a tape, or a pending node that is not part of this sync.
    """
    roots = list(filter(_needs_plan, roots))
    if not roots:
        return
    placement = roots[0].device
    if placement is None or len(roots) > 1:
        placement = _shared_device(roots)
    if placement is None:
        *others, last = by_device(roots)
        for group in others:
            compute(group, state and NOTHING_OVERWRITTEN)
        compute(last, state, overlap)
    elif not _run_plan(placement.resolved(), roots, state, overlap):
        compute(roots, state, overlap)


def _shared_device(roots: Sequence[Node]) -> Placement | None:
    """None if they are on several."""
    placements = set(map(_placement_of, roots))
    placements.discard(None)
    if len(placements) > 1:
        placements = {each.resolved() for each in placements}
    return None if len(placements) > 1 else placements.pop() if placements else default_placement()


def _run_plan(
    device: Device, roots: list[Node], state: State | None, overlap: Overlap | None
) -> bool:
    """False if all that it did was to move values or call the host, which changed the graph."""
    handle_interrupts()
    if loans.endings:
        loans.settle()
    graph, references = _counted_walk(roots, state)
    key: Hashable
    key = (graph.structure, graph.marked, len(roots), references, _planning(flags), device.gpu)
    executable, unfolding = _by_references.get(key, _UNKNOWN)
    if executable is None and (waves := waves_of(graph.pending)):
        del graph
        _run_waves(waves, state)
        return False
    has_guests = gpus and not transfers.are_at_home(graph.leaves, device)
    if has_guests and transfers.move_home(graph.leaves, device):
        return False
    # A graph that has spare leaves or could have is kept under a longer key, which others skip.
    spare = spare_leaves(graph) if executable is None and state is None else None
    if spare is not None:
        references, spare = _references(graph.pending), frozenset() if has_guests else spare
        key = (key, references, spare)
        executable, unfolding = _by_references.get(key, _UNKNOWN)
    if executable is None or executable.is_outgrown:
        if outline := unfold(graph):
            del graph
            graph, references = _counted_walk(roots, state)
        request = request_of(graph, len(roots), references, state is not None, device)
        if spare and not outline:
            request = dataclasses.replace(request, spare=spare)
        executable = _executable_for(graph, request, device)
        learnt = outline.unfolding_to(graph, executable.plan.results) if outline else None
        has_moved = request.layouts != [leaf.buffer.layout for leaf in graph.leaves]
        if not has_moved and (learnt or not outline):
            _remember(_by_references, key, (executable, learnt))
        unfolding = None
    pending, leaves = unfolding.nodes_of(graph) if unfolding else (graph.pending, graph.leaves)
    if has_guests:
        leaves = transfers.with_visitors(leaves, device)
    if recorders and (recorder := current_recorder()):
        recorder.device = device
    executable.run(pending, leaves, device.pool, overlap and overlap(executable, pending))
    for leaf in leaves:
        leaf.op = None
    for place in executable.skipped:
        node = pending[place]
        node.hints = (node.hints or Hints())._replace(was_skipped=True)
    if is_verbose():
        listed = "".join(f"{describe_briefly(root)}," for root in roots)
        message = f"All {len(pending)} ops finished, return vars: [{listed}]"
        log("i", message, verbosity=10, channel="executor.cc")
    return True


def _run_waves(waves: list[list[Node]], state: State | None) -> None:
    for wave in waves:
        sources = list(dict.fromkeys(source for node in wave for source in node.inputs))
        with families.parts:
            compute(sources, state and NOTHING_OVERWRITTEN)
        for node in wave:
            if isinstance(node.op, HostCall):
                run_host_call(node, node.op)
            # A host call that reads a Var may have stored it already.
            elif node.buffer is None:
                transfers.run_transfer(node)


def _counted_walk(roots: Sequence[Node], state: State | None) -> tuple[Walk, tuple[int, ...]]:
    """The counts are of the pending nodes, and for a step then of the leaves and their buffers."""
    graph = walk(roots, roots if state is None else [*roots, *state[0], *state[1]])
    liveness.settle([node.tape for node in graph.pending if node.tape])
    if state is not None:
        liveness.count_saved_values(graph.pending, state[0])
    references = _references(graph.pending)
    if state is not None:
        references += _references(graph.leaves)
        of_buffers = _references(list(map(_buffer_of, graph.leaves)))
        if loans.borrowed:
            # Such memory has another user, though nothing here refers to it for that.
            of_buffers = tuple(map(add, of_buffers, map(_exports_of, graph.leaves)))
        references += of_buffers
    return graph, references


def request_for(root: Node) -> Request:
    """What the compiler would be asked, if the pending root were computed by itself."""
    graph = walk([root], [root])
    if waves_of(graph.pending):
        raise DeviceError(
            "this Var takes plans on several devices, or around a call on the host; sync the moved "
            "Vars and those of numpy_code, code and linalg first"
        )
    return request_of(graph, 1, _references(graph.pending), False, device_of_node(root))


def _needs_plan(root: Node) -> bool:
    """A reshape of a stored node needs none: it is given that node's buffer here."""
    owner = root
    while isinstance(owner.op, Reshape):
        owner = owner.inputs[0]
    if owner.buffer is None:
        return True
    if root.buffer is None:
        root.buffer, root.op, root.inputs, owner.op = owner.buffer, None, (), None
        if root.tape:
            liveness.settle([root.tape])
    return False


def _remember(plans: dict[Hashable, T], key: Hashable, plan: T) -> None:
    if len(plans) >= _MOST_PLANS:
        del plans[next(iter(plans))]
    plans[key] = plan


@interruptible
def _executable_for(graph: Walk, request: Request, device: Device) -> Executable:
    """It may move leaves to the layouts that the executable was made for."""
    demanded = (request.roots, request.escaping, request.held, request.state, request.spare)
    asked = (demanded, _planning(flags))
    # The structure does not show two leaves that share a buffer, which cannot take two layouts.
    key = (graph.structure, asked, request.constants, device.gpu)
    executable = _by_request.get(key)
    if executable is None or executable.is_outgrown:
        specialise = partial(_specialised, graph, request, asked, device)
        if executable or device.gpu:
            executable = specialise(Executable)
        else:
            executable = families.executable_for(request, specialise)
        _remember(_by_request, key, executable)
    _move_leaves(graph, executable.layouts)
    return executable


def _specialised(
    graph: Walk, request: Request, asked: Hashable, device: Device, kind: type[Executable]
) -> Executable:
    """A plan for just these sizes."""
    collector.resume()
    plan = make_plan(request)
    layouts = steady_layouts(request, plan)
    _move_leaves(graph, layouts)
    steady = (walk(graph.pending, ()).structure, asked, packable(graph.leaves), device.gpu)
    executable = _by_request.get(steady)
    if executable is None or executable.is_outgrown:
        planned = [spec.layout for spec in plan.buffers[: len(layouts)]]
        request = dataclasses.replace(request, layouts=layouts, constants=frozenset())
        if layouts != planned:
            plan = make_plan(request)
        executable = Executable(plan, request, device.gpu) if device.gpu else kind(plan, request)
        log("i", f"Planned {len(graph.pending)} ops as {len(plan.steps)} kernels", verbosity=10)
        _remember(_by_request, steady, executable)
    return executable


def _move_leaves(graph: Walk, layouts: Sequence[Layout | None]) -> None:
    for leaf, layout in zip(graph.leaves, layouts, strict=True):
        leaf.buffer.rearrange(layout)
