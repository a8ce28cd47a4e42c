"""What the compiler does differently for each kind of device."""

from __future__ import annotations

from typing import NamedTuple

from jtvm.schedules.cuda.target import CudaTarget


class Policy(NamedTuple):
    # Sums of products are calls of libraries, which pad for themselves and run no epilogue.
    # Without them, operands are padded, packed and copied for the generated loops.
    calls_libraries: bool
    # Bytes moved cost more than arithmetic: half floats are never stored widened, and a value is
    # computed again unless storing it saves traffic.
    saves_traffic: bool
    # Passes over long rows are launches of their own, so a kernel can have any number.
    fuses_all_passes: bool


_CPU = Policy(calls_libraries=False, saves_traffic=False, fuses_all_passes=False)
_GPU = Policy(calls_libraries=True, saves_traffic=True, fuses_all_passes=True)


def policy_for(gpu: CudaTarget | None) -> Policy:
    return _GPU if gpu else _CPU
