"""The native loop that runs all the launches of a plan, with no Python between them.

Each thread starts on its own contiguous share of a phase, so that it finds in its cache what it
wrote in the last one, and then helps with the others' shares.
"""

from __future__ import annotations

from collections.abc import Sequence

from jtvm.backends.binary import Binary
from jtvm.backends.cpu.codegen import object_code
from jtvm.backends.cpu.launch import COUNTER_WORDS, HAS_FINISHED, Header, Launch
from jtvm.schedules.tir import (
    Builder,
    Integer,
    PrimExpr,
    int64,
    lesser,
    load,
    quotient,
    tirx,
    with_llvm_ir,
)

# TIR has no atomics on a CPU, and no call through a handle. A packed argument is two words: its
# type, which is 1 for an integer, and its value.
_HELPERS = """
declare i32 @TVMFFIFunctionCall(ptr, ptr, i32, ptr)

define i64 @jtvm_claim(i64 %counter, i64 %count) {
  %place = inttoptr i64 %counter to ptr
  %first = atomicrmw add ptr %place, i64 %count monotonic
  ret i64 %first
}

define i64 @jtvm_watch(i64 %flag) {
  %place = inttoptr i64 %flag to ptr
  %value = load atomic i64, ptr %place monotonic, align 8
  ret i64 %value
}

declare i64 @llvm.readcyclecounter()

define i64 @jtvm_cycles() {
  %now = call i64 @llvm.readcyclecounter()
  ret i64 %now
}

define i32 @jtvm_call(i64 %kernel, i64 %words, i64 %phase, i64 %begin, i64 %end, i64 %scratch) {
  %args = alloca <10 x i64>
  %result = alloca <2 x i64>
  %a = insertelement <10 x i64> splat (i64 1), i64 %words, i32 1
  %b = insertelement <10 x i64> %a, i64 %phase, i32 3
  %c = insertelement <10 x i64> %b, i64 %begin, i32 5
  %d = insertelement <10 x i64> %c, i64 %end, i32 7
  %e = insertelement <10 x i64> %d, i64 %scratch, i32 9
  store <10 x i64> %e, ptr %args
  store <2 x i64> zeroinitializer, ptr %result
  %handle = inttoptr i64 %kernel to ptr
  %status = call i32 @TVMFFIFunctionCall(ptr %handle, ptr %args, i32 5, ptr %result)
  ret i32 %status
}
"""


def build() -> Binary:
    """The function `(header, first, stop)`, which runs the launches `first..stop`."""
    parameters = [tirx.Var(name, "int64") for name in ("header", "first", "stop")]
    builder = Builder()
    fields = builder.memory(parameters[0], "int64")
    header = Header(*(builder.let(load(fields, n)) for n in range(len(Header._fields))))
    _resolve_words(builder, header)
    launches, width = builder.memory(header.launches, "int64"), len(Launch._fields)
    with builder.loop(parameters[1], parameters[2]) as number, builder.when(_goes_on(header)):
        launch = Launch(*(builder.let(load(launches, number * width + n)) for n in range(width)))
        with builder.when(tirx.GE(launch.grain, launch.iterations)):
            _call(builder, header, launch, 0, launch.iterations, 0)
        with builder.otherwise():
            _run_on_all_threads(builder, header, launch)
    builder.store(fields, HAS_FINISHED, int64(1))
    return with_helpers(parameters, builder)


def with_helpers(parameters: Sequence[PrimExpr], builder: Builder) -> Binary:
    """The function, which may call those of `_HELPERS`."""
    return Binary(object_code(parameters, with_llvm_ir(_HELPERS, builder.result())))


def _goes_on(header: Header) -> PrimExpr:
    return tirx.EQ(tirx.call_extern("int64", "jtvm_watch", header.stop_flag), int64(0))


def _resolve_words(builder: Builder, header: Header) -> None:
    table, recipes, words = (
        builder.memory(address, "int64") for address in (header.table, header.recipes, header.words)
    )
    with builder.loop(0, header.word_count) as n:
        builder.store(words, n, load(table, load(recipes, n * 2)) + load(recipes, n * 2 + 1))


def _call(
    builder: Builder, header: Header, launch: Launch, begin: Integer, end: Integer, thread: Integer
) -> None:
    scratch = header.scratch + header.scratch_bytes * thread
    words = header.words + launch.first_word * 8
    arguments = (launch.function, words, launch.phase, int64(begin), int64(end), scratch)
    builder.emit(tirx.Evaluate(tirx.call_extern("int32", "jtvm_call", *arguments)))


def _run_on_all_threads(builder: Builder, header: Header, launch: Launch) -> None:
    def share_start(thread: Integer) -> PrimExpr:
        return builder.let(quotient(launch.iterations * thread, header.threads))

    counters = builder.memory(header.counters, "int64")
    with builder.loop(0, header.threads) as thread:
        builder.store(counters, thread * COUNTER_WORDS, share_start(thread))
    with (
        builder.loop(0, header.threads, "PARALLEL") as thread,
        builder.loop(0, header.threads) as n,
    ):
        owner = builder.let(tirx.Mod(thread + n, header.threads))
        stop = share_start(owner + 1)
        counter = header.counters + owner * (COUNTER_WORDS * 8)
        claim = tirx.call_extern("int64", "jtvm_claim", counter, launch.grain)
        begin = builder.local("int64")
        builder.store(begin, 0, claim)
        with builder.repeat_while(tirx.LT(load(begin, 0), stop)):
            first = load(begin, 0)
            with builder.when(_goes_on(header)):
                _call(builder, header, launch, first, lesser(first + launch.grain, stop), thread)
            builder.store(begin, 0, claim)
