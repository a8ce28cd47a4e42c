"""TIR to CUDA source, by TVM, and on to a cubin. Only a miss in the kernel cache imports this."""

from __future__ import annotations

import functools
import os
import struct
from typing import Any

from jtvm.backends.binary import Binary
from jtvm.backends.cuda import nvrtc
from jtvm.backends.cuda.loader import phase_name
from jtvm.ir import expr
from jtvm.schedules.cuda.program import Program
from jtvm.schedules.tir import PrimExpr, Stmt, dtype_of, tirx, tvm, tvm_ffi

# Where it finds a driver, TVM would compile the source itself, with fast-math and a toolkit.
os.environ["TVM_COMPILE_FORCE_FALLBACK"] = "1"

_DEVICE_KERNEL_LAUNCH = 2
_FIRST_FUNCTION = 'extern "C" __global__'

# The formulas are written with LLVM's intrinsics. These are C's names for them, on doubles.
_FUNCTIONS = {"fmuladd": "fma"} | {
    name: name for name in ("fabs", "copysign", "sqrt", "floor", "ceil", "round", "rint")
}
# NVRTC fuses no product by itself, so nothing needs a fence.
_FENCE = "arithmetic.fence"
_BIT_CASTS = {
    ("float32", "uint32"): "__float_as_uint",
    ("float32", "int32"): "__float_as_int",
    ("uint32", "float32"): "__uint_as_float",
    ("int32", "float32"): "__int_as_float",
    ("float64", "uint64"): "(uint64_t)__double_as_longlong",
    ("float64", "int64"): "__double_as_longlong",
    ("uint64", "float64"): "__longlong_as_double",
    ("int64", "float64"): "__longlong_as_double",
}


@functools.cache
def _intrinsics() -> dict[int, str]:
    number_of = tvm.target.codegen.llvm_lookup_intrinsic_id
    return {number_of(f"llvm.{name}"): name for name in (*_FUNCTIONS, _FENCE)}


def _call(call: PrimExpr) -> PrimExpr:
    if call.op.name == "tirx.call_llvm_pure_intrin":
        number, *args = call.args
        name, dtype = _intrinsics()[number.value], dtype_of(call)
        if name == _FENCE:
            return args[0]
        return tirx.call_pure_extern(dtype, _FUNCTIONS[name] + "f" * (dtype == "float32"), *args)
    # TVM would cast a pointer to a copy, which C++ does not allow.
    if call.op.name == "tirx.reinterpret" and isinstance(call.ty, tvm.ir.PrimType):
        (source,) = call.args
        function = _BIT_CASTS[dtype_of(source), dtype_of(call)]
        return tirx.call_pure_extern(dtype_of(call), function, source)
    return call


def _number(number: PrimExpr) -> PrimExpr:
    """TVM prints only 15 digits of a float64, and a float16 by a function of NVIDIA's headers."""
    if dtype_of(number) == "float16":
        return tirx.Cast("float16", tirx.FloatImm("float32", number.value))
    if dtype_of(number) != "float64":
        return number
    (bits,) = struct.unpack("q", struct.pack("d", number.value))
    return tirx.call_pure_extern("float64", "__longlong_as_double", tirx.IntImm("int64", bits))


def _cast(cast: PrimExpr) -> PrimExpr:
    """The formulas wrap 64 bits by computing in 128. Unsigned numbers wrap as well."""
    if not dtype_of(cast).endswith("128"):
        return cast
    # In a condition, TVM would fold its own cast of a negative constant, and fail.
    return tirx.call_pure_extern("uint64", "uint64_t", cast.value)


def _arithmetic(node: PrimExpr) -> PrimExpr:
    """Its type follows that of its operands again."""
    return type(node)(node.a, node.b) if dtype_of(node).endswith("128") else node


def _legal(body: Stmt) -> Stmt:
    rewrites = [
        (tvm.ir.Call, _call),
        (tirx.FloatImm, _number),
        (tirx.Cast, _cast),
        ((tirx.Add, tirx.Sub, tirx.Mul), _arithmetic),
    ]
    return tvm_ffi.structural_map(body, rewrites)


@functools.cache
def _target(arch: int) -> Any:
    return tvm.target.Target({"kind": "cuda", "arch": f"sm_{arch}"})


def source_of(program: Program, arch: int) -> str:
    """Empty if a library does all the work. As for the CPU, TVM's simplifier is left out."""
    target, functions = _target(arch), {}
    for number, phase in enumerate(program.phases):
        if phase.threads:
            name = phase_name(number)
            kind = {"global_symbol": name, "calling_conv": _DEVICE_KERNEL_LAUNCH, "target": target}
            if phase.resident > 1:
                kind["tirx.launch_bounds_min_blocks_per_sm"] = phase.resident
            functions[name] = tirx.PrimFunc([program.words], _legal(phase.body)).with_attr(kind)
    if not functions:
        return ""
    module = tirx.transform.LowerIntrin()(tvm.IRModule(functions))
    text: str = tvm.get_global_func("target.build.cuda")(module, target).inspect_source()
    # TVM's own preamble needs headers that take ten times as long to compile as a kernel.
    return f'#include "jtvm.cuh"\n{text[text.index(_FIRST_FUNCTION) :]}'


def build(program: Program, arch: int) -> Binary:
    source = source_of(program, arch)
    return Binary(
        nvrtc.compiled(source, arch) if source else b"",
        tuple((phase.blocks, expr.const(phase.threads)) for phase in program.phases),
        program.workspace_bytes,
    )
