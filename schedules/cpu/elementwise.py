"""The `elementwise` template: tensor expressions over one loop, split into vectors."""

from __future__ import annotations

from jtvm.ir.dtypes import ITEMSIZE
from jtvm.ir.kernel import Kernel
from jtvm.schedules import scalar
from jtvm.schedules.cpu.point import Point
from jtvm.schedules.cpu.program import Frame, Program
from jtvm.schedules.cpu.target import CpuTarget
from jtvm.schedules.estimates import cost_per_vector, exact_volume
from jtvm.schedules.template import Config
from jtvm.schedules.tensor_expressions import Function, Stages
from jtvm.schedules.tir import Integer, int64, lesser, quotient, tirx

# The elements of one iteration of the phase: a whole number of vectors and of cache lines.
_BLOCK = 256


def emit(program: Program, kernel: Kernel, config: Config, target: CpuTarget) -> None:
    size, lanes = exact_volume(kernel, kernel.kept), config["lanes"]
    at_once = min(lanes, 8)
    work = size * cost_per_vector(kernel, at_once) // at_once
    with program.phase(kernel, (size + (_BLOCK - 1)) // _BLOCK, work) as frame:
        builder, point = frame.builder, Point(frame)
        point.hoist(range(len(kernel.values)))
        start = builder.let(program.begin * _BLOCK)
        stop = builder.let(lesser(program.end * _BLOCK, point.index(size)))
        vectors = builder.let(quotient(stop - start, lanes))
        _emit_range(frame, point, start, vectors, lanes)
        if lanes > 1:
            rest = builder.let(start + vectors * lanes)
            with builder.when(tirx.LT(rest, stop)):
                _emit_range(frame, point, rest, builder.let(stop - rest), 1)


def _emit_range(frame: Frame, point: Point, start: Integer, vectors: Integer, lanes: int) -> None:
    """TVM vectorises a loop only if it knows that the lanes divide it: hence `vectors * lanes`."""
    kernel = frame.kernel
    function = Function(kernel, frame.buffers, frame.arguments, point.known)
    first, count = function.variable(int64(start)), function.variable(int64(vectors))
    stages = Stages(function, [count * lanes], lambda at: {0: first + at[0]})
    values = [stages.value(store.value) for store in kernel.stores]
    if len(values) > 1:
        # An output may lie on top of an input, so everything is loaded before anything is stored.
        values = [stages.share(value) for value in values]
    dtypes = [kernel.operands[store.operand].dtype for store in kernel.stores]
    results = stages.compute("result", list(map(scalar.to_memory, values, dtypes)))

    schedule = function.schedule(results)
    blocks = schedule.get_child_blocks(schedule.get_sblock("root"))
    (loop,) = schedule.get_loops(blocks[-1])
    outer, inner = schedule.split(loop, [None, lanes], preserve_unit_iters=False)
    stages.place(schedule, blocks, outer, vectorise=lanes > 1)
    if lanes > 1:
        schedule.vectorize(inner)

    # In a sweep, a store is to one block of its buffer.
    at_start = point.at({0: start})
    outputs = [
        frame.builder.memory(
            frame.addresses[store.operand] + at_start.index(store.offset) * ITEMSIZE[dtype],
            scalar.memory_type(dtype),
        )
        for store, dtype in zip(kernel.stores, dtypes, strict=True)
    ]
    frame.builder.emit(function.statement(schedule, outputs))
