"""Dynamic loss scaling, which keeps small float16 gradients from rounding to zero."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from jtvm import ops
from jtvm.errors import ArgumentError, DTypeError, GradientError
from jtvm.ops.fused import loss_scaling
from jtvm.ops.fused.loss_scaling import LEAST_SCALE, MOST_SCALE
from jtvm.ops.fused.state import setting_var
from jtvm.ops.step import commit, run_effects
from jtvm.optim.arguments import number_in, whole_number
from jtvm.optim.optimizer import Optimizer, checked_optimizer
from jtvm.var import Var
from jtvm.var.handle import InParts

_KEYS = ("scale", "growth_factor", "backoff_factor", "growth_interval", "_growth_tracker")


class GradScaler:
    """Multiplies the loss by a scale, and divides the gradients by it before they are applied.

    A step whose gradients overflow changes nothing, and multiplies the scale by `backoff_factor`.
    `growth_interval` good steps in a row multiply it by `growth_factor`. All of that is decided
    on the device.
    """

    def __init__(
        self,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        self._is_enabled = bool(enabled)
        self._start(init_scale, growth_factor, backoff_factor, growth_interval, 0)

    def _start(self, scale: Any, growth: Any, backoff: Any, interval: Any, streak: Any) -> None:
        scale = number_in("GradScaler: the scale", scale, LEAST_SCALE, MOST_SCALE)
        streak = whole_number("GradScaler: the count of good steps", streak, 0)
        self._rule = (
            number_in("GradScaler: growth_factor", growth, 1, MOST_SCALE),
            number_in("GradScaler: backoff_factor", backoff, LEAST_SCALE, 1),
            whole_number("GradScaler: growth_interval", interval, 1),
        )
        self._scale, self._streak = setting_var(scale), setting_var(streak)
        # Since the last `update`: who was unscaled, with whether all was finite, and who stepped.
        # They are tuples, because `jit` replays an assignment but not a container that grows.
        self._verdicts: tuple[tuple[Optimizer, Var], ...] = ()
        self._stepped: tuple[Optimizer, ...] = ()

    def scale(self, loss: Var | InParts) -> Var:
        """The loss to give to `optimizer.backward`."""
        if isinstance(loss, InParts):
            loss = loss._as_loss()
        if not isinstance(loss, Var) or not loss.dtype.is_float():
            given = loss.peek() if isinstance(loss, Var) else type(loss).__name__
            raise DTypeError(f"GradScaler: the loss must be a float Var, not {given}")
        return loss_scaling.scaled_loss(loss, self._scale) if self._is_enabled else loss

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the gathered gradients by the scale now, so that they can be clipped or read."""
        checked_optimizer("GradScaler", optimizer)
        if not self._is_enabled:
            return
        if optimizer in dict(self._verdicts):
            raise GradientError("GradScaler: these gradients are unscaled already; call update()")
        with ops.no_grad():
            verdict = loss_scaling.unscale(optimizer._waiting(), self._scale)
        self._verdicts += ((optimizer, verdict),)

    def step(
        self, optimizer: Optimizer, loss: Var | InParts | None = None, retain_graph: bool = False
    ) -> None:
        """`optimizer.step`, unless a gradient is not finite. A `loss` is scaled here."""
        checked_optimizer("GradScaler", optimizer)
        if not self._is_enabled:
            optimizer.step(loss, *([True] if retain_graph else []))
            return
        if optimizer in self._stepped:
            raise GradientError("GradScaler: call update() between two steps of an optimizer")
        is_unscaled = optimizer in dict(self._verdicts)
        if loss is not None:
            if is_unscaled:
                raise GradientError("GradScaler: after unscale_(), step() takes no further loss")
            optimizer.backward(self.scale(loss), retain_graph)
        if not is_unscaled:
            self.unscale_(optimizer)
        optimizer._step_if(dict(self._verdicts)[optimizer])
        self._stepped += (optimizer,)

    def update(self) -> None:
        """Adapt the scale, once all the optimizers have stepped."""
        if not self._is_enabled:
            return
        if not self._verdicts:
            raise GradientError("GradScaler: update() comes after step()")
        verdicts = [verdict for _, verdict in self._verdicts]
        with ops.step_scope():
            commit(loss_scaling.scale_updates(verdicts, self._scale, self._streak, *self._rule), [])
        self._verdicts = self._stepped = ()
        run_effects()

    def get_scale(self) -> float:
        """It reads the value back, and so waits for a GPU."""
        return float(self._scale.item()) if self._is_enabled else 1.0

    def is_enabled(self) -> bool:
        return self._is_enabled

    def state_dict(self) -> dict[str, Any]:
        """Plain numbers, under PyTorch's keys."""
        values = float(self._scale.item()), *self._rule, int(self._streak.item())
        return dict(zip(_KEYS, values, strict=True))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if missing := [key for key in _KEYS if not isinstance(state, Mapping) or key not in state]:
            raise ArgumentError(f"GradScaler: the state lacks {', '.join(missing)}")
        self._start(*(state[key] for key in _KEYS))
