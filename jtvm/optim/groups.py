"""An optimizer's groups: their parameters, their settings, and the state beside each parameter."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from jtvm.errors import ArgumentError, DTypeError
from jtvm.ops.fused.averaging import equalise
from jtvm.ops.fused.state import follow, setting_var, store, zeros_view
from jtvm.optim.inheriting import InheritingGroup
from jtvm.var import Var
from jtvm.var.handle import InParts

Group = dict[str, Any]
Parameters = Iterable[Var] | Iterable[Mapping[str, Any]]
# The gradients of one group, by the position of their parameter.
Gradients = dict[int, Var]


class GroupKeeper:
    """A setting that a group lacks is the attribute of that name."""

    def __init__(self, params: Parameters) -> None:
        self.param_groups: list[Group] = []
        entries = self._listed(params)
        if not entries:
            raise ArgumentError(f"{type(self).__name__}: the list of parameters is empty")
        for group in entries if isinstance(entries[0], Mapping) else [{"params": entries}]:
            self.add_param_group(group)

    def add_param_group(self, group: Mapping[str, Any]) -> None:
        """Add a dict of "params", with any settings of their own."""
        name = type(self).__name__
        if not isinstance(group, Mapping) or "params" not in group:
            raise ArgumentError(f'{name}: a group is a dict with the key "params", not {group!r}')
        given = group["params"]
        entries = [given] if isinstance(given, Var | InParts) else self._listed(given)
        listed = [x._as_parameter() if isinstance(x, InParts) else x for x in entries]
        parameters = list({id(parameter): parameter for parameter in listed}.values())
        taken = {id(parameter) for other in self.param_groups for parameter in other["params"]}
        for parameter in parameters:
            if not isinstance(parameter, Var):
                raise DTypeError(f"{name}: a parameter is a Var, not a {type(parameter).__name__}")
            if id(parameter) in taken:
                raise ArgumentError(f"{name}: {described(parameter)} is in two groups")
        added = {**group, "params": parameters}
        self._prepare(added)
        store(parameters)
        equalise(parameters)
        self.param_groups.append(InheritingGroup.of(self, added))

    def _listed(self, params: Any) -> list[Any]:
        # Iterating over a Var would give its rows, and a set has no order for a saved state.
        if isinstance(params, Var | Mapping | set) or not isinstance(params, Iterable):
            raise DTypeError(
                f"{type(self).__name__} takes a list of parameters, such as model.parameters(), "
                f"not a {type(params).__name__}"
            )
        return list(params)

    def _prepare(self, group: Group) -> None:
        """Check the settings of a new group, and give it its state."""
        self._setting(group, "lr")
        self._slots(group, "grads")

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


def described(parameter: Var) -> str:
    return f"{parameter.name() or 'the Var'} of shape {list(parameter.shape)}"
