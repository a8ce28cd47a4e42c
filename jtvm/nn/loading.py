"""Copying saved values into a module's Vars."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

from jtvm.errors import ArgumentError, DTypeError
from jtvm.ops.fused.state import copied, store
from jtvm.var import Var


def load_into(
    owner: str,
    targets: Mapping[str, Var],
    values: Mapping[str, Any],
    wanted: Mapping[str, Var],
    strict: bool,
) -> None:
    """Load what fits, and warn of the rest. If `strict`, load all or nothing."""
    if not isinstance(values, Mapping):
        raise DTypeError(f"{owner} loads a dict of paths and values, not a {type(values).__name__}")
    loaded, problems = [], []
    for path, value in values.items():
        target = targets.get(path)
        if target is None:
            # PyTorch's batch norms count their batches, which no layer here needs.
            if str(path).rpartition(".")[2] != "num_batches_tracked":
                problems.append(f"{path!r} is unknown")
            continue
        try:
            copy = copied(value, str(target.dtype), target)
        except DTypeError as error:
            raise DTypeError(f"cannot load {path!r} into {owner}: {error}") from None
        if copy.shape == target.shape:
            loaded.append((target, copy))
        else:
            problems.append(f"{path!r} has shape {list(copy.shape)}, not {list(target.shape)}")

    # A shared Var may come under any of its paths.
    given = {id(targets[path]) for path in values if path in targets}
    problems += (f"{path!r} is missing" for path, var in wanted.items() if id(var) not in given)
    if problems:
        report = ("" if given else _where_to_look(targets, values)) + "; ".join(problems)
        if strict:
            raise ArgumentError(f"cannot load into {owner}: {report}")
        warnings.warn(f"not loaded into {owner}: {report}", stacklevel=3)
    store([copy for _, copy in loaded])
    for target, copy in loaded:
        target.assign(copy)


def _where_to_look(targets: Mapping[str, Var], values: Mapping[str, Any]) -> str:
    """When no key fits, the weights are mostly in a whole run's checkpoint, or in a wrapper's."""
    for key, value in values.items():
        if isinstance(value, Mapping) and any(path in value for path in targets):
            return f"no key fits, but those under [{key!r}] do. "
        wrapper, _, path = str(key).partition(".")
        if path in targets:
            return f"no key fits, unless you remove the prefix '{wrapper}.'. "
    return ""
