"""Whether two frameworks did the same training.

Losses are compared step by step. A weight is compared by its distance from the reference's, as a
share of how far training moved the reference's. Ten steps move a weight by a small part of its
size, so a bound relative to that size would also pass a weight that was never updated.

In bfloat16 most steps are too small to change a weight at all, and one rounding is as large as all
its training. So there the optimizers' momenta are compared too, which shows a wrong gradient.
"""

from dataclasses import dataclass, replace

import numpy as np

from scripts.benchmark.workloads import MOMENTUM, Array, Weights, Workload

CHECKED_STEPS = 10
# A shift that the next batch norm removes has no gradient, and moves by rounding alone. So every
# weight counts as having moved by at least this share of its size.
LEAST_MOVE = 1e-5


@dataclass(frozen=True)
class Tolerance:
    loss: float
    weight: float
    least_move: float = LEAST_MOVE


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
# A GPU's libraries add in other orders, and may choose Winograd's or an FFT's convolution.
LEAST_LOSS_ON_A_GPU = 1e-4
# The loss itself has only 8 bits. On the CPU, mlp, norm and gpt end up to 10% from PyTorch's.
IN_BFLOAT16 = Tolerance(loss=2e-2, weight=0.25, least_move=2**-8)
WITH_TF32 = Tolerance(loss=5e-3, weight=0.25, least_move=2**-11)
# With so few bits, so many ReLUs flip in a deep network that resnet18 ends 48% from PyTorch's.
MANY_FLIPS = dict.fromkeys(("resnet18", "mobilenet", "unet"), 0.8)
# Rounding is all the gradient of the keys' bias, and of a shift before a batch norm. With so few
# bits Adam moves the first by full steps, and the second's momentum is noise. They are left out.
ONLY_ROUNDING = ("qkv.bias", f"project.norm.bias{MOMENTUM}")


def tolerance_for(workload: Workload) -> Tolerance:
    setup, usual = workload.setup, TOLERANCES[workload.name]
    if setup.dtype == "bfloat16" or setup.allows_tf32:
        coarse = WITH_TF32 if setup.allows_tf32 else IN_BFLOAT16
        return replace(coarse, weight=MANY_FLIPS.get(workload.name, coarse.weight))
    if setup.device == "cpu":
        return usual
    return replace(usual, loss=max(usual.loss, LEAST_LOSS_ON_A_GPU))


def initial_state(workload: Workload) -> Weights:
    """All that is compared, as it is before the first step."""
    state, setup = workload.weights(), workload.setup
    if setup.dtype == "bfloat16":
        from ml_dtypes import bfloat16

        state = {name: x.astype(bfloat16).astype("float32") for name, x in state.items()}
        state |= {n + MOMENTUM: np.zeros_like(x) for n, x in state.items() if "running" not in n}
    elif not setup.allows_tf32:
        return state
    return {name: x for name, x in state.items() if not name.endswith(ONLY_ROUNDING)}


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
    found, least = outcome.weights, tolerance.least_move
    weight_error, worst_weight = max(
        (_weight_error(found.get(name), reference.weights[name], start, least), name)
        for name, start in initial.items()
    )
    agrees = loss_error <= tolerance.loss and weight_error <= tolerance.weight
    return Agreement(loss_error, weight_error, worst_weight, agrees)


def largest_error(actual: Array, expected: Array) -> float:
    """As a share of the largest expected element. Never NaN."""
    if actual.shape != expected.shape:
        return np.inf
    return _share(float(np.abs(actual - expected).max()), float(np.abs(expected).max()))


def _weight_error(actual: Array | None, expected: Array, start: Array, least_move: float) -> float:
    if actual is None or actual.shape != expected.shape:
        return np.inf
    moved = max(np.linalg.norm(expected - start), least_move * np.linalg.norm(start))
    return _share(float(np.linalg.norm(actual - expected)), float(moved))


def _share(error: float, scale: float) -> float:
    """`error / scale`, but never NaN, which `max` could pass over."""
    if error == 0:
        return 0.0
    return error / scale if np.isfinite(error) and scale > 0 else np.inf
