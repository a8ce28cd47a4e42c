"""The data that programs start from. Both sides make it from the same call."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from jtvm.ir.dtypes import FLOATS, NUMPY

Kind = Literal["", "coarse", "wild", "distinct", "rising", "matrix", "symmetric"]
_SPECIAL = [np.nan, np.inf, -np.inf, -0.0, 0.0]


def values(
    dtype: str,
    shape: Sequence[int],
    seed: int | Sequence[int],
    low: float = -2,
    high: float = 2,
    kind: Kind = "",
) -> NDArray[Any]:
    """From `low` to `high`, both included.

    `coarse` values often tie, `wild` ones have NaN and infinities among them, and `distinct` ones
    are integers that do not repeat along the last axis. A `matrix` is well conditioned.
    """
    rng = np.random.default_rng(seed)
    drawn: NDArray[Any]
    if kind == "distinct":
        drawn = rng.random([*shape[:-1], int(high) + 1]).argsort(-1)[..., : shape[-1]]
    elif dtype == "bool":
        drawn = rng.random(shape) < 0.5
    elif dtype not in FLOATS:
        least = max(int(np.ceil(low)), np.iinfo(dtype).min)
        most = max(min(int(high), np.iinfo(dtype).max), least)
        drawn = rng.integers(least, most, shape, endpoint=True)
    else:
        drawn = _floats(rng, shape, low, high, kind)
    return (np.sort(drawn) if kind == "rising" else drawn).astype(NUMPY[dtype])


def _floats(
    rng: np.random.Generator, shape: Sequence[int], low: float, high: float, kind: Kind
) -> NDArray[Any]:
    drawn = rng.uniform(low, high, shape)
    if kind in ("coarse", "rising"):
        return np.clip(np.round(2 * drawn) / 2, low, high)
    if kind == "wild":
        share = min(0.3, 3 / max(drawn.size, 1) ** 0.75)
        return np.where(rng.random(shape) < share, rng.choice(_SPECIAL, shape), drawn)
    if kind == "symmetric":
        drawn = (drawn + drawn.swapaxes(-1, -2)) / 2
    if kind in ("matrix", "symmetric"):
        rows, columns = shape[-2:]
        return drawn / (4 * max(rows, columns, 1)) + np.eye(rows, columns) * np.arange(
            1, columns + 1
        )
    return drawn
