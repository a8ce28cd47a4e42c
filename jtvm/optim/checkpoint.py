"""An optimizer's groups as a saved state, and back."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from jtvm.errors import ArgumentError, ShapeError
from jtvm.ops.fused.state import copied, setting_var, store
from jtvm.var import Var


def snapshot(group: Mapping[str, Any]) -> dict[str, Any]:
    """Gradients are left out: no later step reads them."""
    kept = {name: value for name, value in group.items() if name != "grads"}
    return {name: list(value) if isinstance(value, list) else value for name, value in kept.items()}


def restored(
    state: Mapping[str, Any], own: Mapping[str, Any], moments: Sequence[str]
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The optimizer's settings and its groups, with their own parameters and the saved rest.

    `own` is the optimizer's `defaults`.
    """
    settings = _settings(state, own)
    saved, groups = settings.pop("param_groups"), own["param_groups"]
    if len(saved) != len(groups):
        raise ArgumentError(f"the state has {len(saved)} groups, and the optimizer {len(groups)}")
    steps = settings.get("n_step", 0)
    pairs = zip(saved, groups, strict=True)
    return settings, [_restored_group(old, new["params"], steps, moments) for old, new in pairs]


def _settings(state: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    given = state if isinstance(state, Mapping) else {}
    if "state" in given and "param_groups" in given:
        raise ArgumentError(
            "this is the state of a PyTorch optimizer, which cannot be resumed; load the model's "
            "weights, and start a new optimizer"
        )
    settings = dict(given.get("defaults", {}))
    if "param_groups" not in settings:
        raise ArgumentError('an optimizer\'s state is {"defaults": {"param_groups": [...], ...}}')
    # The kinds give their moments the same names, so only the settings tell them apart. A state
    # that merely has more or fewer is one of another release.
    unknown, missing = sorted(settings.keys() - own.keys()), sorted(own.keys() - settings.keys())
    if unknown and missing:
        raise ArgumentError(
            f"the state is of another kind of optimizer: it has {', '.join(unknown)}, and lacks "
            f"{', '.join(missing)}"
        )
    return settings


def _restored_group(
    saved: Mapping[str, Any], parameters: list[Var], steps: int, moments: Sequence[str]
) -> dict[str, Any]:
    # A subclass's own state is copied too, or its steps would change what can be loaded again.
    handled = ("params", "grads", "step", *moments)
    group = copy.deepcopy({name: value for name, value in saved.items() if name not in handled})
    group["params"] = parameters
    group["step"] = setting_var(saved.get("step", steps))
    state = [group["step"]]
    for name in moments:
        if name in saved:
            group[name] = _moments(name, saved[name], parameters)
            state += group[name]
    store(state)
    return group


def _moments(name: str, saved: Sequence[Any], parameters: list[Var]) -> list[Var]:
    if len(saved) != len(parameters):
        raise ArgumentError(
            f"the state has {name!r} for {len(saved)} parameters, and the group {len(parameters)}"
        )
    moments = []
    for value, parameter in zip(saved, parameters, strict=True):
        moment = copied(value, "float64" if parameter.dtype == "float64" else "float32", parameter)
        if moment.shape != parameter.shape:
            raise ShapeError(
                f"the state has {name!r} of shape {list(moment.shape)} for a parameter of shape "
                f"{list(parameter.shape)}"
            )
        moments.append(moment)
    return moments
