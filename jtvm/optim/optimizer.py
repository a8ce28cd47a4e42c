"""The base of the optimizers: groups, gradients, and the one sync that ends a step."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

from jtvm import ops
from jtvm.errors import ArgumentError, DTypeError, GradientError, JtvmError
from jtvm.log import log
from jtvm.ops.fused.clipping import clip_to_norm
from jtvm.ops.fused.loss_scaling import only_if
from jtvm.ops.fused.state import (
    follow,
    is_stored,
    reached_gradients,
    setting_var,
    skip_failed_batches,
    store,
    zeros_view,
)
from jtvm.ops.fused.updates import HyperParameters, descent_updates
from jtvm.ops.step import Updates, commit, run_effects
from jtvm.optim import checkpoint
from jtvm.optim.arguments import number_in
from jtvm.var import Var, node_of

Group = dict[str, Any]
Parameters = Iterable[Var] | Iterable[Mapping[str, Any]]
# The gradients of one group, by the position of their parameter.
Gradients = dict[int, Var]


class Optimizer:
    """Gradient descent: `p -= lr * gradient`. A subclass gives its own `_updates`.

    `params` is a list of Vars, or of dicts with `"params"` and settings such as `"lr"` that
    override the optimizer's own. Either kind of setting may be changed between steps.
    """

    # The lists of a group that have one Var for each parameter, and outlast a step.
    _moments: ClassVar[tuple[str, ...]] = ("values", "m")
    # The further Vars that are differentiated for, so that the hooks on the way to them run.
    _inputs: tuple[Var, ...] = ()
    # While a scaler steps: the bool that says whether the step counts.
    _condition: Var | None = None

    def __init__(self, params: Parameters, lr: float, param_sync_iter: int = 10000) -> None:
        self.lr = lr
        self.param_sync_iter = param_sync_iter
        self.n_step = 0
        self.param_groups: list[Group] = []
        # Both by the number of the group.
        self._numbers: defaultdict[int, HyperParameters] = defaultdict(HyperParameters)
        self._unapplied: dict[int, list[int]] = {}
        self._warned_unreached: set[int] = set()
        self._inputs = ()
        self._condition = None

        entries = self._listed(params)
        if not entries:
            raise ArgumentError(f"{type(self).__name__}: the list of parameters is empty")
        for group in entries if isinstance(entries[0], Mapping) else [{"params": entries}]:
            self.add_param_group(group)

    def _listed(self, params: Any) -> list[Any]:
        # Iterating over a Var would give its rows, and a set has no order for a saved state.
        if isinstance(params, Var | Mapping | set) or not isinstance(params, Iterable):
            raise DTypeError(
                f"{type(self).__name__} takes a list of parameters, such as model.parameters(), "
                f"not a {type(params).__name__}"
            )
        return list(params)

    def add_param_group(self, group: Mapping[str, Any]) -> None:
        name = type(self).__name__
        if not isinstance(group, Mapping) or "params" not in group:
            raise ArgumentError(f'{name}: a group is a dict with the key "params", not {group!r}')
        given = group["params"]
        listed = [given] if isinstance(given, Var) else self._listed(given)
        parameters = list({id(parameter): parameter for parameter in listed}.values())
        taken = {id(parameter) for other in self.param_groups for parameter in other["params"]}
        for parameter in parameters:
            if not isinstance(parameter, Var):
                raise DTypeError(f"{name}: a parameter is a Var, not a {type(parameter).__name__}")
            if id(parameter) in taken:
                raise ArgumentError(f"{name}: {_described(parameter)} is in two groups")
        added = {**group, "params": parameters}
        self._prepare(added)
        store(parameters)
        self.param_groups.append(added)

    def set_input_into_param_group(self, inputs: Var | Sequence[Any]) -> None:
        """Differentiate as far as these Vars too, so that their hooks run. They do not train."""
        if not isinstance(inputs, Var | list | tuple):
            raise DTypeError(f"the inputs are a Var or a list, not a {type(inputs).__name__}")
        listed = [inputs] if isinstance(inputs, Var) else inputs
        self._inputs = tuple(x for x in listed if isinstance(x, Var))

    def step(self, loss: Var | None = None, retain_graph: bool = False) -> None:
        """Apply the gradient of `loss` and those that `backward` gathered, all in one plan."""
        if self._run(loss, retain_graph, apply=True):
            self.n_step += 1
        run_effects()

    def backward(self, loss: Var, retain_graph: bool = False) -> None:
        """Add the gradient of `loss` to those that the next `step` applies."""
        self._run(loss, retain_graph, apply=False)
        run_effects()

    def pre_step(self, loss: Var | None, retain_graph: bool = False) -> None:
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

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget what `backward` gathered. The gradients can still be read."""
        self._unapplied = {}

    def clip_grad_norm(self, max_norm: float, norm_type: float = 2) -> Var:
        """Scale what `backward` gathered to a joint norm of at most `max_norm`.

        It gives the norm that they had, and is computed in the plan of the next `step`.
        """
        limit = number_in("clip_grad_norm: max_norm", max_norm, 0)
        order = number_in("clip_grad_norm: norm_type", norm_type, 1e-3)
        with ops.no_grad():
            return clip_to_norm(self._waiting(), limit, order)

    def clip_grad_value(self, clip_value: float) -> None:
        """Clamp each element of what `backward` gathered to `±clip_value`."""
        limit = number_in("clip_grad_value: clip_value", clip_value, 0)
        with ops.no_grad():
            for gradient in self._waiting():
                gradient.assign(gradient.clamp(-limit, limit))

    def find_grad(self, v: Var) -> Var:
        """The latest gradient of the parameter `v`."""
        for group in self.param_groups:
            for position, parameter in enumerate(group["params"]):
                if parameter is v:
                    return self._slots(group, "grads")[position]
        raise GradientError(f"{_described(v)} is no parameter of this {type(self).__name__}")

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
        settings, groups = checkpoint.restored(state, self.param_groups, self._moments)
        vars(self).update(settings)
        for group, loaded in zip(self.param_groups, groups, strict=True):
            group.clear()
            group.update(loaded)
            self._prepare(group)
        self.zero_grad()

    def _waiting(self) -> list[Var]:
        """The gradients that the next step applies."""
        groups = ((self.param_groups[n], waiting) for n, waiting in self._unapplied.items())
        return [
            group["grads"][position]
            for group, waiting in groups
            for position in waiting
            if not group["params"][position].is_stop_grad()
        ]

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

    def _prepare(self, group: Group) -> None:
        """Check the settings of a new group, and give it its state."""
        self._setting(group, "lr")
        self._slots(group, "grads")

    def _updates(self, group: Group, numbers: HyperParameters, gradients: Gradients) -> Updates:
        """The new values of the group's parameters and state."""
        return descent_updates(numbers, self._setting(group, "lr"), 0, self._rows(group, gradients))

    def _setting(self, group: Group, name: str) -> float:
        value = group[name] if name in group else getattr(self, name)
        try:
            if (number := float(value)) >= 0:
                return number
        except (TypeError, ValueError):
            pass
        raise ArgumentError(f"{type(self).__name__}: {name} is a number from 0 up, not {value!r}")

    def _slots(self, group: Group, name: str) -> list[Var]:
        """The group's list with one Var for each parameter. They start as zeros."""
        slots: list[Var] = group.setdefault(name, [])
        if len(slots) < len(group["params"]):
            slots += (zeros_view(p, name != "grads") for p in group["params"][len(slots) :])
        return slots

    def _store_moments(self, group: Group, *names: str) -> None:
        """Do it before any step is built. Those of a stopped parameter wait until it trains."""
        live = [n for n, parameter in enumerate(group["params"]) if not parameter.is_stop_grad()]
        moments = [self._slots(group, name) for name in names]
        store([slots[position] for slots in moments for position in live])

    def _step_count(self, group: Group, start: int = 0) -> Var:
        if "step" not in group:
            group["step"] = setting_var(start)
        count: Var = group["step"]
        return count

    def _rows(self, group: Group, gradients: Gradients, *moments: str) -> list[tuple[Var, ...]]:
        """For each gradient: its parameter, itself, and the parameter's named moments."""
        parameters = [group["params"][position] for position in gradients]
        columns = [[self._slots(group, name)[n] for n in gradients] for name in moments]
        for column in columns:
            follow(column, parameters)
        store(sum(columns, parameters))
        return list(zip(parameters, gradients.values(), *columns, strict=True))

    def _run(self, loss: Var | None, retain_graph: bool, apply: bool) -> bool:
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
                    for group in self.param_groups:
                        skip_failed_batches(group["params"])
                raise
        self._unapplied = {} if apply else {n: list(total) for n, total in totals.items()}
        return bool(totals)

    def _differentiate(
        self, loss: Var | None, trainable: list[list[int]], retain_graph: bool
    ) -> list[dict[int, Var | None]]:
        """For each group, the gradients of its trainable parameters. None is no gradient."""
        if loss is None:
            return [dict.fromkeys(positions) for positions in trainable]
        groups = zip(self.param_groups, trainable, strict=True)
        targets = [group["params"][n] for group, positions in groups for n in positions]
        gradients = reached_gradients(loss, [*targets, *self._inputs], retain_graph)
        del gradients[len(targets) :]
        for target, gradient in zip(targets, gradients, strict=True):
            if gradient is None and id(target) not in self._warned_unreached:
                self._warned_unreached.add(id(target))
                log("w", f"the loss does not depend on {_described(target)}, so it is not updated")
        in_order = iter(gradients)
        return [dict(zip(positions, in_order, strict=False)) for positions in trainable]

    def _gather(
        self,
        group: Group,
        fresh: dict[int, Var | None],
        unapplied: Iterable[int],
        updates: Updates,
        outputs: list[Var],
    ) -> Gradients:
        """The sums of the fresh and the unapplied gradients, which the sync is told to store.

        Older gradients are let go here, before the sync, which can then use their memory.
        """
        slots, waiting = self._slots(group, "grads"), set(unapplied)
        totals = {}
        for position, parameter in enumerate(group["params"]):
            gradient = fresh.get(position)
            if position in waiting and position in fresh:
                follow([slots[position]], [parameter])
                totals[position] = slots[position]
                if gradient is not None:
                    totals[position] = slots[position] + gradient
                    updates.append((slots[position], node_of(totals[position].detach())))
            elif gradient is not None:
                totals[position] = slots[position] = gradient
                outputs.append(gradient)
            elif is_stored(slots[position]):
                slots[position] = zeros_view(parameter)
        return totals

    def _drop_other_gradients(self) -> None:
        """Put zeros in the place of all gradients but those that wait for a step."""
        for number, group in enumerate(self.param_groups):
            slots = self._slots(group, "grads")
            for position, parameter in enumerate(group["params"]):
                if position not in self._unapplied.get(number, ()):
                    slots[position] = zeros_view(parameter)


def _described(parameter: Var) -> str:
    return f"{parameter.name() or 'the Var'} of shape {list(parameter.shape)}"


def checked_optimizer(name: str, optimizer: object) -> Optimizer:
    if not isinstance(optimizer, Optimizer):
        raise DTypeError(f"{name} takes an Optimizer, not a {type(optimizer).__name__}")
    return optimizer


def opt_grad(v: Var, opt: Optimizer) -> Var:
    """The latest gradient that `opt` holds for its parameter `v`."""
    return opt.find_grad(v)
