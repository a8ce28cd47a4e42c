"""Adan: adaptive Nesterov momentum."""

from __future__ import annotations

from jtvm.ops.fused.adaptive import AdanSettings, adan_updates
from jtvm.ops.fused.updates import HyperParameters
from jtvm.ops.step import Updates
from jtvm.optim.arguments import decay_rates
from jtvm.optim.groups import Gradients, Group, Parameters
from jtvm.optim.optimizer import Optimizer
from jtvm.var import Var
from jtvm.var.handle import InParts


class Adan(Optimizer):
    """With `c = g - pre_grad`: `m`, `d` and `v` average `g`, `c` and `(g + b2 * c) ** 2`.

    After Adam's corrections, `p = (p - lr * (m + b2 * d) / (sqrt(v) + eps)) / (1 + lr *
    weight_decay)`. A group keeps them by those names, and `pre_grad` starts as zero. A positive
    `max_grad_norm` first clips the gradients of all the groups together.
    """

    _moments = ("m", "d", "v", "pre_grad")

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float, float] = (0.98, 0.92, 0.99),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        max_grad_norm: float = 0.0,
    ) -> None:
        self.betas = betas
        self.eps = eps
        self.weight_decay = weight_decay
        self.max_grad_norm = max_grad_norm
        super().__init__(params, lr)

    def step(self, loss: Var | InParts | None = None, retain_graph: bool = False) -> None:
        limits = [self._setting(group, "max_grad_norm") for group in self.param_groups]
        if any(limits):
            if loss is not None:
                self.backward(loss, retain_graph)
            self.clip_grad_norm(min(filter(None, limits)))
            loss = None
        super().step(loss, retain_graph)

    def _settings(self, group: Group) -> AdanSettings:
        numbers = [self._setting(group, name) for name in ("lr", "eps", "weight_decay")]
        return AdanSettings(*numbers, *decay_rates("Adan", group.get("betas", self.betas), 3))

    def _prepare(self, group: Group) -> None:
        super()._prepare(group)
        self._settings(group)
        self._setting(group, "max_grad_norm")
        self._store_moments(group, *self._moments)
        self._step_count(group)

    def _updates(self, group: Group, numbers: HyperParameters, gradients: Gradients) -> Updates:
        rows = self._rows(group, gradients, *self._moments)
        return adan_updates(numbers, self._settings(group), self._step_count(group), rows)
