"""What the templates for a GPU have in common."""

from __future__ import annotations

import dataclasses

from jtvm.ir.kernel import Kernel
from jtvm.schedules.cuda.target import MOST_THREADS
from jtvm.schedules.loops import collapsed
from jtvm.schedules.template import Template

THREADS = (64, 128, 256, 512, 1024)
# For the threads that share a row, and the parts of one.
POWERS = tuple(1 << n for n in range(MOST_THREADS.bit_length()))


class CudaTemplate(Template):
    programs = "jtvm.schedules.cuda.program"

    def shaped(self, kernel: Kernel) -> Kernel:
        """The form that is compiled. It adds no argument, so it can be part of another kernel."""
        return collapsed(dataclasses.replace(kernel, contraction=None))

    def prepare(self, kernel: Kernel) -> tuple[Kernel, tuple[int, ...]]:
        return self.shaped(kernel), ()
