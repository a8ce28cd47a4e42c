"""The TIR of the `cuda_map` template."""

from __future__ import annotations

import dataclasses

from jtvm.ir import expr
from jtvm.ir.expr import Expr
from jtvm.ir.kernel import Kernel
from jtvm.schedules.cuda.point import Lanes, Point
from jtvm.schedules.cuda.program import Program
from jtvm.schedules.cuda.spreading import in_lanes, spread
from jtvm.schedules.cuda.target import CudaTarget
from jtvm.schedules.estimates import exact_volume
from jtvm.schedules.template import Config
from jtvm.schedules.tir import tirx

_VECTOR = 1


def _in_vectors(kernel: Kernel, count: Expr, lanes: int) -> Kernel:
    """Its loops are the lanes and the vectors."""
    if count.is_const:
        position = in_lanes(_VECTOR, count.const // lanes, lanes)
        return spread(kernel, {kernel.kept: position}, [lanes, count.const // lanes])
    position = in_lanes(_VECTOR, None, lanes)
    moved = kernel.with_indices(lambda x: x.substitute([position]))
    return dataclasses.replace(moved, extents=(expr.const(lanes), count // lanes))


def emit(program: Program, kernel: Kernel, config: Config, target: CudaTarget) -> None:
    """The few elements behind the last whole vector get a thread each."""
    lanes, threads = config["lanes"], config["threads"]
    count = exact_volume(kernel, kernel.kept)
    vectors, rest = count // lanes, count % lanes
    blocks = (vectors + rest + (threads - 1)) // threads
    with program.phase(_in_vectors(kernel, count, lanes), blocks, threads) as frame:
        builder, position, sizes = frame.builder, frame.position(), Point(frame, {}, {})
        whole = sizes.index(vectors)
        if vectors != expr.ZERO:
            with builder.when(position < whole):
                Lanes(frame, {_VECTOR: position}, lanes).run(frame.kernel.stores)
        if rest != expr.ZERO:
            element = builder.let(position + whole * tirx.IntImm("int64", lanes - 1))
            is_left_over = tirx.And(position >= whole, element < sizes.index(count))
            frame.kernel = program.widened(_in_vectors(kernel, count, 1))
            with builder.when(is_left_over):
                Lanes(frame, {_VECTOR: element}, 1).run(frame.kernel.stores)
