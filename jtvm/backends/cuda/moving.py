"""Copies a tensor from one layout to another, on its GPU."""

from __future__ import annotations

import functools

from jtvm.backends.buffer import Buffer
from jtvm.backends.calls import ZERO_SLOT, Call, Word
from jtvm.backends.cuda import kernel_cache
from jtvm.backends.cuda.gpu import Gpu
from jtvm.backends.cuda.launch import Launches
from jtvm.ir.dtypes import ITEMSIZE
from jtvm.ir.layout import Layout
from jtvm.schedules.cuda.templates import generating
from jtvm.schedules.loops import moving_kernel

_SOURCE_SLOT, _TARGET_SLOT = ZERO_SLOT + 1, ZERO_SLOT + 2


def move(gpu: Gpu, source: Buffer, target: Buffer) -> None:
    """Just one of the two is row-major."""
    layout = source.layout or target.layout
    launches = _compiled(gpu, layout, ITEMSIZE[source.dtype], target.layout is None)
    launches.table[_SOURCE_SLOT], launches.table[_TARGET_SLOT] = source.address, target.address
    launches.run(0, 0, 1)


@functools.lru_cache(256)
def _compiled(gpu: Gpu, layout: Layout, itemsize: int, is_to_row_major: bool) -> Launches:
    kernel = moving_kernel(layout, itemsize, is_to_row_major)
    schedule, sizes = generating(kernel).schedule(kernel, gpu.target, {})
    (loaded,) = kernel_cache.load_kernels([schedule], gpu)
    words = [Word(_SOURCE_SLOT), Word(_TARGET_SLOT), Word(ZERO_SLOT)]
    call = Call(loaded, words, [Word(ZERO_SLOT, size) for size in sizes])
    return Launches(gpu, [call], _TARGET_SLOT + 1, [schedule])
