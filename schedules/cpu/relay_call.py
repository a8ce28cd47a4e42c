"""The TIR of the `relay` template: copies, the calls of a script, and what follows the sum."""

from __future__ import annotations

import dataclasses

from jtvm.ir.dtypes import ITEMSIZE
from jtvm.ir.kernel import Kernel, Operand
from jtvm.schedules.cpu.point import Point
from jtvm.schedules.cpu.program import Program
from jtvm.schedules.cpu.rows import emit_whole
from jtvm.schedules.cpu.script import CALL_WORDS, HEADER_WORDS, MOST_ARGUMENTS, Outcome, Slot
from jtvm.schedules.cpu.staging import staging_of
from jtvm.schedules.cpu.target import CpuTarget
from jtvm.schedules.template import Config
from jtvm.schedules.tir import Builder, PrimExpr, TirBuffer, cast, int64, load, tirx, with_llvm_ir

# TIR has no call through an address. C functions ignore arguments beyond their own.
_PARAMETERS = ", ".join(f"i64 %a{n}" for n in range(MOST_ARGUMENTS))
_HELPER = f"""
define i32 @jtvm_call_c(i64 %address, {_PARAMETERS}) {{
  %function = inttoptr i64 %address to ptr
  %returned = call i32 %function({_PARAMETERS})
  ret i32 %returned
}}
"""


def emit(program: Program, kernel: Kernel, config: Config, target: CpuTarget) -> None:
    staging = staging_of(kernel)
    for temporary in staging.operands[len(kernel.operands) :]:
        program.temporary(temporary.dtype, temporary.size or 0)
    # The library's own room comes last, since its size is known only once the kernel is loaded.
    room = program.temporary("int8", 0)
    calling = dataclasses.replace(
        kernel, operands=(*staging.operands, Operand("int8")), arguments=kernel.arguments + 1
    )
    for copy in staging.before:
        emit_whole(program, copy, target)
    # One iteration runs on the calling thread, and the library starts its own.
    with program.phase(calling, 1, 0) as frame:
        point, itemsize = Point(frame), ITEMSIZE[staging.operation.dtype]
        tensors = [
            frame.addresses[place.operand] + point.index(place.start * itemsize)
            for place in staging.places
        ]
        slots = frame.builder.local("int64", len(Slot))
        for slot, value in zip(Slot, [0, *tensors, frame.addresses[room], 0], strict=True):
            frame.builder.store(slots, int(slot), int64(value))
        frame.builder.emit(_script_runner(frame.arguments[-1], slots))
    for rest in staging.after:
        emit_whole(program, rest, target)


def _script_runner(address: PrimExpr, slots: TirBuffer) -> PrimExpr:
    builder = Builder()
    header = builder.memory(address, "int64")
    failure = builder.memory(load(header, 1), "int64")
    with builder.loop(0, builder.let(load(header, 0))) as number:
        row = builder.memory(address + (number * CALL_WORDS + HEADER_WORDS) * 8, "int64")
        arguments = [load(slots, load(row, n)) + load(row, n + 1) for n in range(2, CALL_WORDS, 2)]
        outcome = builder.let(load(row, 1))
        is_status = tirx.EQ(outcome, int64(int(Outcome.STATUS)))
        with builder.when(tirx.Or(tirx.Not(is_status), tirx.EQ(load(failure, 0), int64(0)))):
            call = tirx.call_extern("int32", "jtvm_call_c", load(row, 0), *arguments)
            returned = builder.let(cast(call, "int64"))
            with builder.when(is_status):
                builder.store(failure, 0, returned)
            with builder.when(tirx.EQ(outcome, int64(int(Outcome.SAVED)))):
                builder.store(slots, int(Slot.SAVED), returned)
    return with_llvm_ir(_HELPER, builder.result())
