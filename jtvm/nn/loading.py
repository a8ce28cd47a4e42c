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
    required: Mapping[str, Var] | None,
) -> None:
    """Load what fits, and warn of the rest. If any Vars are `required`, load all or nothing."""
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
        copy = copied(value, str(target.dtype), target)
        if copy.shape == target.shape:
            loaded.append((target, copy))
        else:
            problems.append(f"{path!r} has shape {list(copy.shape)}, not {list(target.shape)}")

    if required is not None:
        problems += _missing(targets, values, required)
        if problems:
            raise ArgumentError(f"cannot load into {owner}: {'; '.join(problems)}")
    elif problems:
        warnings.warn(f"not loaded into {owner}: {'; '.join(problems)}", stacklevel=3)
    store([copy for _, copy in loaded])
    for target, copy in loaded:
        target.assign(copy)


def warn_of_missing(
    owner: str, targets: Mapping[str, Var], values: Mapping[str, Any], wanted: Mapping[str, Var]
) -> None:
    if missing := _missing(targets, values, wanted):
        warnings.warn(f"not loaded into {owner}: {'; '.join(missing)}", stacklevel=3)


def _missing(
    targets: Mapping[str, Var], values: Mapping[str, Any], wanted: Mapping[str, Var]
) -> list[str]:
    """A shared Var may come under any of its paths."""
    given = {id(targets[path]) for path in values if path in targets}
    return [f"{path!r} is missing" for path, var in wanted.items() if id(var) not in given]
