"""The base of the optimizers: the one sync that ends a step, and what outlasts it."""

from __future__ import annotations

import copy
import warnings
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, ClassVar

from jtvm import ops
from jtvm.errors import DTypeError, GradientError, JtvmError
from jtvm.interrupts import uninterrupted
from jtvm.ops.fused.loss_scaling import only_if
from jtvm.ops.fused.state import store
from jtvm.ops.fused.updates import HyperParameters, descent_updates
from jtvm.ops.step import Updates, commit, run_effects
from jtvm.optim import checkpoint
from jtvm.optim.gradients import GradientKeeper
from jtvm.optim.groups import Gradients, Group, Parameters
from jtvm.optim.inheriting import adopt, leave_settings
from jtvm.var import Var, node_of
from jtvm.var.handle import InParts


class Optimizer(GradientKeeper):
    """Gradient descent: `p -= lr * gradient`. A subclass gives its own `_updates`.

    `params` is a list of Vars, or of dicts with `"params"` and settings such as `"lr"` that
    override the optimizer's own. Either kind of setting may be changed between steps.
    """

    # The lists of a group that have one Var for each parameter, and outlast a step.
    _moments: ClassVar[tuple[str, ...]] = ("values", "m")
    # While a scaler steps: the bool that says whether the step counts.
    _condition: Var | None = None

    def __init__(self, params: Parameters, lr: float, param_sync_iter: int = 10000) -> None:
        self.lr = lr
        self.param_sync_iter = param_sync_iter
        self.n_step = 0
        # By the number of the group.
        self._numbers: defaultdict[int, HyperParameters] = defaultdict(HyperParameters)
        self._condition = None
        super().__init__(params)

    @uninterrupted
    def step(self, loss: Var | InParts | None = None, retain_graph: bool = False) -> None:
        """Apply the gradient of `loss` and those that `backward` gathered, all in one plan."""
        if self._run(loss, retain_graph, apply=True):
            self.n_step += 1
        run_effects()

    @uninterrupted
    def backward(self, loss: Var | InParts, retain_graph: bool = False) -> None:
        """Add the gradient of `loss` to those that the next `step` applies."""
        self._run(loss, retain_graph, apply=False)
        run_effects()

    def pre_step(self, loss: Var | InParts | None, retain_graph: bool = False) -> None:
        """Begin a `step` that a subclass writes itself: fill `"grads"`, and count the step."""
        if self._condition is not None:
            raise GradientError(
                f"{type(self).__name__} has a step of its own, which a GradScaler cannot skip"
            )
        if loss is not None:
            self.backward(loss, retain_graph)
        if self._unapplied:
            self.n_step += 1
        else:
            self._drop_other_gradients()

    def post_step(self) -> None:
        """End such a step: compute the parameters, and forget the gradients."""
        self.zero_grad()
        store([parameter for group in self.param_groups for parameter in group["params"]])

    @property
    def defaults(self) -> dict[str, Any]:
        """The public attributes: the settings, `n_step` and `param_groups`."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def state_dict(self) -> dict[str, Any]:
        """`{"defaults": ...}`, in containers of its own but with the live Vars."""
        groups = [checkpoint.snapshot(group) for group in self.param_groups]
        return {"defaults": {**self.defaults, "param_groups": groups}}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take over settings, moments and step counts, as Vars or arrays; not the parameters."""
        settings, groups = checkpoint.restored(state, self.defaults, self._moments)
        # On a copy, so that a state with a bad setting changes nothing.
        trial = copy.copy(self)
        vars(trial).update(settings)
        for loaded in groups:
            trial._prepare(loaded)
        vars(self).update(settings)
        for group, loaded in zip(self.param_groups, groups, strict=True):
            group.clear()
            group.update(loaded)
        self.zero_grad()

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        vars(self).update(state)
        adopt(self, state.get("param_groups", []))

    def __del__(self) -> None:
        try:  # noqa: SIM105
            leave_settings(self)
        except (AttributeError, TypeError):
            pass  # The interpreter is taking its modules apart.

    def _step_if(self, condition: Var) -> None:
        self._condition = condition
        try:
            self.step(None)
        finally:
            self._condition = None

    def _live_places(self) -> list[tuple[dict[str, Any], str]]:
        """For `jit`: what may change from step to step and still be replayed."""
        rates = [*self.param_groups, *(numbers.values for numbers in self._numbers.values())]
        own = [(vars(self), "n_step"), (vars(self), "lr")]
        return own + [(holder, "lr") for holder in rates if "lr" in holder]

    def _before_replay(self) -> None:
        for number, numbers in self._numbers.items():
            group, rate = self.param_groups[number], numbers.values.get("lr")
            if rate is not None and rate != group.get("lr", self.lr):
                numbers.read("lr", self._setting(group, "lr"))

    def _updates(self, group: Group, numbers: HyperParameters, gradients: Gradients) -> Updates:
        """The new values of the group's parameters and state."""
        return descent_updates(numbers, self._setting(group, "lr"), 0, self._rows(group, gradients))

    def _run(self, loss: Var | InParts | None, retain_graph: bool, apply: bool) -> bool:
        """Gather gradients, and perhaps apply them. Says whether there were any."""
        trainable = [
            [n for n, parameter in enumerate(group["params"]) if not parameter.is_stop_grad()]
            for group in self.param_groups
        ]
        if not any(trainable):
            warnings.warn(
                f"{type(self).__name__} has nothing to train: the gradient of every parameter is "
                "stopped. After eval(), call train()",
                stacklevel=3,
            )
            return False
        if loss is None and not self._unapplied:
            return False

        if isinstance(loss, InParts):
            loss = loss._as_loss()
        updates: Updates = []
        outputs = [] if loss is None else [loss]
        totals: dict[int, Gradients] = {}
        with ops.step_scope():
            found = self._differentiate(loss, trainable, retain_graph)
            try:
                for number, group in enumerate(self.param_groups):
                    fresh, unapplied = found[number], self._unapplied.get(number, ())
                    if total := self._gather(group, fresh, unapplied, updates, outputs):
                        totals[number] = total
                        if apply:
                            updates += self._updates(group, self._numbers[number], total)
                if apply and self._condition is not None:
                    updates = only_if(self._condition, updates)
                commit(updates, list(map(node_of, outputs)))
            except BaseException as error:
                # They would hold the failed graph, and raise its error again.
                self._drop_other_gradients()
                if isinstance(error, JtvmError):
                    self._skip_failed_batches()
                raise
        self._unapplied = {} if apply else {n: list(total) for n, total in totals.items()}
        return bool(totals)


def checked_optimizer(name: str, optimizer: object) -> Optimizer:
    if not isinstance(optimizer, Optimizer):
        raise DTypeError(f"{name} takes an Optimizer, not a {type(optimizer).__name__}")
    return optimizer


def opt_grad(v: Var, opt: Optimizer) -> Var:
    """The latest gradient that `opt` holds for its parameter `v`."""
    return opt.find_grad(v)
