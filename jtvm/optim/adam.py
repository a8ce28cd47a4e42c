"""Adam."""

from __future__ import annotations

from jtvm.errors import ArgumentError
from jtvm.ops.fused.updates import AdamSettings, HyperParameters, adam_updates
from jtvm.ops.step import Updates
from jtvm.optim.optimizer import Gradients, Group, Optimizer, Parameters


class Adam(Optimizer):
    """With `g = gradient + weight_decay * p`, `m` averages `g` and `v` averages `g * g`.

    Step `n` is `p -= lr * m / (1 - b1**n) / (sqrt(v / (1 - b2**n)) + eps)`. A group keeps them as
    `"m"`, `"values"` and `"step"`.
    """

    def __init__(
        self,
        params: Parameters,
        lr: float,
        eps: float = 1e-8,
        betas: tuple[float, float] = (0.9, 0.999),
        weight_decay: float = 0,
    ) -> None:
        self.eps = eps
        self.betas = betas
        self.weight_decay = weight_decay
        super().__init__(params, lr)

    def _settings(self, group: Group) -> AdamSettings:
        betas = group.get("betas", self.betas)
        try:
            beta1, beta2 = map(float, betas)
        except (TypeError, ValueError):
            raise ArgumentError(f"Adam: betas are two numbers, not {betas!r}") from None
        if not (0 <= beta1 < 1 and 0 <= beta2 < 1):
            raise ArgumentError(f"Adam: betas are at least 0 and less than 1, not {betas!r}")
        lr, eps = self._setting(group, "lr"), self._setting(group, "eps")
        return AdamSettings(lr, eps, beta1, beta2, self._setting(group, "weight_decay"))

    def _prepare(self, group: Group) -> None:
        super()._prepare(group)
        self._settings(group)
        self._store_moments(group, "m", "values")
        self._step_count(group)

    def _updates(self, group: Group, numbers: HyperParameters, gradients: Gradients) -> Updates:
        rows = self._rows(group, gradients, "m", "values")
        return adam_updates(numbers, self._settings(group), self._step_count(group), rows)
