"""`check_nan`: finds the first kernel that stores a NaN, and then the operator that made it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from jtvm.backends.buffer import Buffer
from jtvm.errors import CheckError
from jtvm.graph import elementwise as ew
from jtvm.graph import shapes
from jtvm.graph.node import Node, by_age
from jtvm.interrupts import interruptible
from jtvm.ir.dtypes import FLOATS
from jtvm.reference.functions import Array
from jtvm.runtime.checking.rehearsal import Rehearsal, made_at
from jtvm.runtime.executable import Executable, operator_name
from jtvm.runtime.executor import compute
from jtvm.runtime.observing import Observer
from jtvm.settings import flag_scope

_ELEMENTS_AT_A_TIME = 1 << 18


class NanChecker(Observer):
    follows_forks = True

    def __init__(self) -> None:
        # The plan that looks for a NaN's origin makes that NaN again.
        self._is_searching = False

    @interruptible
    def rehearse(
        self,
        executable: Executable,
        pending: Sequence[Node],
        buffers: Sequence[Buffer],
        scratch: int,
    ) -> None:
        if self._is_searching:
            return
        with Rehearsal(executable, pending, buffers, scratch) as rehearsal:
            steps = _first_to_store_nan(rehearsal)
        if steps is None:
            return
        plan = executable.plan
        fused = {pending[place] for n in steps for place in plan.steps[n].places}
        self._is_searching = True
        try:
            origin = _origin(fused, pending, {pending[place] for place in plan.results})
        finally:
            self._is_searching = False
        raise CheckError(f"check_nan: the first NaN {_story(origin, rehearsal.describe(steps[0]))}")


def _story(origin: Node | None, kernel: str) -> str:
    if origin is None:
        return f"comes from {kernel}"
    tensor = f"{origin.dtype}{list(origin.shape)}"
    if origin.buffer is not None or origin.op is None or not origin.inputs:
        return f"is in the data of a {tensor}, made at {made_at(origin)}"
    return f"comes from `{operator_name(origin.op)}`, of {tensor}, made at {made_at(origin)}"


def _first_to_store_nan(rehearsal: Rehearsal) -> range | None:
    plan = rehearsal.executable.plan
    is_defined = set(plan.in_place)
    for steps in rehearsal.calls():
        written = {
            buffer: bool(store.combine or step.sweep)
            for step in (plan.steps[n] for n in steps)
            for store in step.kernel.stores
            if plan.buffers[buffer := step.buffers[store.operand]].dtype in FLOATS
            if not (step.sweep and buffer in step.sweep.private)
        }
        for buffer, is_partly_written in written.items():
            # What another tensor has left in the rest could look like a NaN.
            if is_partly_written and buffer not in is_defined:
                rehearsal.clear(buffer)
        is_defined.update(written)
        rehearsal.run(steps)
        if any(_has_nan(rehearsal.read(n, rehearsal.address_of(n))) for n in written):
            return steps
    return None


def _has_nan(elements: Array) -> bool:
    starts = range(0, elements.size, _ELEMENTS_AT_A_TIME)
    with np.errstate(invalid="ignore"):
        return any(np.isnan(elements[n : n + _ELEMENTS_AT_A_TIME]).any() for n in starts)


def _origin(fused: set[Node], pending: Sequence[Node], stored: Collection[Node]) -> Node | None:
    """The oldest of the kernel's nodes and inputs with a NaN that no `where` or the like drops."""
    readers = defaultdict(list)
    for node in pending:
        for source in node.inputs:
            readers[source].append(node)

    def is_passage(node: Node) -> bool:
        """A view or a contraction's product, which could be far too large to look through."""
        if node.op is ew.BINARY["multiply"] and node not in stored:
            return all(isinstance(reader.op, shapes.Reduce) for reader in readers[node])
        return bool(node.op and node.op.is_view and node.inputs)

    suspects = set(fused)
    for node in reversed(pending):
        if node in fused or (node in suspects and is_passage(node)):
            suspects.update(node.inputs)
    in_order = sorted((node for node in suspects if node.dtype in FLOATS), key=by_age)
    tested = [node for node in in_order if not is_passage(node)]
    verdicts = _verdicts(tested, pending)
    compute(verdicts)
    has_nan = {node: bool(x.buffer.item()) for node, x in zip(tested, verdicts, strict=True)}
    spreading: set[Node] = set()
    for node in reversed(in_order):
        leaves_kernel = node in fused and (node in stored or not suspects.issuperset(readers[node]))
        if has_nan.get(node, True) and (leaves_kernel or not spreading.isdisjoint(readers[node])):
            spreading.add(node)
    return next((node for node in tested if node in spreading), None)


def _verdicts(nodes: Sequence[Node], pending: Sequence[Node]) -> list[Node]:
    """Whether each has a NaN, in a copy of the graph, so that the user's stays pending."""
    copies: dict[Node, Node] = {}
    for node in pending:
        inputs = tuple(copies.get(source, source) for source in node.inputs)
        copies[node] = Node(node.op, inputs, node.shape, node.dtype, node.args)
        copies[node].device = node.device
    with flag_scope(no_grad=1):
        return [
            shapes.reduce("logical_or", ew.is_nan(x), _axes(x), (1,))
            for x in (copies.get(node, node) for node in nodes)
        ]


def _axes(node: Node) -> tuple[int, ...]:
    return tuple(range(len(node.shape)))
