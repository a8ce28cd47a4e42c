"""Copies a tensor from one layout to another: a large one with a kernel, on all threads."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jtvm.backends.calls import ZERO_SLOT, Call, Word
from jtvm.backends.cpu import kernel_cache
from jtvm.backends.cpu.host import host_target
from jtvm.backends.cpu.launch import CallSequence
from jtvm.backends.cpu.pool import Pool, capacity_for
from jtvm.ir.layout import Layout
from jtvm.schedules.cpu.rows_template import Rows
from jtvm.schedules.cpu.transpose_template import Transpose
from jtvm.schedules.loops import collapsed, for_every_size, moving_kernel
from jtvm.schedules.template import Schedule

# NumPy moves less than this, so that reading a small value never compiles.
_SMALLEST_COMPILED_MOVE = 1 << 17
_SOURCE_SLOT, _TARGET_SLOT = ZERO_SLOT + 1, ZERO_SLOT + 2


def move(
    source: NDArray[Any], old: Layout | None, target: NDArray[Any], new: Layout | None, pool: Pool
) -> None:
    """Between flat arrays, just one of which is row-major. The caller holds the plans' lock."""
    layout = old or new
    assert layout is not None
    if source.size < _SMALLEST_COMPILED_MOVE:
        _digits(target, new, layout)[...] = _digits(source, old, layout)
        return
    calls = _compiled(layout, source.itemsize, new is None)
    calls.table[_SOURCE_SLOT], calls.table[_TARGET_SLOT] = source.ctypes.data, target.ctypes.data
    scratch = pool.take(capacity_for(calls.scratch_bytes))
    try:
        calls.run(scratch.address, 0, 1)
    finally:
        pool.give_back(scratch)


def _digits(flat: NDArray[Any], own: Layout | None, layout: Layout) -> NDArray[Any]:
    """A view with an axis for each digit of `layout`. The array has that layout, or none."""
    strides = [stride * flat.itemsize for stride in own.strides] if own else None
    return np.ndarray(layout.extents, flat.dtype, flat.view("uint8"), 0, strides)


@functools.lru_cache(256)
def _compiled(layout: Layout, itemsize: int, is_to_row_major: bool) -> CallSequence:
    """Sizes are arguments, so that a few kernels serve every shape."""
    kernel = moving_kernel(layout, itemsize, is_to_row_major)
    template, target = Transpose() if Transpose().takes(kernel) else Rows(), host_target()
    kernel = collapsed(kernel)
    config = tuple(sorted(template.default(kernel, target).items()))
    general, sizes = for_every_size(kernel)
    (loaded,) = kernel_cache.load_kernels([Schedule(template, general, config)])
    words = [Word(_SOURCE_SLOT), Word(_TARGET_SLOT), Word(ZERO_SLOT)]
    call = Call(loaded, words, [Word(ZERO_SLOT, size) for size in sizes])
    return CallSequence(kernel_cache.load_driver(), [call], _TARGET_SLOT + 1, target.threads)
