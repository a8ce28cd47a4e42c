"""A kernel as copies of inputs, a call of cuBLAS or cuDNN, and what follows the sum."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

from jtvm.ir.kernel import Kernel, Operand
from jtvm.ir.layout import aligned_bytes
from jtvm.schedules.cuda.relay.convolution import PackedConvolution, staged_convolution
from jtvm.schedules.cuda.relay.gemm import Gemm, staged_gemm
from jtvm.schedules.cuda.relay.tensors import Place
from jtvm.schedules.patterns.calls import call_of
from jtvm.schedules.staging import Stager


@dataclass(frozen=True)
class Staging:
    """`operands` are the kernel's and then the temporaries. The result has the last of `places`."""

    operation: Gemm | PackedConvolution
    operands: tuple[Operand, ...]
    before: tuple[Kernel, ...]
    places: tuple[Place, ...]
    after: tuple[Kernel, ...]

    def bytes_between(self, first: int, operand: int) -> int:
        """How far behind the `first` temporary another starts in the workspace."""
        return sum(aligned_bytes(x.size or 0, x.dtype) for x in self.operands[first:operand])


@lru_cache(1024)
def staging_of(kernel: Kernel, arch: int) -> Staging:
    call, stager = call_of(kernel), Stager(kernel)
    assert call is not None
    operation: Gemm | PackedConvolution
    if call.products:
        operation, places = staged_gemm(stager, call.terms, call.products, arch)
    else:
        assert call.convolution is not None
        operation, places = staged_convolution(stager, call.terms, call.convolution, arch)
    before, after = tuple(stager.before), tuple(stager.after)
    return Staging(operation, tuple(stager.operands), before, tuple(places), after)
