"""`tensor_expression`: from a call's arguments to a program that is traced once, and its nodes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jtvm.errors import DTypeError
from jtvm.graph.node import Node
from jtvm.ir.dtypes import Shape
from jtvm.ir.tensor_program import Tensor, TensorProgram
from jtvm.ops.expressions.stages import Builder, builder_of
from jtvm.runtime.tensor_programs import traced
from jtvm.var.handle import Handle, wrap_on
from jtvm.var.operands import as_var, placement_of

_MOST_SIGNATURES = 1024
_NUMBERS = (int, float, np.number, np.bool_)


@dataclass(frozen=True, slots=True)
class _Input:
    """Stands for the tensor of this number among a call's arguments."""

    number: int


@dataclass(frozen=True, slots=True)
class _Items:
    kind: Any
    items: tuple[Hashable, ...]


@dataclass(frozen=True, slots=True)
class _Spelled:
    """Also compared by a spelling, which tells 1 from 1.0 and True, and 0.0 from -0.0."""

    key: Hashable
    value: Any = field(compare=False)


def tensor_expression(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes an operator on Vars of a function from `te.placeholder`s to `te.compute`'s tensors.

    The function runs once for each combination of shapes, dtypes and other arguments. The operator
    fuses, is tuned, and has derivatives of every order, as the built-in ones do.
    """
    if not callable(function):
        raise DTypeError(f"tensor_expression takes a function, not {function!r}")

    @functools.wraps(function)
    def operator(*args: Any, **kwargs: Any) -> Any:
        given: list[Any] = []
        arguments = _outline((args, sorted(kwargs.items())), given)
        first = next((x for x in given if isinstance(x, Handle)), None)
        nodes = [as_var(x, first)._node for x in given]
        signature = tuple([(node.shape, node.dtype) for node in nodes])
        program, builders = _translated(function, arguments, signature)
        results = _results(program, builders, nodes)
        outputs = [wrap_on(placement_of(first), node) for node in results]
        return outputs[0] if program.returns_one else tuple(outputs)

    return operator


def _outline(value: Any, tensors: list[Any]) -> Hashable:
    """A hashable form of the value, whose Vars and arrays move to `tensors`."""
    if isinstance(value, Handle | np.ndarray):
        tensors.append(value)
        return _Input(len(tensors) - 1)
    if type(value) in (list, tuple) or (isinstance(value, tuple) and hasattr(value, "_fields")):
        return _Items(type(value), tuple([_outline(item, tensors) for item in value]))
    if isinstance(value, _NUMBERS):
        number = value.item() if isinstance(value, np.generic) else value
        return _Spelled(repr(number), number)
    if isinstance(value, Sequence) and not isinstance(value, Hashable):
        return _outline(list(value), tensors)
    if not isinstance(value, Hashable):
        raise DTypeError(
            "an argument of a tensor expression is a Var, an array, a hashable value or a list of "
            f"those, not a {type(value).__name__}"
        )
    # An object's hash need not change with its settings, as a layer's does not.
    attributes = getattr(value, "__dict__", {}).items()
    return _Spelled((value, repr([pair for pair in attributes if _is_setting(pair[1])])), value)


def _is_setting(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(isinstance(item, _NUMBERS) for item in value)
    return isinstance(value, (*_NUMBERS, str))


def _filled(outline: Hashable, tensors: Sequence[Any]) -> Any:
    if isinstance(outline, _Items):
        items = [_filled(item, tensors) for item in outline.items]
        return getattr(outline.kind, "_make", outline.kind)(items)
    if isinstance(outline, _Input):
        return tensors[outline.number]
    return outline.value if isinstance(outline, _Spelled) else outline


def _input_names(function: Callable[..., Any], arguments: Hashable, count: int) -> list[str]:
    """For error messages: each tensor is called after the parameter that takes it."""
    args, kwargs = _filled(arguments, [_Input(n) for n in range(count)])
    bound = inspect.signature(function).bind(*args, **dict(kwargs)).arguments
    names = {value.number: name for name, value in bound.items() if isinstance(value, _Input)}
    return [names.get(n, f"input {n}") for n in range(count)]


@functools.lru_cache(_MOST_SIGNATURES)
def _translated(
    function: Callable[..., Any], arguments: Hashable, signature: tuple[tuple[Shape, str], ...]
) -> tuple[TensorProgram, list[Builder]]:
    def call(placeholders: list[Any]) -> Any:
        args, kwargs = _filled(arguments, placeholders)
        return function(*args, **dict(kwargs))

    name = getattr(function, "__name__", "tensor_expression")
    names = _input_names(function, arguments, len(signature))
    program = traced(
        name, call, [Tensor(n, *each) for n, each in zip(names, signature, strict=True)]
    )
    tensors = [*program.inputs, *(stage.result for stage in program.stages)]
    return program, [
        builder_of(name, stage, [tensors[n] for n in stage.sources]) for stage in program.stages
    ]


def _results(program: TensorProgram, builders: list[Builder], inputs: list[Node]) -> list[Node]:
    nodes = list(inputs)
    for stage, build in zip(program.stages, builders, strict=True):
        nodes.append(build(*[nodes[n] for n in stage.sources]))
    return [nodes[n] for n in program.outputs]
