"""Optimizers."""

from jtvm.optim.adam import Adam
from jtvm.optim.optimizer import Optimizer, opt_grad
from jtvm.optim.sgd import SGD

__all__ = ["SGD", "Adam", "Optimizer", "opt_grad"]
