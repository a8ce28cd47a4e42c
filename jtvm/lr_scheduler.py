"""The schedulers of learning rates, where Jittor has them."""

from jtvm.optim.curves import (
    CosineAnnealingLR,
    ExponentialLR,
    LinearLR,
    MultiStepLR,
    SequentialLR,
    StepLR,
)
from jtvm.optim.plateau import ReduceLROnPlateau
from jtvm.optim.scheduling import LambdaLR, LRScheduler

__all__ = [
    "CosineAnnealingLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]
