"""The native loop of a sweep. The driver calls it like any kernel, for a range of its tasks."""

from __future__ import annotations

from jtvm.backends.binary import Binary
from jtvm.backends.cpu.driver import with_helpers
from jtvm.backends.cpu.sweep import PRIVATE_SLOT, ROW_SLOT, SLICE_SLOT, Inner, Parameters
from jtvm.schedules.tir import Builder, PrimExpr, int64, load, quotient, tirx


def build() -> Binary:
    """Its first word is the address of its `Parameters`, and the kernels' words follow."""
    arguments = [tirx.Var(name, "int64") for name in ("words", "phase", "begin", "end", "scratch")]
    address, _, begin, end, scratch = arguments
    builder = Builder()
    shared = builder.memory(address, "int64")
    fields = builder.memory(load(shared, 0), "int64")
    given = Parameters(*(builder.let(load(fields, n)) for n in range(len(Parameters._fields))))
    additions = builder.memory(given.additions, "int64")
    words = builder.memory(scratch + given.words_offset, "int64")
    own = builder.local("int64", 4)
    builder.store(own, 0, int64(0))
    builder.store(own, -PRIVATE_SLOT, scratch + given.private_offset)
    with builder.loop(begin, end) as task, builder.loop(0, given.serial_blocks) as turn:
        number = builder.let(quotient(task, given.parallel_tasks))
        block = task - number * given.parallel_tasks + turn
        builder.store(own, -SLICE_SLOT, number)
        builder.store(own, -ROW_SLOT, given.first_row + block * given.rows)
        with builder.loop(0, given.word_count) as n:
            builder.store(words, n, load(shared, n + 1) + load(own, load(additions, n)))
        _call_each(builder, given, scratch)
    return with_helpers(arguments, builder)


def _call_each(builder: Builder, given: Parameters, scratch: PrimExpr) -> None:
    launches, width = builder.memory(given.launches, "int64"), len(Inner._fields)
    with builder.loop(0, given.launch_count) as number:
        launch = Inner(*(load(launches, number * width + n) for n in range(width)))
        words = scratch + given.words_offset + launch.first_word * 8
        arguments = (launch.function, words, launch.phase, int64(0), launch.iterations, scratch)
        call = tirx.Evaluate(tirx.call_extern("int32", "jtvm_call", *arguments))
        with builder.when(tirx.EQ(given.is_timed, int64(0))):
            builder.emit(call)
        with builder.otherwise():
            now = tirx.call_extern("int64", "jtvm_cycles")
            start = builder.let(now)
            builder.emit(call)
            counter = given.launches + (number * width + Inner._fields.index("cycles")) * 8
            builder.emit(
                tirx.Evaluate(tirx.call_extern("int64", "jtvm_claim", counter, now - start))
            )
