"""cuBLAS and cuDNN, which run a kernel's matrix product or convolution on a GPU."""

from __future__ import annotations

import functools
from collections.abc import Callable

from jtvm.backends.cuda.gpu import Gpu, opened_gpus
from jtvm.backends.cuda.libraries import Library, MissingError
from jtvm.backends.cuda.loader import Routine
from jtvm.backends.cuda.relay.addresses import in_workspace, tensor_addresses
from jtvm.backends.cuda.relay.convolution import ConvolutionRoutine
from jtvm.backends.cuda.relay.cublas_api import cublas
from jtvm.backends.cuda.relay.cudnn_api import cudnn
from jtvm.backends.cuda.relay.engines import first_plan
from jtvm.backends.cuda.relay.gemm import GemmRoutine
from jtvm.ir.dtypes import FLOATS
from jtvm.ir.kernel import Kernel
from jtvm.schedules.cuda.relay import Numerics, numerics_for
from jtvm.schedules.cuda.relay.gemm import Gemm
from jtvm.schedules.cuda.relay.staging import staging_of
from jtvm.schedules.cuda.target import CudaTarget
from jtvm.schedules.patterns.calls import call_of
from jtvm.schedules.template import Schedule


@functools.cache
def _absence_of(load: Callable[[], Library]) -> str | None:
    try:
        load()
    except MissingError as error:
        return str(error)
    return None


def absence(kernel: Kernel) -> str | None:
    """Why the library that the kernel is for cannot be loaded. None if it can, or for no such."""
    call = call_of(kernel)
    if call is None or call.terms.dtype not in FLOATS:
        return None
    return _absence_of(cublas if call.products else cudnn)


def refusal(kernel: Kernel, target: CudaTarget) -> str | None:
    """Why no library can run the kernel. Engines are asked for only if such a GPU is in use."""
    call = call_of(kernel)
    if call is None:
        return "the kernel is neither a product of matrices nor a convolution"
    if call.terms.dtype not in FLOATS:
        return f"cuBLAS and cuDNN are used for floats, not {call.terms.dtype}"
    if reason := absence(kernel):
        return reason
    operation = staging_of(kernel, target.arch).operation
    gpu = next((gpu for gpu in opened_gpus() if gpu.target.model == target.model), None)
    if gpu is None or isinstance(operation, Gemm):
        return None
    numerics = numerics_for(kernel, target)
    plan = gpu.memory.making_room(lambda: first_plan(gpu, operation, numerics))
    return plan if isinstance(plan, str) else None


def routine_for(schedule: Schedule, gpu: Gpu, workspace_start: int) -> Routine:
    """The call in a `cuda_relay` kernel, whose own part of the workspace ends at that start."""
    kernel, config = schedule.kernel, dict(schedule.config)
    staging = staging_of(kernel, gpu.target.arch)
    addresses = tensor_addresses(kernel, staging)
    numerics = Numerics(*(config[knob] for knob in Numerics._fields))
    if isinstance(staging.operation, Gemm):
        return GemmRoutine(gpu, staging.operation, addresses, bool(numerics.tf32))
    addresses.append(in_workspace(kernel, workspace_start))
    return ConvolutionRoutine(gpu, staging.operation, addresses, numerics)
