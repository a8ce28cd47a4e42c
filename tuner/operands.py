"""Made-up data for one kernel, in memory like a plan's, and the check of what was written to it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jtvm.backends.cpu.pool import system_block
from jtvm.ir.dtypes import FLOATS, ITEMSIZE, NUMPY
from jtvm.ir.kernel import Order
from jtvm.tuner.uses import Use

# A prime, so that the repeats fall on no stride of the kernel.
_PATTERN_LENGTH = 65521
# Known bytes on both sides of each operand show a write outside it.
MARGIN = 256
_MARGIN_BYTE = 0x5A
# How far results may differ, as a share of the largest. It is set by the narrowest float used.
_TOLERANCES = {"bfloat16": 2e-2, "float16": 3e-3, "float32": 1e-4, "float64": 1e-10}

Snapshot = list[NDArray[Any]]


def _made_up(dtype: str, size: int, seed: int, is_signed: bool) -> NDArray[Any]:
    """Quarters: sums of their products are exact in any order, and a lost term shows."""
    rng, count = np.random.default_rng(seed), min(size, _PATTERN_LENGTH)
    pattern: NDArray[Any]
    if dtype in FLOATS:
        pattern = rng.integers(1, 5, count) / 4
        pattern *= rng.choice([-1, 1], count) if is_signed else 1
    else:
        pattern = rng.integers(0, 2 if dtype == "bool" else 10, count)
    return np.resize(pattern.astype(NUMPY[dtype]), size)


def _unsorted(dtype: str, size: int, seed: int, is_signed: bool) -> NDArray[Any]:
    """A sort is exact for any data, but its time depends on how many different values there are."""
    values = np.random.default_rng(seed).uniform(-is_signed, 1, size)
    if dtype not in FLOATS:
        values = (values * (2 if dtype == "bool" else size)).astype("int64")
    return values.astype(NUMPY[dtype])


class Operands:
    """Indices need no care: gathers and scatters guard their own accesses."""

    def __init__(self, use: Use) -> None:
        kernel, aliases = use.kernel, dict(use.aliases)
        self._specs = {
            n: (operand.dtype, operand.size or 0)
            for n, operand in enumerate(kernel.operands)
            if n not in aliases
        }
        self.blocks = {
            n: system_block(size * ITEMSIZE[dtype] + 2 * MARGIN)
            for n, (dtype, size) in self._specs.items()
        }
        self._arrays = {
            n: np.ndarray(size, NUMPY[dtype], self.blocks[n].memory, MARGIN)
            for n, (dtype, size) in self._specs.items()
        }
        # For each operand, the one whose block it lies in.
        self.owners = owners = [aliases.get(n, n) for n in range(len(kernel.operands))]
        self._written = sorted({owners[store.operand] for store in kernel.stores})
        dtypes = {value.dtype for value in kernel.values} | {o.dtype for o in kernel.operands}
        self._tolerance = max(_TOLERANCES.get(dtype, 0) for dtype in dtypes)
        self._data = _unsorted if isinstance(kernel.along_row, Order) else _made_up
        self._initial: dict[int, NDArray[Any]] = {}

    def fill(self, is_signed: bool) -> None:
        for n, (dtype, size) in self._specs.items():
            self.blocks[n].memory[:MARGIN] = self.blocks[n].memory[-MARGIN:] = _MARGIN_BYTE
            self._arrays[n][:] = self._initial[n] = self._data(dtype, size, n, is_signed)

    def reset(self) -> None:
        """Undo what kernels wrote."""
        for n in self._written:
            self._arrays[n][:] = self._initial[n]

    def results(self) -> Snapshot:
        return [self._arrays[n].copy() for n in self._written]

    def fault(self, expected: Sequence[NDArray[Any]]) -> str | None:
        """How the memory differs from what a right kernel leaves, if it does."""
        for n, block in self.blocks.items():
            margins = np.concatenate([block.memory[:MARGIN], block.memory[-MARGIN:]])
            if (margins != _MARGIN_BYTE).any():
                return f"wrote outside operand {n}"
            if n not in self._written and not _is_identical(self._arrays[n], self._initial[n]):
                return f"changed its input, operand {n}"
        for n, wanted in zip(self._written, expected, strict=True):
            got = self._arrays[n]
            if _is_identical(got, wanted):
                continue
            if self._specs[n][0] not in FLOATS or not _is_close(got, wanted, self._tolerance):
                return f"disagrees with the default in operand {n}"
        return None


def is_finite(results: Snapshot) -> bool:
    return all(np.isfinite(result).all() for result in results)


def _is_identical(a: NDArray[Any], b: NDArray[Any]) -> bool:
    bits = f"u{a.itemsize}"
    return np.array_equal(a.view(bits), b.view(bits))


def _is_close(got: NDArray[Any], wanted: NDArray[Any], tolerance: float) -> bool:
    got, wanted = (x.astype("float32") if x.itemsize < 4 else x for x in (got, wanted))
    largest = np.max(np.abs(wanted), where=np.isfinite(wanted), initial=0)
    return bool(np.allclose(got, wanted, rtol=0, atol=tolerance * largest, equal_nan=True))
