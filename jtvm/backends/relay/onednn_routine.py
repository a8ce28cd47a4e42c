"""Puts oneDNN's primitives together into a routine, with reorders to and from their formats."""

from __future__ import annotations

import ctypes
import math
import weakref
from collections.abc import Sequence
from ctypes import c_char_p, c_int, c_int64, c_void_p
from typing import Any, NamedTuple

from jtvm.backends.relay.library import Order, Routine
from jtvm.backends.relay.onednn_api import Api
from jtvm.ir.dtypes import Shape
from jtvm.ir.layout import aligned_bytes
from jtvm.schedules.cpu.script import At, CCall, Outcome, Slot

# The values of oneDNN's own constants.
SRC, DST, WEIGHTS, DIFF_SRC, DIFF_DST, DIFF_WEIGHTS = 1, 17, 33, 129, 145, 161
_SCRATCHPAD = 80
_FLOAT32 = 3
_ANY_FORMAT = 1
_QUERY_IMPLEMENTATION = 8
_QUERY_ARGUMENT = 255
_MOST_DIMENSIONS = 12


class _ExecutionArgument(ctypes.Structure):
    _fields_ = (("role", c_int), ("memory", c_void_p))


class Tensor(NamedTuple):
    """A memory descriptor, and where the memory is."""

    descriptor: c_void_p
    address: At


def dims(numbers: Sequence[int]) -> Any:
    return (c_int64 * _MOST_DIMENSIONS)(*numbers)


def _destroy(api: Api, handles: list[tuple[str, c_void_p]]) -> None:
    for kind, handle in reversed(handles):
        getattr(api.c, f"dnnl_{kind}_destroy")(handle)


class RoutineBuilder:
    """Owns every handle that it makes."""

    def __init__(self, api: Api) -> None:
        self.api = api
        self._handles: list[tuple[str, c_void_p]] = []
        self._argument_lists: list[Any] = []
        self._calls: list[CCall] = []
        self._workspace_bytes = 0
        weakref.finalize(self, _destroy, api, self._handles).atexit = False

    def _create(self, kind: str, name: str, *arguments: Any) -> c_void_p:
        handle = self.api.create(name, *arguments)
        self._handles.append((kind, handle))
        return handle

    def dense(self, shape: Shape, order: Order) -> c_void_p:
        strides = [
            math.prod(shape[inner] for inner in order[order.index(n) + 1 :])
            for n in range(len(shape))
        ]
        name = "dnnl_memory_desc_create_with_strides"
        return self._create("memory_desc", name, len(shape), dims(shape), _FLOAT32, dims(strides))

    def any_format(self, shape: Shape) -> c_void_p:
        name = "dnnl_memory_desc_create_with_tag"
        return self._create("memory_desc", name, len(shape), dims(shape), _FLOAT32, _ANY_FORMAT)

    def describe(self, primitive: str, *arguments: Any) -> c_void_p:
        name = f"dnnl_{primitive}_primitive_desc_create"
        return self._create("primitive_desc", name, *arguments, self.api.attributes)

    def implementation(self, description: c_void_p) -> str:
        text = c_char_p()
        query = (description, _QUERY_IMPLEMENTATION, 0, ctypes.byref(text))
        self.api.call("dnnl_primitive_desc_query", *query)
        return (text.value or b"").decode()

    def run(self, description: c_void_p, tensors: dict[int, Tensor]) -> None:
        """Add a primitive on tensors by their roles, the last of which is its result."""
        *inputs, result = tensors
        used = {}
        for role, tensor in tensors.items():
            wanted = self._wanted(description, role)
            is_same = self.api.c.dnnl_memory_desc_equal(wanted, tensor.descriptor)
            used[role] = tensor if is_same else self._temporary(wanted)
        for role in inputs:
            self._reorder(tensors[role], used[role])
        self._execute(description, used)
        self._reorder(used[result], tensors[result])

    def _wanted(self, description: c_void_p, role: int) -> c_void_p:
        return c_void_p(self.api.c.dnnl_primitive_desc_query_md(description, _QUERY_ARGUMENT, role))

    def _temporary(self, descriptor: c_void_p) -> Tensor:
        address = At(Slot.WORKSPACE, self._workspace_bytes)
        size = self.api.c.dnnl_memory_desc_get_size(descriptor)
        self._workspace_bytes += aligned_bytes(size, "int8")
        return Tensor(descriptor, address)

    def _reorder(self, source: Tensor, target: Tensor) -> None:
        if source is not target:
            engine = self.api.engine
            reorder = self.describe("reorder", source.descriptor, engine, target.descriptor, engine)
            self._execute(reorder, {SRC: source, DST: target})

    def _execute(self, description: c_void_p, tensors: dict[int, Tensor]) -> None:
        scratchpad = self._wanted(description, _SCRATCHPAD)
        if self.api.c.dnnl_memory_desc_get_size(scratchpad):
            tensors = {**tensors, _SCRATCHPAD: self._temporary(scratchpad)}
        arguments = (_ExecutionArgument * len(tensors))()
        self._argument_lists.append(arguments)
        for n, (role, (descriptor, address)) in enumerate(tensors.items()):
            memory = self._create("memory", "dnnl_memory_create", descriptor, self.api.engine, None)
            arguments[n] = _ExecutionArgument(role, memory)
            self._calls.append(self._call("dnnl_memory_set_data_handle", memory, address))
        primitive = self._create("primitive", "dnnl_primitive_create", description)
        execution = (primitive, self.api.stream, len(tensors), ctypes.addressof(arguments))
        self._calls.append(self._call("dnnl_primitive_execute", *execution))

    def _call(
        self, name: str, *arguments: c_void_p | int | At, outcome: Outcome = Outcome.STATUS
    ) -> CCall:
        words = [a.value or 0 if isinstance(a, c_void_p) else a for a in arguments]
        return CCall(self.api.address_of(name), words, outcome)

    def finish(self, threads: int) -> Routine:
        """On a CPU each call returns when its work is done, so the stream needs no waiting for."""
        calls = self._calls
        if self.api.has_threads:
            calls = [
                self._call("omp_get_max_threads", outcome=Outcome.SAVED),
                self._call("omp_set_num_threads", threads, outcome=Outcome.IGNORED),
                *calls,
                self._call("omp_set_num_threads", At(Slot.SAVED), outcome=Outcome.IGNORED),
            ]
        return Routine(calls, self._workspace_bytes, self)
