"""Whether two frameworks did the same training.

Losses are compared step by step. A weight is compared by its distance from the reference's, as a
share of how far training moved the reference's. Ten steps move a weight by a small part of its
size, so a bound relative to that size would also pass a weight that was never updated.
"""

from dataclasses import dataclass

import numpy as np

from scripts.benchmark.workloads import Array, Weights

CHECKED_STEPS = 10
# A shift that the next batch norm removes has no gradient, and moves by rounding alone. So every
# weight counts as having moved by at least this share of its size.
LEAST_MOVE = 1e-5


@dataclass(frozen=True)
class Tolerance:
    loss: float
    weight: float


TOLERANCES = {
    "tiny": Tolerance(loss=1e-5, weight=1e-3),
    "norm": Tolerance(loss=1e-5, weight=1e-3),
    # Rounding can flip a ReLU whose input is nearly zero. One flip moves an update by about 0.2%.
    "mlp": Tolerance(loss=1e-5, weight=1e-2),
    # Here many flip: PyTorch's own two layouts end 1.4% apart. The losses stay a sharp test.
    "resnet18": Tolerance(loss=1e-4, weight=1e-1),
    # The gradient of the keys' bias is zero but for rounding, which Adam scales up to about 0.5%.
    "gpt": Tolerance(loss=1e-5, weight=3e-2),
    # These two have ReLUs that flip as well.
    "mobilenet": Tolerance(loss=1e-4, weight=1e-1),
    "unet": Tolerance(loss=1e-4, weight=3e-2),
    "lstm": Tolerance(loss=1e-5, weight=1e-3),
}


@dataclass(frozen=True)
class Outcome:
    losses: list[float]
    weights: Weights


@dataclass(frozen=True)
class Agreement:
    loss_error: float
    weight_error: float
    worst_weight: str
    agrees: bool


def compare(
    outcome: Outcome, reference: Outcome, initial: Weights, tolerance: Tolerance
) -> Agreement:
    loss_error = max(
        _share(abs(loss - expected), abs(expected))
        for loss, expected in zip(outcome.losses, reference.losses, strict=True)
    )
    weight_error, worst_weight = max(
        (_weight_error(outcome.weights.get(name), reference.weights[name], start), name)
        for name, start in initial.items()
    )
    agrees = loss_error <= tolerance.loss and weight_error <= tolerance.weight
    return Agreement(loss_error, weight_error, worst_weight, agrees)


def largest_error(actual: Array, expected: Array) -> float:
    """As a share of the largest expected element. Never NaN."""
    if actual.shape != expected.shape:
        return np.inf
    return _share(float(np.abs(actual - expected).max()), float(np.abs(expected).max()))


def _weight_error(actual: Array | None, expected: Array, start: Array) -> float:
    if actual is None or actual.shape != expected.shape:
        return np.inf
    moved = max(np.linalg.norm(expected - start), LEAST_MOVE * np.linalg.norm(start))
    return _share(float(np.linalg.norm(actual - expected)), float(moved))


def _share(error: float, scale: float) -> float:
    """`error / scale`, but never NaN, which `max` could pass over."""
    if error == 0:
        return 0.0
    return error / scale if np.isfinite(error) and scale > 0 else np.inf
