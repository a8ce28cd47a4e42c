"""`Module`, the base of layers and models."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

from jtvm import serialization
from jtvm.errors import ArgumentError, DTypeError
from jtvm.nn.hooks import Hookable, call_with_hooks
from jtvm.nn.loading import load_into
from jtvm.ops.fused.averaging import equalise
from jtvm.ops.fused.constant_weights import mark_constant, unmark_constant
from jtvm.ops.fused.state import move, store
from jtvm.ops.mixed_precision import autocast_dtype
from jtvm.ops.moving import destination, gpu_named
from jtvm.var import Var
from jtvm.var.handle import InParts

_TENSORS = (Var, InParts)


class Module(Hookable):
    """A tree of Vars and modules, held as plain attributes. Calling it runs `execute`.

    A subclass need not call `super().__init__()`. Vars whose name starts with `_`, and anything
    inside a plain list or dict, are not part of the tree.
    """

    is_train = True
    _stopped_by_eval: tuple[Var, ...] = ()
    _unsaved_buffers: frozenset[str] = frozenset()
    # Jittor's layers keep their statistics as plain attributes, so these need no registering.
    _buffer_names = frozenset({"running_mean", "running_var", "num_batches_tracked"})
    # Vars that a hook computes from the parameters. They are no part of the tree.
    _derived_names: frozenset[str] = frozenset()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._call_hooks:
            return call_with_hooks(self, args, kwargs)
        # The usual call, spelled out, saves more time than the test for hooks takes.
        if len(args) == 1 and not kwargs:
            return self.execute(args[0])
        return self.execute(*args, **kwargs)

    def __getstate__(self) -> Any:
        state = super().__getstate__()
        if isinstance(state, dict) and self._stopped_by_eval:
            return {**state, "_stopped_by_eval": tuple(filter(_is_paused, self._stopped_by_eval))}
        return state

    def __setstate__(self, state: Any) -> None:
        attributes, slots = state if isinstance(state, tuple) else (state, {})
        vars(self).update(attributes or {})
        for name, value in slots.items():
            setattr(self, name, value)
        # A copy of a Var does not say why it is stopped.
        for var in self._stopped_by_eval:
            var._is_paused = True

    def _execute_is_missing(self, *args: Any, **kwargs: Any) -> Any:
        hint = "; rename its forward" if hasattr(self, "forward") else ""
        raise NotImplementedError(f"{type(self).__name__} has no execute method{hint}")

    # An attribute and no method, so that type checkers let each subclass choose its arguments.
    execute: Callable[..., Any] = _execute_is_missing

    def _members(self) -> Iterable[tuple[str, Any]]:
        return vars(self).items()

    def _walk(self, recurse: bool = True) -> Iterator[tuple[str, Module]]:
        """Every path to a module, parents first, as a prefix that is empty or ends in a dot."""
        stack: list[tuple[str, Module, tuple[int, ...]]] = [("", self, ())]
        while stack:
            prefix, module, above = stack.pop()
            yield prefix, module
            above = (*above, id(module))
            for name, member in reversed(list(module._members())) if recurse else ():
                if isinstance(member, Module) and id(member) not in above:
                    stack.append((f"{prefix}{name}.", member, above))

    def _own_vars(self) -> list[tuple[str, Var]]:
        return [
            (name, v if isinstance(v, Var) else v.local)
            for name, v in self._members()
            if isinstance(v, _TENSORS) and name[:1] != "_" and name not in self._derived_names
        ]

    def _paths(self, recurse: bool = True, saved_only: bool = False) -> list[tuple[str, Var]]:
        """Every path to a Var. One that is shared has several."""
        return [
            (prefix + name, var)
            for prefix, module in self._walk(recurse)
            for name, var in module._own_vars()
            if not (saved_only and name in module._unsaved_buffers)
        ]

    def named_modules(self) -> list[tuple[str, Module]]:
        """The module itself, named "", and all below it, each once."""
        return _first_paths((prefix[:-1], module) for prefix, module in self._walk())

    def modules(self) -> list[Module]:
        """This module and all below it, parents first."""
        return [module for _, module in self.named_modules()]

    def named_children(self) -> list[tuple[str, Module]]:
        return _first_paths(pair for pair in self._members() if isinstance(pair[1], Module))

    def children(self) -> list[Module]:
        return [module for _, module in self.named_children()]

    def add_module(self, name: str, module: Module) -> Self:
        setattr(self, name, module)
        return self

    def apply(self, func: Callable[[Module], object]) -> Self:
        """Call `func` on each of `modules()`."""
        for module in self.modules():
            func(module)
        return self

    def named_parameters(self, recurse: bool = True) -> list[tuple[str, Var]]:
        """Every Var of the tree once, stopped ones included. Each is named after its path."""
        pairs = _first_paths(self._paths(recurse))
        for path, var in pairs:
            # Asking a sub-module must not take away the name that the whole model gave.
            if not var.name().endswith(f".{path}"):
                var.name(path)
        return pairs

    def parameters(self, recurse: bool = True) -> list[Var]:
        """Every Var once, stopped ones too, and a module's own before its children's."""
        return [var for _, var in self.named_parameters(recurse)]

    def register_buffer(self, key: str, value: Var | None, persistent: bool = True) -> Var | None:
        """Add a Var that is not trained. It is in `state_dict()` if it is `persistent`."""
        if not isinstance(value, Var | None):
            raise DTypeError(f"the buffer {key!r} must be a Var, not a {type(value).__name__}")
        setattr(self, key, None if value is None else value.stop_grad())
        others = self._unsaved_buffers - {key}
        self._unsaved_buffers = others if persistent else others | {key}
        self._buffer_names |= {key}
        return value

    def named_buffers(self, recurse: bool = True) -> list[tuple[str, Var]]:
        """The registered buffers and the running statistics. `parameters()` has them too."""
        return _first_paths(
            (prefix + name, var)
            for prefix, module in self._walk(recurse)
            for name, var in module._own_vars()
            if name in module._buffer_names
        )

    def buffers(self, recurse: bool = True) -> list[Var]:
        """The Vars of `named_buffers`."""
        return [var for _, var in self.named_buffers(recurse)]

    def register_parameter(self, name: str, param: Var | None) -> None:
        if not isinstance(param, Var | None):
            raise DTypeError(f"the parameter {name!r} must be a Var, not a {type(param).__name__}")
        setattr(self, name, param)

    def _adopt(self, name: str, var: Var, predecessor: Var) -> None:
        """Add a parameter that is frozen, or stopped by `eval`, if its predecessor is."""
        var.requires_grad = predecessor.requires_grad
        if _is_paused(predecessor):
            self._pause([var])
        setattr(self, name, var)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or thaw all the parameters that are no buffers."""
        buffers = set(map(id, self.buffers()))
        for _, var in self._paths():
            if id(var) not in buffers:
                var.requires_grad = requires_grad
        return self

    def mpi_param_broadcast(self, root: int = 0) -> None:
        """Give every rank the parameters and buffers of `root`."""
        equalise([var for _, var in _first_paths(self._paths())], root)

    def state_dict(self, to: str | None = None, recurse: bool = True) -> dict[str, Any]:
        """The live Vars by path, or with `to="numpy"` copies of their values."""
        if to not in (None, "numpy"):
            raise ArgumentError(f"state_dict: to is None or 'numpy', not {to!r}")
        pairs = _first_paths(self._paths(recurse, saved_only=True))
        return {path: var.numpy() if to else var for path, var in pairs}

    def load_state_dict(self, params: Mapping[str, Any], strict: bool = False) -> None:
        """Copy Vars or arrays into the Vars at their paths, which keep their dtypes.

        It warns of missing, unknown and misshapen keys. With `strict` they are an error, and
        nothing is loaded.
        """
        load_into(type(self).__name__, dict(self._paths()), params, self.state_dict(), strict)
        self._mark_constants()

    load_parameters = load_state_dict

    def save(self, path: serialization.FilePath) -> None:
        """Write `state_dict()` as `jt.save` does."""
        serialization.save(self.state_dict(), path)

    def load(self, path: serialization.FilePath, strict: bool = False) -> None:
        """`load_state_dict` of any file that `jt.load` reads."""
        self.load_state_dict(serialization.load(path), strict)

    def to(self, *targets: Any, device: Any = None, dtype: Any = None) -> Self:
        """Move the tree's Vars in place, with the arguments of `Var.to`. Only floats are cast."""
        placement, name = destination(targets, device, dtype)
        members = (member for module in self.modules() for _, member in module._members())
        tensors = (v.local if isinstance(v, InParts) else v for v in members)
        variables = list({id(v): v for v in tensors if isinstance(v, Var)}.values())
        store(variables)
        for var in variables:
            move(var, placement, name if var.dtype.is_float() else None)
        store(variables)
        self._mark_constants()
        return self

    def cuda(self, device: Any = None) -> Self:
        return self.to(gpu_named(device))

    def npu(self) -> Self:
        """An error: there is no Ascend back end."""
        return self.to("npu")

    def cpu(self) -> Self:
        return self.to("cpu")

    def float16(self) -> Self:
        return self.to("float16")

    def bfloat16(self) -> Self:
        return self.to("bfloat16")

    def float32(self) -> Self:
        return self.to("float32")

    def float64(self) -> Self:
        return self.to("float64")

    def float_auto(self) -> Self:
        """To the 16-bit dtype of mixed precision, or to float32 if that is off."""
        return self.to(autocast_dtype() or "float32")

    half, float, double = float16, float32, float64

    def train(self, mode: bool = True) -> Self:
        """Set the whole tree to training, and start the gradients that only `eval` stopped."""
        if not mode:
            return self.eval()
        for module in self.modules():
            module.is_train = True
            for var in filter(_is_paused, vars(module).pop("_stopped_by_eval", ())):
                var.start_grad()._is_paused = False
            unmark_constant([var for _, var in module._own_vars()])
        return self

    def eval(self) -> Self:
        """Set the whole tree to inference, and stop the gradient of every parameter."""
        for module in self.modules():
            module.is_train = False
            module._pause([var for _, var in module._own_vars() if not var.is_stop_grad()])
        self._mark_constants()
        return self

    def _pause(self, variables: list[Var]) -> None:
        self._stopped_by_eval += tuple(variables)
        for var in variables:
            var.stop_grad()._is_paused = True

    def _mark_constants(self) -> None:
        frozen = (module for module in self.modules() if not module.is_train)
        mark_constant([var for module in frozen for _, var in module._own_vars()])

    def is_training(self) -> bool:
        return self.is_train

    @property
    def training(self) -> bool:
        return self.is_train

    @training.setter
    def training(self, value: bool) -> None:
        self.is_train = value

    def extra_repr(self) -> str:
        """What `repr` shows of the module itself: the attributes named like its arguments."""
        words = []
        for name, argument in inspect.signature(type(self).__init__).parameters.items():
            value = vars(self).get(name, self)
            if name == "bias" and isinstance(value, Var | None):
                value = value is not None
            if not isinstance(value, Module | Var) and name != "is_train":
                words.append(
                    f"{value}" if argument.default is argument.empty else f"{name}={value}"
                )
        return ", ".join(words)

    def _shown_members(self) -> list[tuple[str, Any]]:
        return [pair for pair in self._members() if isinstance(pair[1], Module)]

    def _text_of(self, member: Any) -> str:
        if not isinstance(member, Module):
            return str(getattr(member, "__name__", type(member).__name__))
        # A module that holds one of its ancestors would otherwise print for ever.
        return f"{type(member).__name__}(...)" if self in member.modules() else repr(member)

    def __repr__(self) -> str:
        own = self.extra_repr()
        lines = [f"{name}: {self._text_of(member)}" for name, member in self._shown_members()]
        if not lines:
            return f"{type(self).__name__}({own})"
        body = textwrap.indent("\n".join([own, *lines] if own else lines), "    ")
        return f"{type(self).__name__}(\n{body}\n)"


def _is_paused(var: Var) -> bool:
    return var._is_paused


def _first_paths(pairs: Iterable[tuple[str, Any]]) -> list[tuple[str, Any]]:
    first: dict[int, tuple[str, Any]] = {}
    for pair in pairs:
        first.setdefault(id(pair[1]), pair)
    return list(first.values())
