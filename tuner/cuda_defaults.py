"""The template that a kernel has on a GPU, under the flags and some knobs."""

from __future__ import annotations

from jtvm.schedules.cuda.target import CudaTarget
from jtvm.schedules.cuda.templates import generating
from jtvm.schedules.template import Config, Template
from jtvm.tuner.uses import Use


def cuda_template_for(use: Use, gpu: CudaTarget, options: Config, plain: bool) -> Template:
    return generating(use.kernel)
