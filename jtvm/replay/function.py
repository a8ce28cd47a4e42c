"""The callable that `jit` returns: it finds the recording that fits a call, or makes one."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from operator import attrgetter
from types import MethodType
from typing import Any, TypeVar, cast

import numpy as np

from jtvm.backends.ranks.job import job
from jtvm.errors import DTypeError
from jtvm.graph.liveness import lock, this_thread
from jtvm.graph.shapes import Broadcast
from jtvm.graph.walk import in_order
from jtvm.interrupts import handle_interrupts
from jtvm.log import log
from jtvm.replay.capture import HAS_HISTORY, Capture, Kind, kinds_of, leads_back
from jtvm.replay.enclosed import Enclosed, are_in_place, enclosed_by
from jtvm.replay.recording import Recording, buffer_of, node_of
from jtvm.replay.stand_in import StandIn, is_module
from jtvm.replay.survey import LONGEST_CONTAINER, Survey
from jtvm.replay.trees import Branch, is_plain, outline, plain_token, rebuilt
from jtvm.runtime.default_device import default_placement
from jtvm.runtime.fetching import deliver, deliveries
from jtvm.runtime.observing import observers
from jtvm.runtime.recorder import current_recorder, recorders
from jtvm.runtime.shares import shares_around
from jtvm.runtime.sync import sweep
from jtvm.settings import PLANNING_FLAGS, flags
from jtvm.var import Var, as_var

F = TypeVar("F", bound=Callable[..., Any])

_MOST_KEYS = 512
_MOST_VARIANTS = 4
# So many calls in a row that could not be replayed earn a warning.
_PATIENCE = 12

_shape_of = attrgetter("shape")
_flags_of = attrgetter(
    *PLANNING_FLAGS,
    "amp_reg",
    "no_grad",
    "auto_convert_64_to_32",
    "compile_options",
    "use_cuda",
    "device_id",
)


@dataclass
class _Variant:
    """It is replayed once two calls in a row have given the same recording."""

    conditions: tuple[Any, ...]
    recording: Recording
    may_not_fit: bool
    enclosed: Enclosed
    is_confirmed: bool = False


class _Arguments:
    """Arrays become Vars. `objects` are surveyed, and all else is in `key`."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.vars: list[Var] = []
        self.objects: list[Any] = []
        self._has_arrays = False
        self.key: Branch = outline((args, kwargs), self._leaf, self._is_long)
        self.given = args, kwargs
        if self._has_arrays:
            variables = iter(self.vars)
            whole = outline(self.given, lambda leaf: leaf, self._is_long)
            self.given = rebuilt(whole, lambda x: next(variables) if _is_tensor(x) else x)

    @staticmethod
    def _is_long(value: Any) -> bool:
        return isinstance(value, list | tuple | dict) and len(value) > LONGEST_CONTAINER

    def _leaf(self, value: Any) -> Hashable:
        if _is_tensor(value):
            self._has_arrays |= not isinstance(value, Var)
            self.vars.append(as_var(value))
            return "var"
        if is_plain(value):
            return plain_token(value)
        self.objects.append(value)
        return "object"


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Var | np.ndarray)


def _sameness(items: Iterable[object]) -> list[int]:
    """For each item, the position of its first occurrence."""
    firsts: dict[object, int] = {}
    return list(map(firsts.setdefault, items, count()))


def _may_stay_pending(var: Var) -> bool:
    """Such as an optimizer's unused zeros, which would take a parameter's memory each."""
    node = var._node
    return isinstance(node.op, Broadcast) and not any(map(buffer_of, in_order([node])))


def _fits(recording: Recording, variables: list[Var]) -> bool:
    """Whether gradients and assignments end at the inputs, as they did when it was recorded."""
    writes_through = any(variables[n]._origins for n in recording.written_arguments)
    return not writes_through and not leads_back(variables, recording)


class Jitted:
    _is_jitted = True

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._survey: Survey | None = None
        # Equal surveys share one object, which is quick to look up.
        self._surroundings: dict[tuple[Hashable, ...], object] = {}
        self._around: object = None
        self._variants: dict[Hashable, list[_Variant]] = {}
        self._tokens: list[Hashable] = []
        self._names = frozenset({"execute"})
        self._misses = 0
        self._has_warned = False
        self._latest_change: str | None = None

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A copy starts with no recordings. A decorated function goes by its name."""
        name = getattr(self, "__qualname__", "")
        if name and _look_up(self.__module__, name) is self:
            return name
        return Jitted, (self._function,)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # The profiler shows the user's lines, which only the plain function has.
        if observers or (recorders and current_recorder()):
            return self._function(*args, **kwargs)
        handle_interrupts()
        if deliveries:
            deliver(wait=False)
        given: Any = args
        objects: Any = ()
        outer: Hashable = None
        if kwargs or not all(map(Var.__instancecheck__, args)):
            arguments = _Arguments(args, kwargs)
            given, objects, outer = arguments.vars, arguments.objects, arguments.key
            args, kwargs = arguments.given
        with lock:
            survey = self._survey
            if survey is None or not survey.holds() or not survey.starts_at(objects):
                survey = self._look_around(objects)
            for live in survey.live_objects:
                live._before_replay()
            variables = [*survey.vars, *given]
            key = (self._around, outer, *map(_shape_of, map(node_of, given)))
            if this_thread.unswept:
                self._store(variables, len(given))
            for may_store in (True, False):
                nodes = list(map(node_of, variables))
                conditions = (
                    kinds_of(variables, nodes),
                    _sameness(map(buffer_of, nodes)),
                    _sameness(variables),
                    _flags_of(flags),
                    default_placement(),
                    job.world and shares_around(map(node_of, given)),
                )
                for variant in self._variants.get(key, ()):
                    if variant.is_confirmed and variant.conditions == conditions:
                        if variant.may_not_fit and not _fits(variant.recording, variables):
                            break
                        enclosed = variant.enclosed
                        if enclosed and not are_in_place(enclosed, survey, (args, kwargs)):
                            break
                        self._misses = 0
                        return variant.recording.replay.run(survey, variables, nodes)
                del nodes
                if not may_store or not self._store(variables, len(given)):
                    break
        capture = Capture(survey, variables)
        result = capture.run(lambda: self._function(*args, **kwargs))
        fault = capture.fault
        if outer is not None and _Arguments(args, kwargs).key != outer:
            fault = "it changes a container that it is given"
        elif capture.recording:
            enclosed = enclosed_by(capture.recording, survey, (args, kwargs))
            fault = self._remember(key, conditions, capture.recording, enclosed)
        self._count_miss(fault)
        # The survey would keep the Vars that the call replaced.
        self._survey = None
        return result

    def _look_around(self, objects: Any) -> Survey:
        self._survey = None
        survey = self._survey = Survey([self._function, *objects], self._names)
        if len(self._surroundings) >= _MOST_KEYS:
            self._surroundings.clear()
            self._variants.clear()
        tokens = tuple(survey.tokens)
        earlier: Sequence[Hashable] = self._tokens
        if len(earlier) != len(tokens) and tokens not in self._surroundings:
            # What only comes and goes, as accumulated gradients do, is not what prevents a replay.
            alike = (old for old in reversed(self._surroundings) if len(old) == len(tokens))
            earlier = next(alike, earlier)
        self._around = self._surroundings.setdefault(tokens, object())
        self._latest_change = _first_difference(earlier, tokens)
        self._tokens, self._names = survey.tokens, survey.names
        return survey

    @staticmethod
    def _store(variables: list[Var], arguments: int) -> bool:
        """Compute the inputs and, as a plain step would, what was left pending beside them."""
        first = len(variables) - arguments
        pending = [
            var._node
            for n, var in enumerate(variables)
            if var._node.buffer is None and (n >= first or not _may_stay_pending(var))
        ]
        sweep(pending)
        return bool(pending)

    def _remember(
        self, key: Hashable, conditions: tuple[Any, ...], recording: Recording, enclosed: Enclosed
    ) -> str | None:
        if len(self._variants) >= _MOST_KEYS:
            del self._variants[next(iter(self._variants))]
        variants = self._variants.setdefault(key, [])
        for variant in variants:
            if variant.conditions == conditions:
                variant.is_confirmed, variant.recording = variant.recording == recording, recording
                variant.enclosed = enclosed
                return None if variant.is_confirmed else "it does something else at each call"
        kinds = (Kind(*kind) for kind in conditions[0] if not isinstance(kind, int))
        has_history = bool(recording.targets) and any(k.gradient == HAS_HISTORY for k in kinds)
        may_not_fit = has_history or bool(recording.written_arguments)
        newest = _Variant(conditions, recording, may_not_fit, enclosed)
        variants[:] = [newest, *variants][:_MOST_VARIANTS]
        if self._latest_change == "last_epoch":
            return "last_epoch keeps changing; call the scheduler's step() outside jit"
        return self._latest_change and f"{self._latest_change} changes at each call"

    def _count_miss(self, fault: str | None) -> None:
        self._misses = self._misses + 1 if fault else 0
        if self._misses == _PATIENCE and not self._has_warned:
            self._has_warned = True
            name = getattr(self._function, "__name__", type(self._function).__name__)
            log("w", f"jit: {name} runs as a plain function, and is not replayed: {fault}")


def _look_up(module: str, path: str) -> object:
    found: object = sys.modules.get(module)
    for name in path.split("."):
        found = getattr(found, name, None)
    return found


def _first_difference(old: Any, new: Any) -> str | None:
    """The name nearest to the first token that differs."""
    for n, (a, b) in enumerate(zip(old, new, strict=False)):
        if a != b:
            labels = (token[0] for token in new[n::-1])
            return next((x for x in labels if isinstance(x, str) and x != "cell_contents"), None)
    return None


def jit(function: F) -> F:
    """A function that does what `function` does, but soon stops building graphs to do it.

    It records the plans that a call runs and the state that it changes. Once two calls agree, later
    ones with equal shapes, Python arguments and surroundings replay that. `function` may not read
    the value of a Var.
    """
    if not callable(function):
        raise DTypeError(f"jit takes a function or a module, not {function!r}")
    jitted = Jitted(function)
    return cast(F, StandIn(function, jitted) if is_module(function) else jitted)
