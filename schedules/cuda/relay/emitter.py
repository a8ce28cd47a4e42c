"""The phases of the `cuda_relay` template: copies, the library's call, and what follows the sum."""

from __future__ import annotations

from jtvm.ir.kernel import Kernel
from jtvm.schedules.cuda.program import Program
from jtvm.schedules.cuda.relay.staging import staging_of
from jtvm.schedules.cuda.target import CudaTarget
from jtvm.schedules.cuda.templates import emit_generated
from jtvm.schedules.template import Config


def emit(program: Program, kernel: Kernel, config: Config, target: CudaTarget) -> None:
    staging, first = staging_of(kernel, target.arch), len(kernel.operands)
    for temporary in staging.operands[first:]:
        operand = program.temporary(temporary.dtype, temporary.size or 0)
        # The routine works this out for itself, since a cached kernel is not emitted.
        assert program.locate(operand) == (first, staging.bytes_between(first, operand))
    for copy in staging.before:
        emit_generated(program, copy, target)
    program.library_call()
    for rest in staging.after:
        emit_generated(program, rest, target)
