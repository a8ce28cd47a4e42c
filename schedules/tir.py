"""TVM's modules, and a builder of TIR statements.

Expressions are made with node constructors, since TVM's operators fold floats like real numbers.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from jtvm.schedules.tvm_import import import_lean

tvm = import_lean("tvm")
tvm_ffi = import_lean("tvm_ffi")
te = import_lean("tvm.te")
tirx = import_lean("tvm.tirx")
s_tir = import_lean("tvm.s_tir")

# TVM is untyped; these say which of its objects is meant.
PrimExpr = Any
Stmt = Any
TirBuffer = Any

Integer = PrimExpr | int
# The start and the stop of a loop.
Span = tuple[Integer, Integer]

_UNKNOWN_LENGTH = 1 << 60


def int64(value: Integer) -> PrimExpr:
    return tirx.IntImm("int64", value) if isinstance(value, int) else value


def dtype_of(x: PrimExpr) -> str:
    return str(x.ty.dtype)


def cast(x: PrimExpr, dtype: str) -> PrimExpr:
    return x if dtype_of(x) == dtype else tirx.Cast(dtype, x)


def lesser(a: Integer, b: Integer) -> Integer:
    if isinstance(a, int) and isinstance(b, int):
        return min(a, b)
    return tirx.Min(int64(a), int64(b))


def quotient(a: Integer, b: Integer) -> Integer:
    """`a // b` for operands that are not negative, which needs no correction of signs."""
    if isinstance(b, int) and (b == 1 or isinstance(a, int)):
        return a if b == 1 else a // b
    return cast(tirx.Div(cast(int64(a), "uint64"), cast(int64(b), "uint64")), "int64")


def pointer_to(address: PrimExpr, dtype: str) -> PrimExpr:
    return tirx.reinterpret(tvm.ir.PointerType(tvm.ir.PrimType(dtype), "global"), address)


def load(buffer: TirBuffer, index: Integer) -> PrimExpr:
    return tirx.BufferLoad(buffer, [int64(index)])


def sequence(statements: list[Stmt]) -> Stmt:
    if len(statements) == 1:
        return statements[0]
    return tirx.SeqStmt(statements) if statements else tirx.Evaluate(0)


def with_llvm_ir(source: str, body: Stmt) -> Stmt:
    """Links the source into the module of `body`, which may call its functions."""
    return tirx.AttrStmt(int64(0), "pragma_import_llvm", tvm.ir.StringImm(source), body)


class Builder:
    """Collects statements. `with` blocks nest them."""

    def __init__(self) -> None:
        self._blocks: list[list[Stmt]] = [[]]
        # The variable of every vectorised loop, so that a value of one can be read in the next.
        self.lane = tirx.Var("lane", "int64")

    @contextlib.contextmanager
    def outside(self) -> Iterator[None]:
        """Emit before all the blocks that are open, so that any later statement sees the result."""
        blocks, self._blocks = self._blocks, self._blocks[:1]
        yield
        self._blocks = blocks

    def emit(self, statement: Stmt) -> None:
        self._blocks[-1].append(statement)

    def result(self) -> Stmt:
        return sequence(self._blocks[0])

    @contextlib.contextmanager
    def _nested(self, wrap: Callable[[Stmt], Stmt]) -> Iterator[None]:
        self._blocks.append([])
        yield
        self.emit(wrap(sequence(self._blocks.pop())))

    @contextlib.contextmanager
    def loop(self, start: Integer, stop: Integer, kind: str = "SERIAL") -> Iterator[Integer]:
        if isinstance(start, int) and isinstance(stop, int) and stop == start + 1:
            yield start
            return
        i, first = tirx.Var("i", "int64"), isinstance(start, int) and start == 0
        count = int64(stop if first else stop - start)
        with self._nested(lambda body: tirx.For(i, int64(0), count, tirx.ForKind[kind], body)):
            yield i if first else i + start

    def unrolled(self, span: Span, factor: int, body: Callable[[Integer], None]) -> None:
        """A loop that takes `factor` steps a turn, and then what is left one by one."""
        start, stop = span
        for steps in dict.fromkeys((factor, 1)):
            turns = self.let(quotient(stop - start, steps))
            if not isinstance(turns, int) or turns:
                with self.loop(0, turns) as turn:
                    for step in range(steps):
                        body(self.let(start + turn * steps + step))
            start = self.let(start + turns * steps)

    @contextlib.contextmanager
    def when(self, condition: PrimExpr | bool) -> Iterator[None]:
        if condition is True:
            yield
            return
        with self._nested(lambda body: tirx.IfThenElse(condition, body, None)):
            yield

    @contextlib.contextmanager
    def otherwise(self) -> Iterator[None]:
        """The other branch of the `when` block that has just ended."""
        first = self._blocks[-1].pop()
        with self._nested(lambda body: tirx.IfThenElse(first.condition, first.then_case, body)):
            yield

    @contextlib.contextmanager
    def repeat_while(self, condition: PrimExpr) -> Iterator[None]:
        with self._nested(lambda body: tirx.While(condition, body)):
            yield

    def memory(self, address: PrimExpr, dtype: str) -> TirBuffer:
        """The elements at an int64 address."""
        buffer = tirx.decl_buffer(
            (int64(_UNKNOWN_LENGTH),), dtype, "memory", data_alignment=1, layout=None
        )
        self.emit(tirx.DeclBuffer(buffer, data=pointer_to(address, dtype)))
        return buffer

    def local(self, dtype: str, count: int = 1) -> TirBuffer:
        """Under 1 KiB on the stack, which LLVM turns into registers."""
        buffer = tirx.decl_buffer((int64(count),), dtype, "local", layout=None)
        self.emit(tirx.AllocBuffer(buffer))
        return buffer

    def store(self, buffer: TirBuffer, index: Integer, value: PrimExpr, lanes: int = 1) -> None:
        """With several lanes, `index` and `value` are expressions of `lane`."""
        statement = tirx.BufferStore(buffer, value, [int64(index)])
        if lanes > 1:
            kind = tirx.ForKind.VECTORIZED
            statement = tirx.For(self.lane, int64(0), int64(lanes), kind, statement)
        self.emit(statement)

    def prefetch(self, address: PrimExpr, is_urgent: bool = True) -> None:
        """Ask for a line in the L1 cache, or else in L2. The address may be any number."""
        pointer = pointer_to(address, "int8")
        for_reading, keep_close, is_data = (tirx.IntImm("int32", n) for n in (0, 2 + is_urgent, 1))
        call = tirx.call_intrin("void", "tirx.prefetch", pointer, for_reading, keep_close, is_data)
        self.emit(tirx.Evaluate(call))

    def lane_of(self, lanes: int) -> Integer:
        return self.lane if lanes > 1 else 0

    def let(self, value: Integer, lanes: int = 1) -> Any:
        """Compute `value` once, here. TVM's own `Bind` takes exponential time on shared values."""
        if isinstance(value, int | tirx.Var | tirx.IntImm | tirx.FloatImm):
            return value
        is_bool = dtype_of(value) == "bool"
        buffer = self.local("int8" if is_bool else dtype_of(value), lanes)
        self.store(buffer, self.lane_of(lanes), cast(value, "int8") if is_bool else value, lanes)
        kept = load(buffer, self.lane_of(lanes))
        return tirx.NE(kept, tirx.IntImm("int8", 0)) if is_bool else kept

    def sharing(self, lanes: int) -> Callable[[PrimExpr], PrimExpr]:
        """`let` for so many lanes, as the `share` of a formula."""
        return lambda x: self.let(x, lanes)

    def digits(self, number: Integer, extents: list[Integer]) -> list[Integer]:
        """The indices of the row-major position `number`."""
        found: list[Integer] = []
        for extent in reversed(extents[1:]):
            higher = self.let(quotient(number, extent))
            is_unit = isinstance(extent, int) and extent == 1
            found.append(0 if is_unit else self.let(number - higher * extent))
            number = higher
        return [number, *reversed(found)] if extents else []
