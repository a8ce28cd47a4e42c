"""Times the likeliest engines for a large convolution.

The heuristics rank for tensor cores. Without those, what is left of their answer is often nothing,
and the first engine of the fallback is among the slowest.
"""

from __future__ import annotations

import functools
import math
from collections import Counter

from jtvm.backends.cuda.gpu import Gpu
from jtvm.backends.cuda.relay import cudnn_api as api
from jtvm.backends.cuda.relay.engines import MODES, ExecutionPlan, Search, first_plan, handle_of
from jtvm.backends.cuda.relay.operation_graph import WORKSPACE_ALIGNMENT, variant_pack
from jtvm.errors import DeviceError
from jtvm.ir.dtypes import ITEMSIZE
from jtvm.log import log
from jtvm.schedules.cuda.relay import Numerics
from jtvm.schedules.cuda.relay.convolution import PackedConvolution

# A convolution with fewer products takes little longer than its launch.
_FEWEST_PRODUCTS = 1 << 28
_MOST_RUNNERS = 10
_MOST_OF_ONE_ENGINE = 4
# With so many runners, a further mode is not asked.
_ENOUGH_RUNNERS = 6
_TIMED_RUNS = 2


def _runners(search: Search) -> list[ExecutionPlan]:
    runners: list[ExecutionPlan] = []
    counts: Counter[int] = Counter()
    # The modes agree on most, so a later one adds only other engines.
    known: set[int] = set()

    def is_wanted(engine: int) -> bool:
        has_room = len(runners) < _MOST_RUNNERS and counts[engine] < _MOST_OF_ONE_ENGINE
        return has_room and engine not in known

    for mode in MODES:
        known.update(counts)
        if len(runners) < _ENOUGH_RUNNERS:
            for plan in search.plans_of(mode, is_wanted):
                runners.append(plan)
                counts[plan.engine] += 1
    return runners


def _seconds(gpu: Gpu, plan: ExecutionPlan, pack: int | None) -> float:
    """The first run loads the code, and keeps the GPU busy while the others are queued."""
    execute = functools.partial(api.cudnn().cudnnBackendExecute, handle_of(gpu))
    try:
        execute(plan.descriptor.handle, pack)
    except DeviceError:
        return math.inf
    start = gpu.mark(is_timed=True)
    for _ in range(_TIMED_RUNS):
        execute(plan.descriptor.handle, pack)
    return gpu.mark(is_timed=True).seconds_since(start)


def _race(gpu: Gpu, convolution: PackedConvolution, plans: list[ExecutionPlan]) -> ExecutionPlan:
    """On memory that holds anything. Where there is none to spare, the first plan wins."""
    operation = convolution.operation
    sizes = [math.prod(shape) * ITEMSIZE[operation.dtype] for shape in operation.shapes]
    sizes.append(max(plan.workspace_bytes for plan in plans))
    sizes = [size + -size % WORKSPACE_ALIGNMENT for size in sizes]
    block = gpu.memory.try_to_allocate(sum(sizes))
    if block is None:
        return plans[0]
    pack = variant_pack(operation.direction, *(block.address + sum(sizes[:n]) for n in range(4)))
    seconds = [_seconds(gpu, plan, pack.handle) for plan in plans]
    winner = plans[seconds.index(min(seconds))]
    message = f"Timed {len(plans)} of cuDNN's plans, and chose engine {winner.engine}"
    log("i", f"{message} for {operation}", verbosity=10)
    return winner


@functools.cache
def chosen_plan(gpu: Gpu, convolution: PackedConvolution, numerics: Numerics) -> ExecutionPlan:
    """A time is not repeatable, so under `deterministic` the heuristics alone choose."""
    first, operation = first_plan(gpu, convolution, numerics), convolution.operation
    if isinstance(first, str):
        raise DeviceError(f"cannot relay a kernel: {first}")
    products = math.prod((*operation.shape_of("y"), *operation.shape_of("w")[2:]))
    if numerics.deterministic or products < _FEWEST_PRODUCTS:
        return first
    with gpu:
        runners = _runners(Search(gpu, convolution, numerics))
        winner = _race(gpu, convolution, runners) if len(runners) > 1 else first
        gpu.destroy_discarded()
    return winner
