"""The scheduler that watches a metric."""

from __future__ import annotations

import math
from typing import SupportsFloat

from jtvm.errors import ArgumentError
from jtvm.ops.fused.averaging import common_metric
from jtvm.optim.arguments import number_in
from jtvm.optim.optimizer import Optimizer
from jtvm.optim.scheduling import RateKeeper


class ReduceLROnPlateau(RateKeeper):
    """Multiplies by `factor` once a metric has not improved for more than `patience` epochs.

    An improvement must beat the best value by `threshold`, which is a share of it ("rel") or
    absolute ("abs"). The `cooldown` epochs after a cut do not count. No rate goes below `min_lr`,
    or changes by `eps` or less.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        verbose: bool = False,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | list[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        super().__init__(optimizer)
        name = type(self).__name__
        if mode not in ("min", "max"):
            raise ArgumentError(f"{name}: mode is 'min' or 'max', not {mode!r}")
        if threshold_mode not in ("rel", "abs"):
            raise ArgumentError(f"{name}: threshold_mode is 'rel' or 'abs', not {threshold_mode!r}")
        self.mode, self.threshold_mode, self.verbose = mode, threshold_mode, bool(verbose)
        self.factor = number_in(f"{name}: factor", factor, 0, 1)
        self.patience = number_in(f"{name}: patience", patience, 0)
        self.threshold = number_in(f"{name}: threshold", threshold, 0)
        self.cooldown = number_in(f"{name}: cooldown", cooldown, 0)
        self.eps = number_in(f"{name}: eps", eps, 0)
        floors = [
            number_in(f"{name}: min_lr", x, 0) for x in self._for_each_group("min_lr", min_lr)
        ]
        self.min_lr = floors if isinstance(min_lr, list | tuple) else floors[0]
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = 0
        self.cooldown_counter = 0.0

    def step(self, loss: SupportsFloat, epoch: int | None = None) -> None:
        """A Var is read, so call it outside `jit`. Ranks go by the mean of their metrics."""
        value = common_metric("the step of a ReduceLROnPlateau", float(loss))
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        if self._is_better(value):
            self.best, self.num_bad_epochs = value, 0
        else:
            self.num_bad_epochs += 1
        if self.cooldown_counter > 0:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self._cut()
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0

    def _is_better(self, value: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return value < bar if self.mode == "min" else value > bar

    def _cut(self) -> None:
        rates = self.get_last_lr()
        for number, floor in enumerate(self._for_each_group("min_lr", self.min_lr)):
            lower = max(rates[number] * self.factor, floor)
            if rates[number] - lower > self.eps:
                rates[number] = lower
                if self.verbose:
                    print(f"Epoch {self.last_epoch}: the rate of group {number} is now {lower:.4e}")
        self._set_rates(rates)
