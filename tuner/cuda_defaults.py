"""The template that a kernel has on a GPU, under the flags and some knobs."""

from __future__ import annotations

from jtvm.schedules.cuda.target import CudaTarget
from jtvm.schedules.cuda.templates import TEMPLATES, generating
from jtvm.schedules.template import Config, Template
from jtvm.tuner.uses import Use

# All that a record may name.
CUDA_TEMPLATES: tuple[Template, ...] = TEMPLATES


def cuda_template_for(use: Use, gpu: CudaTarget, options: Config, plain: bool) -> Template:
    return generating(use.kernel)
