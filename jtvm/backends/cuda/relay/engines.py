"""Chooses cuDNN's engine for a convolution: the first of its heuristics that the flags allow."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from ctypes import c_void_p
from typing import NamedTuple, TypeVar

from jtvm.backends.cuda.gpu import Gpu
from jtvm.backends.cuda.libraries import result_of
from jtvm.backends.cuda.relay import cudnn_api as api
from jtvm.backends.cuda.relay.descriptors import Descriptor
from jtvm.backends.cuda.relay.operation_graph import operation_graph
from jtvm.errors import DeviceError, DeviceMemoryError
from jtvm.schedules.cuda.relay import Numerics
from jtvm.schedules.cuda.relay.convolution import PackedConvolution

S = TypeVar("S")
T = TypeVar("T")

# The first mode can have no answer, as for float64. The second has one for nearly everything.
_MODES = (api.CUDNN_HEUR_MODE_A, api.CUDNN_HEUR_MODE_FALLBACK)
# An engine that transforms whole tensors can ask for more memory than the model takes.
_WORKSPACES_PER_GPU = 16


class ExecutionPlan(NamedTuple):
    descriptor: Descriptor
    workspace_bytes: int


@functools.cache
def handle_of(gpu: Gpu) -> int:
    with gpu:
        handle = result_of(api.cudnn().cudnnCreate, c_void_p)
        api.cudnn().cudnnSetStream(handle, gpu.stream)
    return handle


@functools.cache
def _properties_of(gpu: Gpu) -> Descriptor:
    attributes = {api.CUDNN_ATTR_DEVICEPROP_HANDLE: (api.CUDNN_TYPE_HANDLE, [handle_of(gpu)])}
    return Descriptor(api.CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, attributes)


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


def _notes_of(config: Descriptor) -> set[int]:
    kind = api.CUDNN_BACKEND_ENGINE_DESCRIPTOR
    (engine,) = config.descriptors(api.CUDNN_ATTR_ENGINECFG_ENGINE, kind, 1)
    return engine.notes(api.CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, api.CUDNN_TYPE_NUMERICAL_NOTE)


class Search:
    """`refusals` has what cuDNN said against each engine that could not be built."""

    def __init__(self, gpu: Gpu, convolution: PackedConvolution, numerics: Numerics) -> None:
        self._gpu, self._convolution = gpu, convolution
        self._forbidden = _forbidden_notes(convolution.dtype, numerics)
        self._handle = (api.CUDNN_TYPE_HANDLE, [handle_of(gpu)])
        self._properties = _properties_of(gpu)
        self.refusals: list[str] = []

    def _configs(self, mode: int) -> list[Descriptor]:
        graph = operation_graph(self._convolution, self._handle)
        heuristics = Descriptor(
            api.CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
            {
                api.CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH: graph,
                api.CUDNN_ATTR_ENGINEHEUR_MODE: (api.CUDNN_TYPE_HEUR_MODE, [mode]),
                api.CUDNN_ATTR_ENGINEHEUR_DEVICEPROP: self._properties,
            },
        )
        kind = api.CUDNN_BACKEND_ENGINECFG_DESCRIPTOR
        return heuristics.descriptors(api.CUDNN_ATTR_ENGINEHEUR_RESULTS, kind)

    def _plan(self, config: Descriptor) -> list[ExecutionPlan]:
        if not self._forbidden.isdisjoint(_notes_of(config)):
            return []
        plan = Descriptor(
            api.CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
            {
                api.CUDNN_ATTR_EXECUTION_PLAN_HANDLE: self._handle,
                api.CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG: config,
                api.CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP: self._properties,
            },
        )
        return [ExecutionPlan(plan, plan.number(api.CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE))]

    def _attempt(self, step: Callable[[S], list[T]], subject: S) -> list[T]:
        try:
            return step(subject)
        except DeviceMemoryError:
            raise
        except DeviceError as error:
            self.refusals.append(str(error))
            return []

    def plans(self, most_bytes: int) -> Iterator[ExecutionPlan]:
        """The best first. Each is built when it is asked for, which can mean compiling it."""
        for mode in _MODES:
            for config in self._attempt(self._configs, mode):
                built = self._attempt(self._plan, config)
                yield from (plan for plan in built if plan.workspace_bytes <= most_bytes)


@functools.cache
def best_plan(gpu: Gpu, convolution: PackedConvolution, numerics: Numerics) -> ExecutionPlan | str:
    """Or why there is none. It lives as long as the process, as a CUDA graph may need it."""
    with gpu:
        search = Search(gpu, convolution, numerics)
        plan = next(search.plans(gpu.total_bytes // _WORKSPACES_PER_GPU), None)
    why = f": {search.refusals[0]}" if search.refusals else " within the flags and the memory"
    return plan or f"cuDNN has no engine for this convolution{why}"
