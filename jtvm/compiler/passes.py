"""The passes that `exclude_pass` can turn off. A plan is right without any of them."""

from __future__ import annotations

from typing import NamedTuple


class Passes(NamedTuple):
    """Which of them run."""

    # Equal nodes become one, and so do chains of views.
    simplify: bool = True
    # The spellings of a contraction are brought to one form.
    products: bool = True
    # A scatter becomes a gather.
    inversion: bool = True
    # An elementwise result is computed inside its readers.
    materialise: bool = True
    # A sum of products is marked for the contraction's template.
    contractions: bool = True
    # A result takes the order in memory that suits its kernels.
    layouts: bool = True
    # Stages share a kernel.
    fusion: bool = True
    # State is overwritten, and temporaries share memory.
    memory: bool = True
    # The kernels around a large batched product take it slice by slice.
    sweeps: bool = True
    # On a GPU, a scatter sums what it can before it issues an atomic.
    atomic_tuner: bool = True


def passes_without(excluded: str) -> Passes:
    """`excluded` has names between commas, or `*` for all. Other names are those of no pass."""
    names = {name.strip() for name in excluded.split(",")}
    # Jittor's name for it.
    if "atomic" in names:
        names.add("atomic_tuner")
    return Passes(*(names.isdisjoint({name, "*"}) for name in Passes._fields))
