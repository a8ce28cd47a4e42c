"""The base of the schedulers, which change an optimizer's learning rates between steps."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from jtvm.errors import ArgumentError, DTypeError
from jtvm.optim.arguments import number_in, whole_number
from jtvm.optim.optimizer import Optimizer, checked_optimizer


class RateKeeper:
    """Reads and sets an optimizer's rates, and saves its own attributes."""

    # Whether each group gets an `"lr"`, or those that have none go on following `optimizer.lr`.
    _pins_groups: ClassVar[bool] = False
    _unsaved: ClassVar[tuple[str, ...]] = ("optimizer",)

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = checked_optimizer(type(self).__name__, optimizer)

    def get_last_lr(self) -> list[float]:
        """The rate that each group has now."""
        return [float(g.get("lr", self.optimizer.lr)) for g in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        """Plain values: the scheduler's attributes, and the present `"rates"`."""
        own = {name: value for name, value in vars(self).items() if name not in self._unsaved}
        return {**copy.deepcopy(own), "rates": self.get_last_lr()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from there. The optimizer gets the rates that it had."""
        names = [*(name for name in vars(self) if name not in self._unsaved), "rates"]
        if missing := [name for name in names if name not in state]:
            raise ArgumentError(f"{type(self).__name__}: the state lacks {', '.join(missing)}")
        self._set_rates(state["rates"])
        taken = (name for name in state if name not in (*self._unsaved, "rates"))
        vars(self).update({name: copy.deepcopy(state[name]) for name in taken})

    def _for_each_group(self, name: str, values: Any) -> list[Any]:
        count = len(self.optimizer.param_groups)
        listed = list(values) if isinstance(values, list | tuple) else [values] * count
        if len(listed) != count:
            raise ArgumentError(
                f"{type(self).__name__}: there are {len(listed)} {name} for {count} groups"
            )
        return listed

    def _set_rates(self, given: Sequence[Any]) -> None:
        name, groups = f"{type(self).__name__}: a rate", self.optimizer.param_groups
        rates = [number_in(name, rate, 0) for rate in self._for_each_group("rates", list(given))]
        pairs = list(zip(groups, rates, strict=True))
        if not self._pins_groups:
            self.optimizer.lr = next((lr for g, lr in pairs if "lr" not in g), self.optimizer.lr)
        for group, rate in pairs:
            if self._pins_groups or "lr" in group or rate != self.optimizer.lr:
                group["lr"] = rate


class LRScheduler(RateKeeper):
    """A subclass gives `get_lr()`: the rate of each group, from `last_epoch` and `base_lrs`.

    Making one sets the rates of epoch `last_epoch + 1`, and each `step()` those of the next.
    """

    _pins_groups: ClassVar[bool] = True

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        super().__init__(optimizer)
        self.last_epoch: float = whole_number(f"{type(self).__name__}: last_epoch", last_epoch, -1)
        self.base_lrs: list[float] = []
        self._step_count = 0
        self.step()

    def get_lr(self) -> list[float]:
        """Each group's rate, from `base_lrs` and `last_epoch`. A subclass defines it."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr")

    def step(self, epoch: float | None = None) -> None:
        """Go to the next epoch, or to the one that is named."""
        self._go_to(epoch, self.get_lr)

    def _go_to(self, epoch: float | None, rates: Callable[[], list[float]]) -> None:
        if epoch is not None:
            number = number_in(f"{type(self).__name__}: an epoch", epoch, 0)
            epoch = int(number) if number.is_integer() else number
        # A group that was added since counts from the rate that it has now.
        pairs = list(zip(self.optimizer.param_groups, self.get_last_lr(), strict=True))
        self.base_lrs += [g.setdefault("initial_lr", lr) for g, lr in pairs[len(self.base_lrs) :]]
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._step_count += 1
        self._set_rates(rates())


class LambdaLR(LRScheduler):
    """The first rate times `lr_lambda(epoch)`. A list has a function for each group."""

    _unsaved = ("optimizer", "lr_lambdas")

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[Any], float] | Sequence[Callable[[Any], float]],
        last_epoch: int = -1,
    ) -> None:
        self.optimizer = checked_optimizer("LambdaLR", optimizer)
        self.lr_lambdas = self._for_each_group("functions", lr_lambda)
        if not all(map(callable, self.lr_lambdas)):
            raise DTypeError(f"LambdaLR: lr_lambda is a function of the epoch, not {lr_lambda!r}")
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        pairs = zip(self.base_lrs, self._for_each_group("functions", self.lr_lambdas), strict=True)
        return [base * function(self.last_epoch) for base, function in pairs]
