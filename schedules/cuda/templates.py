"""The choice among the templates that generate code for a GPU."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jtvm.errors import CompileError
from jtvm.ir.kernel import Kernel
from jtvm.schedules.cuda.along import SCANNING, SORTING
from jtvm.schedules.cuda.contraction_template import CONTRACTIONS
from jtvm.schedules.cuda.map_template import MAP
from jtvm.schedules.cuda.reduction_template import REDUCTIONS
from jtvm.schedules.cuda.scatter_template import SCATTER
from jtvm.schedules.cuda.target import CudaTarget
from jtvm.schedules.cuda.template import CudaTemplate
from jtvm.schedules.cuda.transpose_template import TRANSPOSE

if TYPE_CHECKING:
    from jtvm.schedules.cuda.program import Program

# In the order in which they are offered a kernel.
TEMPLATES: tuple[CudaTemplate, ...] = (
    SORTING,
    SCANNING,
    TRANSPOSE,
    MAP,
    CONTRACTIONS,
    REDUCTIONS,
    SCATTER,
)


def generating(kernel: Kernel) -> CudaTemplate:
    for template in TEMPLATES:
        if template.takes(kernel):
            return template
    raise CompileError("no CUDA template takes the kernel")


def emit_generated(program: Program, kernel: Kernel, target: CudaTarget) -> None:
    """Further phases, which run a kernel over the program's operands with its default schedule."""
    kernel = program.widened(kernel)
    template = generating(kernel)
    shaped = template.shaped(kernel)
    template.emit(program, shaped, template.default(shaped, target), target)
