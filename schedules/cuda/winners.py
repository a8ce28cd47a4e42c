"""An assignment in which the last of the values that meet wins, with a thread for each value."""

from __future__ import annotations

import dataclasses

from jtvm.ir import expr
from jtvm.ir.integers import ceil_div, power_of_two_from
from jtvm.ir.kernel import Kernel, Literal, Load, Position, Store
from jtvm.schedules.cuda.builder import address_of, index_type
from jtvm.schedules.cuda.collisions import appended, column_loops, key_of, on_loops
from jtvm.schedules.cuda.point import Point
from jtvm.schedules.cuda.program import Program
from jtvm.schedules.cuda.spreading import spread
from jtvm.schedules.cuda.target import CudaTarget
from jtvm.schedules.cuda.templates import emit_generated
from jtvm.schedules.tir import cast, tirx

_POINT = 1
# A target with more elements than this for each value has only the written ones in its table.
_MOST_SLOTS_PER_POINT = 8


def emit_assignment(program: Program, kernel: Kernel, threads: int, target: CudaTarget) -> None:
    """A table gets the last point that writes to each element, and then only that one stores."""
    (store,), extents, columns = kernel.stores, kernel.lengths, column_loops(kernel)
    loops = [n for n in range(len(extents)) if n not in columns]
    points, place, key = kernel.volume(loops), expr.position_among(loops, extents), key_of(kernel)
    size, values = kernel.operands[store.operand].size, list(kernel.values)
    is_hashed = size is None or size > _MOST_SLOTS_PER_POINT * points
    count = power_of_two_from(2 * points) if is_hashed or size is None else size
    dtype = index_type(max(count, points))
    winners = program.temporary(dtype, count)
    tables = [winners, program.temporary("uint64", count)] if is_hashed else [winners]
    slots = program.temporary(dtype, points) if is_hashed else None
    _emit_zeros(program, kernel, tables, count, target)

    noted = Store(winners, appended(values, Position(dtype, place)), key, store.guard)
    claims = on_loops(kernel, loops, values, [noted])
    claims = spread(claims, {claims.kept: expr.axis(_POINT, points)}, [1, points])
    with program.phase(claims, ceil_div(points, threads), threads) as frame:
        builder, position, (claim,) = frame.builder, frame.position(), frame.kernel.stores
        point = Point(frame, {_POINT: position}, {})
        with builder.when(position < points), builder.when(point.condition(claim.guard)):
            slot = point.index(claim.offset)
            if slots is not None:
                table, bits = address_of(frame.buffers[tables[1]], 0), count.bit_length() - 1
                function = f"jt_claim<{dtype}_t>"
                slot = builder.let(tirx.call_extern(dtype, function, table, bits, slot))
                builder.store(frame.buffers[slots], position, slot)
            own = builder.let(cast(position, dtype))
            builder.call("atomicMax", address_of(frame.buffers[winners], slot), own)

    if slots is not None:
        key = expr.value_of(appended(values, Load(dtype, slots, place, store.guard)))
    winner = expr.value_of(appended(values, Load(dtype, winners, key, store.guard)))
    wins = dataclasses.replace(store, guard=expr.all_of([store.guard, expr.equal(winner, place)]))
    emit_generated(program, on_loops(kernel, range(len(extents)), values, [wins]), target)


def _emit_zeros(
    program: Program, kernel: Kernel, tables: list[int], count: int, target: CudaTarget
) -> None:
    zeros = tuple(Literal(program.operands[table].dtype, 0) for table in tables)
    stores = tuple(Store(table, n, expr.axis(0, count)) for n, table in enumerate(tables))
    filling = Kernel((expr.const(count),), (), kernel.operands, zeros, stores, kernel.arguments)
    emit_generated(program, filling, target)
