"""cuDNN's engines for a convolution that the flags allow, in the order of its heuristics."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from ctypes import c_void_p
from typing import NamedTuple

from jtvm.backends.cuda.gpu import Gpu
from jtvm.backends.cuda.libraries import result_of
from jtvm.backends.cuda.relay import cudnn_api as api
from jtvm.backends.cuda.relay.descriptors import Descriptor
from jtvm.backends.cuda.relay.operation_graph import operation_graph
from jtvm.errors import DeviceError, DeviceMemoryError
from jtvm.schedules.cuda.relay import Numerics
from jtvm.schedules.cuda.relay.convolution import PackedConvolution

# The first two can have no answer that the flags allow. The last has one for nearly everything.
MODES = (api.CUDNN_HEUR_MODE_A, api.CUDNN_HEUR_MODE_B, api.CUDNN_HEUR_MODE_FALLBACK)
# An engine that transforms whole tensors can ask for more memory than the model takes.
_WORKSPACES_PER_GPU = 16


class ExecutionPlan(NamedTuple):
    descriptor: Descriptor
    engine: int
    workspace_bytes: int


@functools.cache
def handle_of(gpu: Gpu) -> int:
    with gpu:
        handle = result_of(api.cudnn().cudnnCreate, c_void_p)
        api.cudnn().cudnnSetStream(handle, gpu.stream)
    return handle


def _forbidden_notes(dtype: str, numerics: Numerics) -> set[int]:
    notes = {
        api.CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
        api.CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION,
    }
    # Tensor cores take float32 as TF32, and no other note says so.
    if dtype == "float32" and not numerics.tf32:
        notes.add(api.CUDNN_NUMERICAL_NOTE_TENSOR_CORE)
    if numerics.deterministic:
        notes.add(api.CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC)
    return notes


class Search:
    """`refusals` has what cuDNN said against each engine that could not be built."""

    def __init__(self, gpu: Gpu, convolution: PackedConvolution, numerics: Numerics) -> None:
        self._convolution = convolution
        self._forbidden = _forbidden_notes(convolution.dtype, numerics)
        self._handle = (api.CUDNN_TYPE_HANDLE, [handle_of(gpu)])
        self._most_bytes = gpu.total_bytes // _WORKSPACES_PER_GPU
        self.refusals: list[str] = []

    @contextlib.contextmanager
    def _attempt(self) -> Iterator[None]:
        try:
            yield
        except DeviceMemoryError:
            raise
        except DeviceError as error:
            self.refusals.append(str(error))

    def _configs(self, mode: int) -> list[Descriptor]:
        with self._attempt():
            graph = operation_graph(self._convolution, self._handle)
            heuristics = Descriptor(
                api.CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
                {
                    api.CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH: graph,
                    api.CUDNN_ATTR_ENGINEHEUR_MODE: (api.CUDNN_TYPE_HEUR_MODE, [mode]),
                },
            )
            kind = api.CUDNN_BACKEND_ENGINECFG_DESCRIPTOR
            return heuristics.descriptors(api.CUDNN_ATTR_ENGINEHEUR_RESULTS, kind)
        return []

    def _plan(self, config: Descriptor, is_wanted: Callable[[int], bool]) -> ExecutionPlan | None:
        with self._attempt():
            kind = api.CUDNN_BACKEND_ENGINE_DESCRIPTOR
            (engine,) = config.descriptors(api.CUDNN_ATTR_ENGINECFG_ENGINE, kind, 1)
            index = engine.number(api.CUDNN_ATTR_ENGINE_GLOBAL_INDEX)
            if not (is_wanted(index) and self._forbidden.isdisjoint(engine.numerical_notes())):
                return None
            plan = Descriptor(
                api.CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
                {
                    api.CUDNN_ATTR_EXECUTION_PLAN_HANDLE: self._handle,
                    api.CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG: config,
                },
            )
            nbytes = plan.number(api.CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)
            return ExecutionPlan(plan, index, nbytes) if nbytes <= self._most_bytes else None
        return None

    def plans_of(
        self, mode: int, is_wanted: Callable[[int], bool] = lambda engine: True
    ) -> Iterator[ExecutionPlan]:
        """The best first. Each is built when it is asked for, which can mean compiling it."""
        return filter(None, (self._plan(config, is_wanted) for config in self._configs(mode)))

    def plans(self) -> Iterator[ExecutionPlan]:
        for mode in MODES:
            yield from self.plans_of(mode)


@functools.cache
def first_plan(gpu: Gpu, convolution: PackedConvolution, numerics: Numerics) -> ExecutionPlan | str:
    """Or why there is none. It lives as long as the process, as a CUDA graph may need it."""
    with gpu:
        search = Search(gpu, convolution, numerics)
        plan = next(search.plans(), None)
    why = f": {search.refusals[0]}" if search.refusals else " within the flags and the memory"
    return plan or f"cuDNN has no engine for this convolution{why}"
