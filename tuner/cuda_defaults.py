"""The template that a kernel has on a GPU, under the flags and some knobs."""

from __future__ import annotations

from jtvm.backends.cuda import relay
from jtvm.errors import ArgumentError
from jtvm.log import log
from jtvm.schedules.cuda.relay import CUDA_RELAY
from jtvm.schedules.cuda.target import CudaTarget
from jtvm.schedules.cuda.templates import TEMPLATES, generating
from jtvm.schedules.template import Config, Template
from jtvm.tuner.defaults import DIRECT_CALL, RELAY_KNOB
from jtvm.tuner.uses import Use

# All that a record may name.
CUDA_TEMPLATES: tuple[Template, ...] = (*TEMPLATES, CUDA_RELAY)

_warned: set[str] = set()


def _is_relayed(use: Use, gpu: CudaTarget, options: Config, plain: bool) -> bool:
    asked = options.get(RELAY_KNOB)
    if asked == 0 or plain or not CUDA_RELAY.takes(use.kernel):
        return False
    refusal = relay.refusal(use.kernel, gpu)
    if refusal is None:
        return True
    if asked and not options.get(DIRECT_CALL):
        raise ArgumentError(f"compile_options: {RELAY_KNOB}=1 is impossible here: {refusal}")
    if relay.absence(use.kernel) is None:
        log("i", f"A kernel is generated, not relayed: {refusal}", verbosity=10)
    elif refusal not in _warned:
        _warned.add(refusal)
        log("w", f"generated kernels, which are slower, stand in for a library: {refusal}")
    return False


def cuda_template_for(use: Use, gpu: CudaTarget, options: Config, plain: bool) -> Template:
    return CUDA_RELAY if _is_relayed(use, gpu, options, plain) else generating(use.kernel)
