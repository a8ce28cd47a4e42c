"""A builder of the TIR that one thread of a GPU runs."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator

from jtvm.ir.dtypes import register_type
from jtvm.schedules import scalar
from jtvm.schedules.cuda.target import WARP
from jtvm.schedules.tir import (
    Builder,
    Integer,
    PrimExpr,
    TirBuffer,
    cast,
    dtype_of,
    int64,
    load,
    tirx,
    tvm,
)

Condition = PrimExpr | bool


def index_type(count: int) -> str:
    """For numbers up to `count`. A GPU has to compose arithmetic on 64 bits."""
    return "int32" if count < 2**31 else "int64"


def all_hold(conditions: Iterable[Condition]) -> Condition:
    unsure = [condition for condition in conditions if condition is not True]
    return functools.reduce(tirx.And, unsure) if unsure else True


def spaced(slot: PrimExpr) -> PrimExpr:
    """With a gap after each warp's worth, threads that each take a few neighbours in shared memory
    meet in no bank.
    """
    return slot + tirx.RShift(slot, tirx.IntImm("int32", WARP.bit_length() - 1))


def address_of(buffer: TirBuffer, index: Integer) -> PrimExpr:
    return tirx.address_of(load(buffer, index))


class ThreadBuilder(Builder):
    """Its `let` and `store` take no lanes: a thread's vector is an unrolled loop."""

    def memory(self, address: PrimExpr, dtype: str) -> TirBuffer:
        pointer = tvm.ir.PointerType(tvm.ir.PrimType("void"), "global")
        return super().memory(tirx.call_pure_extern(pointer, "jt_global", address), dtype)

    def _allocated(self, dtype: str, count: int, scope: str) -> TirBuffer:
        buffer = tirx.decl_buffer((int64(count),), dtype, scope, scope=scope, layout=None)
        self.emit(tirx.AllocBuffer(buffer))
        return buffer

    def local(self, dtype: str, count: int = 1) -> TirBuffer:
        """Registers, as long as only unrolled loops index them."""
        return self._allocated(dtype, count, "local")

    def shared(self, dtype: str, count: int) -> TirBuffer:
        with self.outside():
            return self._allocated(dtype, count, "shared")

    @contextlib.contextmanager
    def count(self, extent: int, is_unrolled: bool = False) -> Iterator[Integer]:
        """A loop from zero, in the narrowest type."""
        if extent == 1:
            yield 0
            return
        i = tirx.Var("i", dtype := index_type(extent))
        ends = tirx.IntImm(dtype, 0), tirx.IntImm(dtype, extent)
        kind = tirx.ForKind.UNROLLED if is_unrolled else tirx.ForKind.SERIAL
        with self._nested(lambda body: tirx.For(i, *ends, kind, body)):
            yield i

    def each(self, extent: int) -> contextlib.AbstractContextManager[Integer]:
        """An unrolled loop."""
        return self.count(extent, is_unrolled=True)

    def split(self, number: Integer, divisor: int) -> tuple[Integer, Integer]:
        """The quotient and the remainder of a number that is not negative."""
        if isinstance(number, int) or divisor == 1:
            return divmod(number, divisor) if isinstance(number, int) else (number, 0)
        dtype = dtype_of(number)
        unsigned, by = cast(number, f"u{dtype}"), tirx.IntImm(f"u{dtype}", divisor)
        quotient, remainder = (cast(node(unsigned, by), dtype) for node in (tirx.Div, tirx.Mod))
        return self.let(quotient), self.let(remainder)

    def clamped(self, number: Integer, stop: int, reach: int) -> tuple[Integer, Condition]:
        """A number below `reach` as one below `stop`, and whether it was so already.

        A thread past the end then reads what is there, takes part in barriers, and stores nothing.
        """
        number = self.let(number)
        if reach <= stop:
            return number, True
        last = tirx.IntImm(dtype_of(number), stop - 1)
        return self.let(tirx.Min(number, last)), tirx.LE(number, last)

    def call(self, function: str, *arguments: PrimExpr) -> None:
        self.emit(tirx.Evaluate(tirx.call_extern("void", function, *arguments)))

    def barrier(self) -> None:
        self.call("__syncthreads")

    def shuffled(self, x: PrimExpr, distance: int) -> PrimExpr:
        """The value of the thread whose place in the warp differs by the bits of `distance`."""
        return self.let(tirx.call_extern(dtype_of(x), "jt_shuffle_xor", x, distance))


class Array:
    """Values of a kernel in their register type: a thread's own, or shared by its block."""

    def __init__(
        self, builder: ThreadBuilder, dtype: str, count: int, is_shared: bool = False
    ) -> None:
        self._builder, self.dtype = builder, register_type(dtype)
        allocate = builder.shared if is_shared else builder.local
        self.buffer = allocate(scalar.memory_type(self.dtype), count)

    def __getitem__(self, index: Integer) -> PrimExpr:
        return scalar.from_memory(load(self.buffer, index), self.dtype)

    def __setitem__(self, index: Integer, value: PrimExpr) -> None:
        self._builder.store(self.buffer, index, scalar.to_memory(value, self.dtype))

    def combine(self, index: Integer, op: str, value: PrimExpr) -> None:
        let = self._builder.let
        self[index] = scalar.apply(op, [let(self[index]), let(value)], self.dtype, let)

    def shuffled(self, index: Integer, distance: int) -> PrimExpr:
        other = self._builder.shuffled(load(self.buffer, index), distance)
        return scalar.from_memory(other, self.dtype)
