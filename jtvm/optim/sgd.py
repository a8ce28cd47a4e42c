"""Stochastic gradient descent."""

from __future__ import annotations

from jtvm.ops.fused.updates import (
    HyperParameters,
    MomentumSettings,
    descent_updates,
    momentum_updates,
)
from jtvm.ops.step import Updates
from jtvm.optim.groups import Gradients, Group, Parameters
from jtvm.optim.optimizer import Optimizer


class SGD(Optimizer):
    """With `g = gradient + weight_decay * p`: `v = momentum * v + (1 - dampening) * g`.

    Then `p -= lr * v`, or with `nesterov` `p -= lr * (g + momentum * v)`. The velocities start as
    the first `g`, and are a group's `"values"`.
    """

    def __init__(
        self,
        params: Parameters,
        lr: float,
        momentum: float = 0,
        weight_decay: float = 0,
        dampening: float = 0,
        nesterov: bool = False,
    ) -> None:
        self.momentum = momentum
        self.weight_decay = weight_decay
        self.dampening = dampening
        self.nesterov = nesterov
        super().__init__(params, lr)

    def _settings(self, group: Group) -> MomentumSettings:
        return MomentumSettings(
            self._setting(group, "lr"),
            self._setting(group, "momentum"),
            self._setting(group, "weight_decay"),
            self._setting(group, "dampening"),
            group.get("nesterov", self.nesterov),
        )

    def _prepare(self, group: Group) -> None:
        super()._prepare(group)
        self._slots(group, "values")
        if self._settings(group).momentum:
            self._store_moments(group, "values")

    def _updates(self, group: Group, numbers: HyperParameters, gradients: Gradients) -> Updates:
        settings = self._settings(group)
        if not settings.momentum:
            rows = self._rows(group, gradients)
            return descent_updates(numbers, settings.lr, settings.weight_decay, rows)
        steps = self._step_count(group, self.n_step) if settings.dampening else None
        return momentum_updates(numbers, settings, steps, self._rows(group, gradients, "values"))
