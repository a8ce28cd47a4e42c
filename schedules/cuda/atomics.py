"""Combines a value into an element that other threads combine into as well."""

from __future__ import annotations

from jtvm.schedules import scalar
from jtvm.schedules.cuda.builder import address_of
from jtvm.schedules.cuda.collisions import COMPARE_AND_SWAP, atomic_for
from jtvm.schedules.cuda.program import Frame
from jtvm.schedules.tir import PrimExpr, cast, load, tirx


def combine_atomically(
    frame: Frame, operand: int, offset: PrimExpr, combine: str, value: PrimExpr
) -> None:
    builder, memory = frame.builder, frame.buffers[operand]
    dtype = frame.kernel.operands[operand].dtype
    atomic = atomic_for(combine, dtype)
    if (combine, dtype) == ("add", "int64"):
        # CUDA adds only unsigned numbers of this width, which gives the same bits.
        memory, value = builder.memory(frame.addresses[operand], "uint64"), cast(value, "uint64")
    if atomic != COMPARE_AND_SWAP:
        builder.call(atomic, address_of(memory, offset), builder.let(value))
        return
    value = builder.let(value)
    seen, is_done = builder.local(scalar.memory_type(dtype)), builder.local("int32")
    builder.store(seen, 0, load(memory, offset))
    builder.store(is_done, 0, zero := tirx.IntImm("int32", 0))
    with builder.repeat_while(tirx.EQ(load(is_done, 0), zero)):
        old = builder.let(scalar.from_memory(load(seen, 0), dtype))
        new = builder.let(scalar.apply(combine, [old, value], dtype, builder.let))
        places = address_of(memory, offset), address_of(seen, 0)
        stored = builder.let(scalar.to_memory(new, dtype))
        builder.store(is_done, 0, tirx.call_extern("int32", "jt_replace", *places, stored))
