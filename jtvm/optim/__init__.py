"""Optimizers, and the schedulers of their learning rates."""

from jtvm.optim import lr_scheduler
from jtvm.optim.adam import Adam, AdamW
from jtvm.optim.adan import Adan
from jtvm.optim.optimizer import Optimizer, opt_grad
from jtvm.optim.rmsprop import RMSprop
from jtvm.optim.scheduling import LambdaLR, LRScheduler
from jtvm.optim.sgd import SGD

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "Adan",
    "LRScheduler",
    "LambdaLR",
    "Optimizer",
    "RMSprop",
    "lr_scheduler",
    "opt_grad",
]
