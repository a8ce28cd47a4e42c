"""The `cuda_relay` template: cuBLAS or cuDNN computes the kernel's sum."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from jtvm.ir.kernel import Kernel
from jtvm.schedules.cuda.relay.staging import staging_of
from jtvm.schedules.cuda.relay.tensors import AMPERE, input_dtype
from jtvm.schedules.cuda.target import CudaTarget
from jtvm.schedules.cuda.template import CudaTemplate
from jtvm.schedules.patterns.calls import call_of, operation_of


class Numerics(NamedTuple):
    """The flags that bear on a call, as knobs of 0 or 1. No search may change them."""

    tf32: int
    deterministic: int


def numerics_for(kernel: Kernel, target: CudaTarget) -> Numerics:
    """cuBLAS is repeatable anyway."""
    call, dtype = call_of(kernel), staging_of(kernel, target.arch).operation.dtype
    has_tf32 = target.allows_tf32 and target.arch >= AMPERE and dtype == "float32"
    is_choosy = target.is_deterministic and call is not None and call.products is None
    return Numerics(int(has_tf32), int(is_choosy))


class CudaRelay(CudaTemplate):
    """`jtvm.backends.cuda.relay` says if the library can run a kernel that this takes."""

    name = "cuda_relay"
    emitter = "jtvm.schedules.cuda.relay.emitter"

    def takes(self, kernel: Kernel) -> bool:
        return call_of(kernel) is not None

    def shaped(self, kernel: Kernel) -> Kernel:
        return kernel

    def default(self, kernel: Kernel, target: CudaTarget) -> dict[str, int]:
        return {"relay0": 1, **numerics_for(kernel, target)._asdict()}

    def space(self, kernel: Kernel, target: CudaTarget) -> dict[str, Sequence[int]]:
        return {knob: (value,) for knob, value in self.default(kernel, target).items()}

    def library_key(self, kernel: Kernel) -> str | None:
        call = call_of(kernel)
        assert call is not None
        if call.products:
            name = "cublas_batched_matmul" if call.products.batch else "cublas_matmul"
            traits = call.products.traits
        else:
            assert call.convolution is not None
            operation, traits = operation_of(call.convolution), call.convolution.traits
            kind = "conv3d" if len(operation.windows) == 3 else "conv"
            name = "cudnn_" + operation.direction.replace("conv", kind)
        listed = "".join(f"«{trait}:{value}" for trait, value in traits)
        return f"{name}«T:{input_dtype(call.terms, AMPERE)}{listed}«JIT:1"


CUDA_RELAY = CudaRelay()
