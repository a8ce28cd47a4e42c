"""How a kernel on any device finds its operands, its workspace and its arguments."""

from __future__ import annotations

from jtvm.ir.kernel import Kernel, Operand
from jtvm.ir.layout import aligned_bytes
from jtvm.ir.sizes import largest
from jtvm.schedules.scalar import memory_type
from jtvm.schedules.tir import Builder, PrimExpr, TirBuffer, load, tirx


class Workspace:
    """What the phases of a kernel share. They run one after another.

    `words` points at the addresses of the operands, that of the workspace, and the arguments.
    """

    def __init__(self, kernel: Kernel) -> None:
        self.words = tirx.Var("words", "int64")
        self.operand_count = len(kernel.operands)
        # The kernel's, and then the temporaries.
        self.operands = list(kernel.operands)
        self.workspace_bytes = 0
        self._temporaries: list[int] = []

    def temporary(self, dtype: str, size: int) -> int:
        """Room in the workspace, as the number of a further operand."""
        self._temporaries.append(self.workspace_bytes)
        self.workspace_bytes += aligned_bytes(largest(size), dtype)
        self.operands.append(Operand(dtype))
        return len(self.operands) - 1

    def locate(self, operand: int) -> tuple[int, int]:
        """The word that holds an operand's address, and the bytes to add to it."""
        if operand < self.operand_count:
            return operand, 0
        return self.operand_count, self._temporaries[operand - self.operand_count]


class Operands:
    """Puts the addresses of a phase's operands, and its arguments, in registers."""

    def __init__(self, workspace: Workspace, kernel: Kernel, builder: Builder) -> None:
        self.kernel = kernel
        words = builder.memory(workspace.words, "int64")
        first = workspace.operand_count + 1
        self.arguments = [builder.let(load(words, first + n)) for n in range(kernel.arguments)]
        self.addresses: dict[int, PrimExpr] = {}
        self.buffers: dict[int, TirBuffer] = {}
        for number, operand in enumerate(kernel.operands):
            word, skip = workspace.locate(number)
            self.addresses[number] = address = builder.let(load(words, word) + skip)
            self.buffers[number] = builder.memory(address, memory_type(operand.dtype))
