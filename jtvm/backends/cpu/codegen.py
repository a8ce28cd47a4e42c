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
from jtvm.schedules.tir import Builder, Stmt, int64, tirx, tvm

# A virtual machine may hide what its CPU's model name promises.
_X86_FEATURES = {"AVX": "avx", "AVX2": "avx2", "FMA3": "fma", "F16C": "f16c", "AVX512F": "avx512f"}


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


def object_code(parameters: Sequence[Any], body: Stmt, machine: Machine | None = None) -> bytes:
    """TVM's simplifier is left out: it is slow on large bodies, and wrong about floats."""
    target = _llvm_target() if machine is None else _target_for(machine)
    function = tirx.PrimFunc(list(parameters), body).with_attr("global_symbol", SYMBOL)
    module = tvm.IRModule({SYMBOL: function})
    passes = tirx.transform
    with tvm.transform.PassContext(config={"tirx.disable_assert": True}):
        for lowering in (
            passes.BindTarget(target.with_host(target)),
            passes.VectorizeLoop(),
            passes.MakePackedAPI(),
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
