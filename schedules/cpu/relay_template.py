"""The `relay` template: a library computes the kernel's sum, and generated loops do the rest."""

from __future__ import annotations

from collections.abc import Sequence

from jtvm.ir.kernel import Kernel
from jtvm.schedules.cpu.target import CpuTarget
from jtvm.schedules.patterns import match_of
from jtvm.schedules.patterns.operations import Matmul
from jtvm.schedules.template import Template


class Relay(Template):
    """Matrix products and convolutions. `jtvm.backends.relay` says if a library can run one."""

    name = "relay"
    emitter = "jtvm.schedules.cpu.relay_call"
    # The library has read its inputs before anything is stored, unless all that is stored is the
    # sum itself, which lies on top of no input.
    can_overwrite = True

    def takes(self, kernel: Kernel) -> bool:
        return match_of(kernel) is not None

    def prepare(self, kernel: Kernel) -> tuple[Kernel, tuple[int, ...]]:
        return kernel, ()

    def default(self, kernel: Kernel, target: CpuTarget) -> dict[str, int]:
        return {"relay0": 1}

    def space(self, kernel: Kernel, target: CpuTarget) -> dict[str, Sequence[int]]:
        return {"relay0": (1,)}

    def library_key(self, kernel: Kernel) -> str | None:
        match = match_of(kernel)
        assert match is not None
        operation = match.operation
        name = "matmul" if isinstance(operation, Matmul) else operation.direction
        traits = "".join(f"«{trait}:{value}" for trait, value in match.traits)
        return f"mkl_{name}«T:{operation.dtype}{traits}«JIT:1"


RELAY = Relay()
