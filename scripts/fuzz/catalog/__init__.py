"""How to call each public operator, and PyTorch for the same answer. A module is a family."""

from scripts.fuzz.catalog import (
    blocks,
    changing,
    elementwise,
    images,
    layers,
    library,
    matrices,
    meta,
    ordering,
    products,
    reductions,
    selecting,
    shapes,
    sources,
)
from scripts.fuzz.catalog.entries import ENTRIES, Entry

__all__ = ["ENTRIES", "FAMILIES", "Entry"]

# With how often a program that has the family draws from it.
FAMILIES = {
    module.__name__: weight
    for module, weight in [
        (elementwise, 8),
        (shapes, 4),
        (reductions, 3),
        (products, 3),
        (selecting, 3),
        (layers, 3),
        (images, 3),
        (blocks, 3),
        (changing, 2),
        (meta, 1.5),
        (library, 1.5),
        (ordering, 1.2),
        (sources, 1),
        (matrices, 0.8),
    ]
}
