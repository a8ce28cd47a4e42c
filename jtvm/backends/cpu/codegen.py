"""TIR to object code, through LLVM. Only a miss in the kernel cache imports this module."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from jtvm.backends.binary import SYMBOL, Binary
from jtvm.backends.cpu.host import features
from jtvm.backends.cpu.loader import loads_objects
from jtvm.disk.nameless import passing_file
from jtvm.schedules.cpu.program import Program
from jtvm.schedules.tir import Builder, Stmt, int64, load, tirx, tvm, with_llvm_ir

# A virtual machine may hide what its CPU's model name promises.
_X86_FEATURES = {"AVX": "avx", "AVX2": "avx2", "FMA3": "fma", "F16C": "f16c", "AVX512F": "avx512f"}

# TVM adds weak conversions of float16 in software to every module, which take a fifth of a kernel's
# compile time. Nothing calls them on a CPU that converts by itself, so these take their names.
_NO_SOFT_HALVES = """
@__truncsfhf2 = hidden constant i8 0
@__extendhfsf2 = hidden constant i8 0
"""

# A CPU in LLVM's terms: "mcpu", and "mtriple" and "mattr" where needed.
Machine = Mapping[str, Any]


def _target_for(machine: Machine) -> Any:
    # Level 3 gives kernels no faster, and can take many seconds to unroll a small loop nest.
    return tvm.target.Target({"kind": "llvm", "opt-level": 2, **machine})


@functools.cache
def _llvm_target() -> Any:
    description: dict[str, Any] = {"mcpu": tvm.target.codegen.llvm_get_system_cpu()}
    if "SSE2" in features():
        present = features()
        switches = [
            ("+" if ours in present else "-") + llvm for ours, llvm in _X86_FEATURES.items()
        ]
        description["mattr"] = [*switches, "-prefer-256-bit"]
    return _target_for(description)


def _packed_function(parameters: Sequence[Any], body: Stmt) -> Any:
    """A function of integers in TVM's calling convention, where each is a type and then a value.

    TVM's `MakePackedAPI` puts the body in a function of its own, which LLVM optimises twice.
    """
    pointer = tvm.ir.PointerType(tvm.ir.PrimType("int64"), "global")
    own, arguments, result = (tirx.Var(name, pointer) for name in ("own", "arguments", "result"))
    builder = Builder()
    words = builder.memory(tirx.reinterpret("int64", arguments), "int64")
    for number, parameter in enumerate(parameters):
        builder.emit(tirx.Bind(parameter, load(words, 2 * number + 1)))
    builder.emit(body)
    signature = [own, arguments, tirx.Var("count", "int32"), result]
    function = tirx.PrimFunc(signature, builder.result(), tvm.ir.PrimType("int32"))
    return function.with_attr("global_symbol", f"__tvm_ffi_{SYMBOL}")


def object_code(parameters: Sequence[Any], body: Stmt, machine: Machine | None = None) -> bytes:
    """TVM's simplifier is left out: it is slow on large bodies, and wrong about floats."""
    target = _llvm_target() if machine is None else _target_for(machine)
    if machine is None and "F16C" in features():
        body = with_llvm_ir(_NO_SOFT_HALVES, body)
    module = tvm.IRModule({SYMBOL: _packed_function(parameters, body)})
    passes = tirx.transform
    with tvm.transform.PassContext(config={"tirx.disable_assert": True}):
        for lowering in (
            passes.BindTarget(target.with_host(target)),
            passes.VectorizeLoop(),
            passes.SkipAssert(),
            passes.LowerTVMBuiltin(),
            passes.LowerIntrin(),
        ):
            module = lowering(module)
    library = tvm.get_global_func("target.build.llvm")(module, target)
    with passing_file() as path:
        library.write_to_file(str(path), "o" if machine or loads_objects() else "ll")
        return path.read_bytes()


def build(program: Program, machine: Machine | None = None) -> Binary:
    """For the host, unless another machine is given."""
    builder = Builder()
    for number, phase in enumerate(program.phases):
        with builder.when(len(program.phases) == 1 or tirx.EQ(program.phase_number, int64(number))):
            builder.emit(phase.body)
    return Binary(
        object_code(program.parameters, builder.result(), machine),
        tuple((phase.count, phase.work) for phase in program.phases),
        program.workspace_bytes,
        program.scratch_bytes,
    )
