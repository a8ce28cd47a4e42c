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
from jtvm.schedules.scalar import memory_type
from jtvm.schedules.tir import Builder, Integer, PrimExpr, Stmt, TirBuffer, int64, load, tirx


@dataclass(frozen=True)
class Phase:
    """`body` runs the iterations `begin..end` of `count`. `work` guesses the cycles of them all."""

    count: Expr
    work: Expr
    body: Stmt


class Program:
    """A kernel's function under construction. Its phases run one after another.

    `words` points at the addresses of the operands, that of the workspace, and the arguments.
    The workspace is shared by the phases; `scratch` belongs to the calling thread.
    """

    def __init__(self, kernel: Kernel) -> None:
        names = ("words", "phase", "begin", "end", "scratch")
        self.parameters = [tirx.Var(name, "int64") for name in names]
        self.words, self.phase_number, self.begin, self.end, self.scratch = self.parameters
        self.operand_count = len(kernel.operands)
        self.phases: list[Phase] = []
        self.workspace_bytes = 0
        self.scratch_bytes = 0
        self._temporaries: list[int] = []

    def temporary(self, dtype: str, size: int) -> int:
        """Room in the workspace, as the number of a further operand."""
        self._temporaries.append(self.workspace_bytes)
        self.workspace_bytes += aligned_bytes(largest(size), dtype)
        return self.operand_count + len(self._temporaries) - 1

    def locate(self, operand: int) -> tuple[int, int]:
        """The word that holds an operand's address, and the bytes to add to it."""
        if operand < self.operand_count:
            return operand, 0
        return self.operand_count, self._temporaries[operand - self.operand_count]

    @contextlib.contextmanager
    def phase(self, kernel: Kernel, count: Expr | int, work: Expr | int) -> Iterator[Frame]:
        frame = Frame(self, kernel)
        yield frame
        self.phases.append(Phase(expr.ZERO + count, expr.ZERO + work, frame.builder.result()))


class Frame:
    """One phase under construction, with the kernel's operands and arguments in registers."""

    def __init__(self, program: Program, kernel: Kernel) -> None:
        self.program = program
        self.kernel = kernel
        self.builder = builder = Builder()
        self._scratch_used = 0
        self._sizes: dict[Size, PrimExpr] = {}
        words = builder.memory(program.words, "int64")
        first = program.operand_count + 1
        self.arguments = [builder.let(load(words, first + n)) for n in range(kernel.arguments)]
        self.addresses: dict[int, PrimExpr] = {}
        self.buffers: dict[int, TirBuffer] = {}
        for number, operand in enumerate(kernel.operands):
            word, skip = program.locate(number)
            self.addresses[number] = address = builder.let(load(words, word) + skip)
            self.buffers[number] = builder.memory(address, memory_type(operand.dtype))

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
