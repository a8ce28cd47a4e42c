"""Adam and AdamW."""

from __future__ import annotations

from jtvm.ops.fused.adaptive import AdamSettings, adam_updates
from jtvm.ops.fused.updates import HyperParameters
from jtvm.ops.step import Updates
from jtvm.optim.arguments import decay_rates
from jtvm.optim.groups import Gradients, Group, Parameters
from jtvm.optim.optimizer import Optimizer


class Adam(Optimizer):
    """With `g = gradient + weight_decay * p`, `m` averages `g` and `v` averages `g * g`.

    Step `n` is `p -= lr * m / (1 - b1**n) / (sqrt(v / (1 - b2**n)) + eps)`. A group keeps them as
    `"m"`, `"values"` and `"step"`.
    """

    _is_decoupled = False

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        eps: float = 1e-8,
        betas: tuple[float, float] = (0.9, 0.999),
        weight_decay: float = 0,
    ) -> None:
        self.eps = eps
        self.betas = betas
        self.weight_decay = weight_decay
        super().__init__(params, lr)

    def _settings(self, group: Group) -> AdamSettings:
        beta1, beta2 = decay_rates(type(self).__name__, group.get("betas", self.betas), 2)
        lr, eps = self._setting(group, "lr"), self._setting(group, "eps")
        return AdamSettings(
            lr, eps, beta1, beta2, self._setting(group, "weight_decay"), self._is_decoupled
        )

    def _prepare(self, group: Group) -> None:
        super()._prepare(group)
        self._settings(group)
        self._store_moments(group, "m", "values")
        self._step_count(group)

    def _updates(self, group: Group, numbers: HyperParameters, gradients: Gradients) -> Updates:
        rows = self._rows(group, gradients, "m", "values")
        return adam_updates(numbers, self._settings(group), self._step_count(group), rows)


class AdamW(Adam):
    """Adam whose weight decay is no part of the gradient: first `p *= 1 - lr * weight_decay`."""

    _is_decoupled = True
