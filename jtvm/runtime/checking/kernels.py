"""`check_kernels`: each kernel's results against the reference, on the kernel's real inputs."""

from __future__ import annotations

from collections.abc import Sequence

from jtvm.backends.buffer import Buffer
from jtvm.errors import CheckError
from jtvm.graph.node import Node
from jtvm.interrupts import interruptible
from jtvm.ir.dtypes import HALVES
from jtvm.ir.kernel import Load
from jtvm.reference.comparison import first_difference
from jtvm.reference.kernels import Inputs
from jtvm.reference.totals import rounding_of
from jtvm.runtime.checking.rehearsal import Rehearsal, Turn
from jtvm.runtime.executable import Executable
from jtvm.runtime.observing import Observer
from jtvm.schedules.template import Schedule
from jtvm.tuner.uses import Use

# What Winograd's algorithm may lose, in roundings, and what a GPU's tensor cores may.
_TRANSFORM_ROUNDINGS = 512
_TENSOR_CORE_ERROR = 2**-9


class KernelChecker(Observer):
    follows_forks = True

    @interruptible
    def rehearse(
        self,
        executable: Executable,
        pending: Sequence[Node],
        buffers: Sequence[Buffer],
        scratch: int,
    ) -> None:
        with Rehearsal(executable, pending, buffers, scratch) as rehearsal:
            for steps in rehearsal.calls():
                for turn in rehearsal.turns(steps):
                    if fault := _fault_of(rehearsal, turn):
                        raise CheckError(
                            f"check_kernels: {rehearsal.describe(turn.number)}, differs from the "
                            f"reference: {fault}. Its schedule is "
                            f"{executable.schedules[turn.number]}"
                        )


def _fault_of(rehearsal: Rehearsal, turn: Turn) -> str | None:
    executable = rehearsal.executable
    use, buffers = executable.uses[turn.number], executable.plan.steps[turn.number].buffers
    kernel, addresses = use.kernel, turn.addresses
    operands = list(map(rehearsal.read, buffers, addresses))
    written = {addresses[store.operand] for store in kernel.stores}
    read = {x.operand for x in kernel.accesses() if isinstance(x, Load) or x.combine}
    before = [
        operand.copy() if n in read and addresses[n] in written else operand
        for n, operand in enumerate(operands)
    ]
    turn.run()
    for n in {store.operand for store in kernel.stores}:
        operands[n] = rehearsal.read(buffers[n], addresses[n])
    shortcut = _shortcut_of(use, executable.schedules[turn.number])
    try:
        difference = first_difference(kernel, Inputs(before, turn.arguments, shortcut), operands)
    except IndexError as error:
        return str(error)
    return str(difference) if difference else None


def _shortcut_of(use: Use, schedule: Schedule) -> float:
    """A library may pick Winograd's algorithm too."""
    template, kernel = schedule.template, use.kernel
    if template.name != "winograd" and template.library_key(schedule.kernel) is None:
        return 0
    dtypes = {operand.dtype for operand in kernel.operands}
    if use.gpu and (dtypes & HALVES or ("float32" in dtypes and use.gpu.allows_tf32)):
        return _TENSOR_CORE_ERROR
    return _TRANSFORM_ROUNDINGS * rounding_of("float64" if dtypes == {"float64"} else "float32")
