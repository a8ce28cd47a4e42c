"""What a CUDA template produces: phases of TIR, each of which is one launch."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

from jtvm.ir import expr
from jtvm.ir.expr import Expr
from jtvm.ir.kernel import Kernel
from jtvm.schedules import scalar
from jtvm.schedules.cuda.builder import ThreadBuilder, index_type
from jtvm.schedules.cuda.target import MOST_BLOCKS, MOST_THREADS, WARP, CudaTarget
from jtvm.schedules.tir import PrimExpr, Stmt, cast, tirx, tvm
from jtvm.schedules.words import Operands, Workspace


@dataclass(frozen=True)
class Phase:
    """`body` is what each thread runs. A library's call has no threads and no body."""

    blocks: Expr
    threads: int
    body: Stmt
    # A thread gets so few registers that this many blocks fit in a multiprocessor.
    resident: int = 1


class Program(Workspace):
    def __init__(self, kernel: Kernel, target: CudaTarget) -> None:
        super().__init__(kernel)
        self.target = target
        self.phases: list[Phase] = []

    def widened(self, kernel: Kernel) -> Kernel:
        """With all the temporaries so far among its operands."""
        operands = (*kernel.operands, *self.operands[len(kernel.operands) :])
        return dataclasses.replace(kernel, operands=operands)

    @contextlib.contextmanager
    def phase(
        self, kernel: Kernel, blocks: Expr | int, threads: int, resident: int = 1
    ) -> Iterator[Frame]:
        """The grid has one dimension, the only one that has room for any size."""
        assert threads % WARP == 0 < threads <= MOST_THREADS
        blocks = expr.ZERO + blocks
        most = blocks.const if blocks.is_const else MOST_BLOCKS
        frame = Frame(self, self.widened(kernel), most, threads)
        before = scalar.bfloat16_rounding.set("jt_round_to_bfloat16")
        try:
            yield frame
        finally:
            scalar.bfloat16_rounding.reset(before)
        body = frame.builder.result()
        for index, extent in ((frame.thread, threads), (frame.grid_index, min(most, MOST_BLOCKS))):
            extent = tirx.IntImm("int32", extent)
            binding = tirx.IterVar(
                tvm.ir.Range(extent), index, tirx.IterVar.ThreadIndex, index.name
            )
            body = tirx.AttrStmt(binding, "thread_extent", extent, body)
        self.phases.append(Phase(blocks, threads, body, resident))

    def library_call(self) -> None:
        self.phases.append(Phase(expr.ZERO, 0, None))


class Frame(Operands):
    """One phase under construction. `block` has a type in which all its threads can be counted."""

    def __init__(self, program: Program, kernel: Kernel, blocks: int, threads: int) -> None:
        self.builder = ThreadBuilder()
        super().__init__(program, kernel, self.builder)
        self.threads = threads
        self.thread = tirx.Var("threadIdx.x", "int32")
        self.grid_index = tirx.Var("blockIdx.x", "int32")
        self.block = cast(self.grid_index, index_type(blocks * threads))

    def position(self) -> PrimExpr:
        """The thread's number in the whole grid."""
        return self.builder.let(self.block * self.threads + self.thread)
