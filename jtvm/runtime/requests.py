"""What the compiler is asked for a walk, worked out from its reference counts and the flags."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Sequence
from itertools import chain

from jtvm.backends.cpu.host import host_target
from jtvm.compiler.passes import Passes, passes_without
from jtvm.compiler.plan import Request
from jtvm.graph import liveness
from jtvm.graph.liveness import ALONE
from jtvm.graph.node import Node
from jtvm.graph.walk import Walk
from jtvm.interrupts import interruptible
from jtvm.runtime.devices import Device
from jtvm.schedules.cuda.target import CudaTarget
from jtvm.settings import flags


@interruptible
def request_of(
    graph: Walk, root_count: int, references: Sequence[int], is_step: bool, device: Device
) -> Request:
    pending, leaves = graph.pending, graph.leaves
    edges = Counter(chain.from_iterable([node.inputs for node in pending]))
    escaping = {n for n, node in enumerate(pending) if references[n] > ALONE + edges.get(node, 0)}
    state = None
    if is_step:
        marked = graph.marked[root_count:]
        pairs = zip(marked[: len(marked) // 2], marked[len(marked) // 2 :], strict=True)
        state = tuple((a, b) for a, b in pairs if a is not None and b is not None and a < 0 <= b)
        for n, leaf in enumerate(leaves):
            # The caller's list refers to an old node, and the node to its buffer.
            of_node, of_buffer = references[len(pending) + n :: len(leaves)]
            if of_node > ALONE + edges[leaf] + 1 or of_buffer > ALONE + 1:
                escaping.add(~n)
    passes = passes_without(_excluded_passes())
    return Request(
        pending=pending,
        leaves=leaves,
        layouts=[leaf.buffer.layout for leaf in leaves],
        roots=frozenset(place for place in graph.marked[:root_count] if place is not None),
        escaping=frozenset(escaping),
        held=frozenset(n for n in escaping if n >= 0 and pending[n].id in liveness.held),
        state=state,
        vector_bytes=host_target().vector_bytes,
        plain=not flags.enable_tuner,
        passes=passes,
        constants=packable(leaves),
        threads=host_target().threads,
        gpu=_gpu_target(device, passes),
    )


def _excluded_passes() -> str:
    rewrites = "simplify,products" if flags.gopt_disable else ""
    fusing = "materialise,fusion,sweeps" if flags.no_fuse or not flags.lazy_execution else ""
    return f"{flags.exclude_pass},{rewrites},{fusing}"


def _gpu_target(device: Device, passes: Passes) -> CudaTarget | None:
    if device.gpu is None:
        return None
    return dataclasses.replace(
        device.gpu.target,
        allows_tf32=bool(flags.cuda_allow_tf32),
        is_deterministic=bool(flags.deterministic),
        hoists_atomics=passes.atomic_tuner,
    )


def packable(leaves: Sequence[Node]) -> frozenset[int]:
    buffers = [leaf.buffer for leaf in leaves]
    uses = Counter(buffers)
    return frozenset(
        n
        for n, each in enumerate(buffers)
        if each.is_constant and not each.layout and uses[each] == 1
    )
