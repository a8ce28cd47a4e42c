"""What a CPU template produces: phases of TIR, each a loop whose iterations are independent."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass

from jtvm.ir import expr
from jtvm.ir.expr import Expr
from jtvm.ir.kernel import Kernel
from jtvm.ir.layout import aligned_bytes
from jtvm.ir.polynomials import Factor
from jtvm.ir.sizes import Size, largest
from jtvm.schedules.cpu.target import CpuTarget
from jtvm.schedules.tir import Builder, Integer, PrimExpr, Stmt, TirBuffer, int64, tirx
from jtvm.schedules.words import Operands, Workspace


@dataclass(frozen=True)
class Phase:
    """`body` runs the iterations `begin..end` of `count`. `work` guesses the cycles of them all."""

    count: Expr
    work: Expr
    body: Stmt


class Program(Workspace):
    """A kernel's function under construction. `scratch` belongs to the calling thread."""

    def __init__(self, kernel: Kernel, target: CpuTarget) -> None:
        super().__init__(kernel)
        self.target = target
        own = [tirx.Var(name, "int64") for name in ("phase", "begin", "end", "scratch")]
        self.phase_number, self.begin, self.end, self.scratch = own
        self.parameters = [self.words, *own]
        self.phases: list[Phase] = []
        self.scratch_bytes = 0

    @contextlib.contextmanager
    def phase(self, kernel: Kernel, count: Expr | int, work: Expr | int) -> Iterator[Frame]:
        frame = Frame(self, kernel)
        yield frame
        self.phases.append(Phase(expr.ZERO + count, expr.ZERO + work, frame.builder.result()))


class Frame(Operands):
    """One phase under construction."""

    def __init__(self, program: Program, kernel: Kernel) -> None:
        self.program = program
        self.builder = Builder()
        super().__init__(program, kernel, self.builder)
        self._scratch_used = 0
        self._sizes: dict[Size, PrimExpr] = {}

    def size(self, number: int | Size) -> Integer:
        """An integer as it is, and a size as a register. Symbol `n` is argument `n`."""
        if not isinstance(number, Size):
            return number
        if number not in self._sizes:
            terms = (
                functools.reduce(tirx.Mul, map(self._factor, key), int64(n))
                for key, n in number.terms.items()
            )
            value = functools.reduce(tirx.Add, terms)
            with self.builder.outside():
                self._sizes[number] = self.builder.let(value)
        return self._sizes[number]

    def _factor(self, factor: Factor) -> PrimExpr:
        if not factor.op:
            return self.arguments[factor.operands]
        operands = (int64(self.size(operand)) for operand in factor.operands)
        return (tirx.Min if factor.op == "min" else tirx.FloorDiv)(*operands)

    def iterations(self) -> contextlib.AbstractContextManager[Integer]:
        """The loop over this call's share of the phase."""
        return self.builder.loop(self.program.begin, self.program.end)

    def scratch(self, dtype: str, size: int) -> TirBuffer:
        return self.builder.memory(self.scratch_address(dtype, size), dtype)

    def scratch_address(self, dtype: str, size: int) -> PrimExpr:
        address = self.program.scratch + self._scratch_used
        self._scratch_used += aligned_bytes(largest(size), dtype)
        self.program.scratch_bytes = max(self.program.scratch_bytes, self._scratch_used)
        return address
