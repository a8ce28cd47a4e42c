"""RMSprop."""

from __future__ import annotations

from jtvm.ops.fused.adaptive import RMSpropSettings, rmsprop_updates
from jtvm.ops.fused.updates import HyperParameters
from jtvm.ops.step import Updates
from jtvm.optim.arguments import number_in
from jtvm.optim.groups import Gradients, Group, Parameters
from jtvm.optim.optimizer import Optimizer


class RMSprop(Optimizer):
    """With `g = gradient + weight_decay * p`, and `v` the average of `g * g`:

    `p -= lr * g / (sqrt(v) + eps)`. If `centered`, the square of the average of `g` is taken from
    `v`. With `momentum`, the quotient feeds a velocity. A group keeps them as `"values"`, `"m"`
    and `"velocities"`.
    """

    _moments = ("values", "m", "velocities")

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        eps: float = 1e-8,
        alpha: float = 0.99,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
    ) -> None:
        self.eps = eps
        self.alpha = alpha
        self.weight_decay = weight_decay
        self.momentum = momentum
        self.centered = centered
        super().__init__(params, lr)

    def _settings(self, group: Group) -> RMSpropSettings:
        return RMSpropSettings(
            self._setting(group, "lr"),
            self._setting(group, "eps"),
            number_in("RMSprop: alpha", group.get("alpha", self.alpha), 0, 1),
            self._setting(group, "weight_decay"),
            self._setting(group, "momentum"),
            bool(group.get("centered", self.centered)),
        )

    def _used_moments(self, settings: RMSpropSettings) -> list[str]:
        are_used = True, settings.centered, settings.momentum
        return [name for name, is_used in zip(self._moments, are_used, strict=True) if is_used]

    def _prepare(self, group: Group) -> None:
        super()._prepare(group)
        self._store_moments(group, *self._used_moments(self._settings(group)))

    def _updates(self, group: Group, numbers: HyperParameters, gradients: Gradients) -> Updates:
        settings = self._settings(group)
        rows = self._rows(group, gradients, *self._used_moments(settings))
        return rmsprop_updates(numbers, settings, rows)
