"""The schedulers whose rates are a fixed curve over the epochs."""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jtvm.errors import ArgumentError
from jtvm.optim.arguments import number_in, whole_number
from jtvm.optim.optimizer import Optimizer
from jtvm.optim.scheduling import LRScheduler


class _Curve(LRScheduler):
    """The rate is `floor + (base - floor) * factor(epoch)`.

    A step scales the present rate by the factor's change. So several schedulers multiply, and a
    rate that was set by hand is followed.
    """

    _pins_groups = False

    def _factor(self, epoch: float) -> float:
        raise NotImplementedError

    def _floor(self) -> float:
        return 0.0

    def _scaled(self, rates: Iterable[float], factor: float) -> list[float]:
        floor = self._floor()
        return [rate if factor == 1 else floor + (rate - floor) * factor for rate in rates]

    def _from_the_start(self) -> list[float]:
        return self._scaled(self.base_lrs, self._factor(self.last_epoch))

    def get_lr(self) -> list[float]:
        before = self._factor(self.last_epoch - 1) if self.last_epoch >= 1 else 1
        is_resumed = self._step_count == 1 and self.last_epoch > 0
        if is_resumed or not before:
            return self._from_the_start()
        return self._scaled(self.get_last_lr(), self._factor(self.last_epoch) / before)

    def step(self, epoch: float | None = None) -> None:
        self._go_to(epoch, self.get_lr if epoch is None else self._from_the_start)


class StepLR(_Curve):
    """Multiplies by `gamma` every `step_size` epochs."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.step_size = whole_number("StepLR: step_size", step_size, 1)
        self.gamma = number_in("StepLR: gamma", gamma, 0)
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: float) -> float:
        return math.pow(self.gamma, epoch // self.step_size)


class MultiStepLR(_Curve):
    """Multiplies by `gamma` at each of the epochs `milestones`."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int] = (),
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones = sorted(number_in("MultiStepLR: a milestone", m, 0) for m in milestones)
        self.gamma = number_in("MultiStepLR: gamma", gamma, 0)
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: float) -> float:
        return self.gamma ** bisect.bisect_right(self.milestones, epoch)


class ExponentialLR(_Curve):
    """Multiplies by `gamma` at every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = number_in("ExponentialLR: gamma", gamma, 0)
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: float) -> float:
        return math.pow(self.gamma, epoch)


class CosineAnnealingLR(_Curve):
    """Falls to `eta_min` at epoch `T_max` along half a cosine, and then rises again."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0, last_epoch: int = -1
    ) -> None:
        self.T_max = number_in("CosineAnnealingLR: T_max", T_max, 1)
        self.eta_min = number_in("CosineAnnealingLR: eta_min", eta_min, 0)
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: float) -> float:
        return (1 + math.cos(math.pi * epoch / self.T_max)) / 2

    def _floor(self) -> float:
        return self.eta_min


class LinearLR(_Curve):
    """A warm-up: the factor goes from `start_factor` to `end_factor` in `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self.start_factor = number_in("LinearLR: start_factor", start_factor, 0)
        self.end_factor = number_in("LinearLR: end_factor", end_factor, 0)
        self.total_iters = whole_number("LinearLR: total_iters", total_iters, 0)
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: float) -> float:
        if epoch >= self.total_iters:
            return self.end_factor
        return self.start_factor + (self.end_factor - self.start_factor) * epoch / self.total_iters


class SequentialLR(LRScheduler):
    """At each milestone the next of the schedulers takes over, from its own epoch 0."""

    _pins_groups = False
    _unsaved = ("optimizer", "schedulers")

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        self.schedulers = list(schedulers)
        self.milestones = [whole_number("SequentialLR: a milestone", m, 0) for m in milestones]
        if not all(isinstance(s, LRScheduler) and s.optimizer is optimizer for s in schedulers):
            raise ArgumentError("SequentialLR takes LRSchedulers of its own optimizer")
        if len(milestones) != len(schedulers) - 1 or self.milestones != sorted(self.milestones):
            raise ArgumentError(
                f"SequentialLR: {len(schedulers)} schedulers need one milestone fewer, in rising "
                f"order, not {self.milestones}"
            )
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        number = bisect.bisect_right(self.milestones, self.last_epoch)
        self.schedulers[number].step(self.last_epoch - [0, *self.milestones][number])
        return self.get_last_lr()

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "schedulers": [s.state_dict() for s in self.schedulers]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        saved = state.get("schedulers", ())
        if len(saved) != len(self.schedulers):
            raise ArgumentError(
                f"SequentialLR: the state has {len(saved)} schedulers, not {len(self.schedulers)}"
            )
        super().load_state_dict(state)
        for scheduler, own in zip(self.schedulers, saved, strict=True):
            scheduler.load_state_dict(own)
