"""The state of the global random generators, to resume a run where it stopped."""

from __future__ import annotations

import operator
import random
from collections.abc import Mapping
from typing import Any

import numpy as np

from jtvm.errors import ArgumentError
from jtvm.runtime.random_state import random_state
from jtvm.runtime.recorder import forbid_reading


def get_rng_state() -> dict[str, Any]:
    """Where the generators that `set_global_seed` seeds are now, as values that `save` takes."""
    forbid_reading()
    key, position = random_state.ahead(0).elements().tolist()
    return {
        "jtvm": {"seed": random_state.seed, "key": key, "position": position},
        "numpy": np.random.get_state(legacy=False),  # noqa: NPY002
        "python": random.getstate(),
    }


def set_rng_state(new_state: Mapping[str, Any]) -> None:
    """Take jtvm's, NumPy's and Python's generators back to a result of `get_rng_state`."""
    before = random.getstate()
    try:
        own = (new_state["jtvm"][name] for name in ("seed", "key", "position"))
        seed, key, position = map(operator.index, own)
        if not 0 <= key < 2**32:
            raise ValueError(f"the key {key} does not fit 32 bits")
        random.setstate(new_state["python"])
        np.random.set_state(new_state["numpy"])  # noqa: NPY002
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        random.setstate(before)
        raise ArgumentError(
            f"set_rng_state takes a result of get_rng_state() ({type(error).__name__}: {error})"
        ) from None
    random_state.restore(seed, key, position)
