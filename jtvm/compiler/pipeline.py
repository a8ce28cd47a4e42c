"""The passes, in order."""

from __future__ import annotations

from collections.abc import Collection

from jtvm.compiler import memory
from jtvm.compiler.fusion import Fusion, Group
from jtvm.compiler.kernels import step_for
from jtvm.compiler.materialise import choose_stages, count_readers
from jtvm.compiler.nest import Nest
from jtvm.compiler.passes import Passes
from jtvm.compiler.plan import Argument, Options, Plan, PlannedCheck, Request, Step
from jtvm.compiler.stages import Stages
from jtvm.compiler.sweeps.planning import Sweeper
from jtvm.compiler.translate import Demand, Translation, demand_of, owner_of
from jtvm.graph.node import Node
from jtvm.graph.walk import in_order
from jtvm.ir.layout import Layout
from jtvm.schedules.cpu.loop_nest_template import wants_loop_nest
from jtvm.settings import flag_scope


def make_plan(request: Request) -> Plan:
    demand = demand_of(request)
    with flag_scope(no_grad=1):
        translation = Translation(request, demand)
    extremes = [node for _, _, *pair in translation.checks for node in pair]
    nodes = in_order([*translation.outputs.values(), *extremes])
    stages = Stages(request, translation, count_readers(nodes))
    fusion = _fuse(nodes, translation, stages, request.passes)

    buffer_of = stages.buffer_of
    checked = {buffer_of[node] for node in extremes}
    checking = [fusion.writer[buffer] for buffer in checked]
    owners = {node: buffer_of[new] for node, new in translation.outputs.items()}
    owners |= {leaf: n for n, leaf in enumerate(request.leaves)}
    state = [(~old, owners[owner_of(request.pending[new])]) for old, new in request.state or ()]
    in_place = _overwrite_state(request, demand, stages, fusion, state, checking)
    in_place |= _scatter_into_spares(request, demand, stages, fusion, owners.values(), checking)

    groups, leading = fusion.in_order(checking, _last_touches(request, fusion, owners))
    steps, written = _steps(groups, stages, {*owners.values(), *checked})
    _keep_what_is_stored_anyway(request, demand, translation, stages, written, owners)
    checked_steps = sum(group in steps for group in groups[:leading])
    ordered, lasting = list(steps.values()), set(owners.values())
    arguments: list[Argument] = [*translation.arguments]
    if request.passes.sweeps and not request.plain and not request.gpu:
        sweeper = Sweeper(stages.specs, arguments, lasting, in_place, request.threads)
        ordered[checked_steps:] = sweeper.swept(ordered[checked_steps:])
    private = {buffer for step in ordered if step.sweep for buffer in step.sweep.private}
    unshared = checked if request.passes.memory else range(len(stages.specs))
    temporaries, arena_bytes = memory.place_temporaries(
        ordered, stages.specs, lasting | private, unshared
    )
    return Plan(
        steps=ordered,
        buffers=stages.specs,
        arguments=arguments,
        results={
            place: owners[owner_of(node)]
            for place, node in enumerate(request.pending)
            if owner_of(node) in owners and (node in demand.surviving or node in demand.stored)
        },
        in_place=in_place,
        temporaries=temporaries,
        arena_bytes=arena_bytes,
        checks=[
            PlannedCheck(op, place, buffer_of[lowest], buffer_of[highest])
            for op, place, lowest, highest in translation.checks
        ],
        checked_steps=checked_steps,
        state=state,
    )


def steady_layouts(request: Request, plan: Plan) -> list[Layout | None]:
    """A parameter takes its gradient's layout. Moving it now saves compiling the step twice."""
    layouts = [spec.layout for spec in plan.buffers[: len(request.leaves)]]
    for old, new in plan.state:
        # One that escapes may be exported, or share its buffer with another leaf.
        if ~old not in request.escaping and plan.buffers[new].size == plan.buffers[old].size:
            layouts[old] = plan.buffers[new].layout
    return layouts


def _fuse(nodes: list[Node], translation: Translation, stages: Stages, passes: Passes) -> Fusion:
    staged = set(choose_stages(nodes, translation.graph, passes.materialise))
    fusion = Fusion(passes.fusion, translation.graph.policy)
    options: dict[Node, Options] = {}
    places: dict[Node, set[int]] = {}
    for node in nodes:
        inlined = [source for source in node.inputs if source not in staged]
        own = translation.options_of(node, is_stage=node in staged)
        options[node] = tuple(dict([*(o for x in inlined for o in options[x]), *own]).items())
        places[node] = set().union(*(places[source] for source in inlined))
        if node.inputs or node in staged:
            places[node].add(translation.place_of(node))
        if node in staged:
            for nest in stages.lower(node):
                group = fusion.add(nest, options[node])
                _credit(group, places[node], translation.place_of(node), nest)
            if node in translation.barriers:
                fusion.barriers.add(stages.buffer_of[node])
    return fusion


def _last_touches(request: Request, fusion: Fusion, owners: dict[Node, int]) -> set[Group]:
    """The maps that end the roots of a step's first plan, such as the cast of a gradient.

    Their nodes are the newest, but the ranks cannot begin to sum a gradient until they have run.
    """
    if request.state != ():
        return set()
    buffers = (owners[owner_of(request.pending[place])] for place in request.roots)
    groups = (fusion.writer[buffer] for buffer in buffers if buffer in fusion.writer)
    return {group for group in groups if not group.nest.reduced}


def _credit(group: Group, places: set[int], main: int, nest: Nest) -> None:
    """A contraction outranks a reduction, that any other stage, and that what is inlined."""
    rank = 3 if nest.contraction else 2 if nest.reduced else 1
    for place in places:
        group.places[place] = max(group.places.get(place, 0), rank * (place == main))


def _overwrite_state(
    request: Request,
    demand: Demand,
    stages: Stages,
    fusion: Fusion,
    state: list[tuple[int, int]],
    checking: list[Group],
) -> dict[int, int]:
    """Nothing is overwritten before every check has passed, so an error leaves the state whole."""
    in_place: dict[int, int] = {}
    for old, new in state if request.passes.memory else ():
        group = fusion.writer.get(new)
        if group is None or new in in_place or old in in_place.values():
            continue
        if request.leaves[old] in demand.surviving or stages.specs[old] != stages.specs[new]:
            continue
        # The plain loop nest writes its outputs one after another.
        if request.plain or wants_loop_nest(group.options):
            continue
        if any(check is group or check.descends_from(group) for check in checking):
            continue
        if memory.overwrite(fusion, old, new):
            in_place[new] = old
    return in_place


def _scatter_into_spares(
    request: Request,
    demand: Demand,
    stages: Stages,
    fusion: Fusion,
    results: Collection[int],
    checking: list[Group],
) -> dict[int, int]:
    """`x[i] = v` then takes the time of `v`, and not that of `x`."""
    in_place: dict[int, int] = {}
    for new, old in stages.copied_leaves.items() if request.passes.memory else ():
        if old not in request.spare or request.leaves[old] in demand.surviving:
            continue
        if new not in results or old in in_place.values() or stages.specs[old] != stages.specs[new]:
            continue
        if memory.scatter_in_place(fusion, old, new, checking):
            in_place[new] = old
    return in_place


def _steps(
    groups: list[Group], stages: Stages, outputs: set[int]
) -> tuple[dict[Group, Step], set[int]]:
    """The kernels, which store only what a later one or the user reads, and those buffers."""
    wanted = set(outputs)
    steps = {}
    for group in reversed(groups):
        if step := step_for(group, stages.specs, wanted):
            steps[group] = step
            wanted.update(step.buffers)
    return dict(reversed(steps.items())), wanted


def _keep_what_is_stored_anyway(
    request: Request,
    demand: Demand,
    translation: Translation,
    stages: Stages,
    written: set[int],
    owners: dict[Node, int],
) -> None:
    """A surviving node that some kernel writes keeps that buffer, and need not be recomputed."""
    spare = written - set(owners.values())
    for node in request.pending:
        if node in demand.surviving and node not in owners and owner_of(node) is node:
            new = owner_of(translation.nodes[node])
            if stages.buffer_of.get(new) in spare and new not in stages.overwritten:
                owners[node] = stages.buffer_of[new]
                spare.remove(owners[node])
