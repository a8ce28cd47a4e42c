"""`vjp` and `jvp`. A function's inputs and outputs are each a Var, or a tuple or list of them.

A `ComplexNumber` counts as the Var of its two parts.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from jtvm import ops
from jtvm.errors import ArgumentError, DTypeError, GradientError, ShapeError
from jtvm.graph import autodiff
from jtvm.nn import ComplexNumber
from jtvm.ops.gradients import own_node
from jtvm.var import Var
from jtvm.var.handle import node_of, wrap_on


def vjp(
    func: Callable[..., Any],
    inputs: Any,
    v: Any = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """`(func(*inputs), v @ J)`, where `v` is like the outputs and the product like the inputs.

    The results have a history only with `create_graph`. With `strict`, an input that no output
    depends on is an error, and otherwise it gets zeros.
    """
    with ops.enable_grad():
        arguments = _arguments("vjp", inputs, create_graph)
        returned = func(*_shaped(arguments, inputs))
        outputs = _listed("vjp", "the function's outputs", returned)
        found = _pulled_back(outputs, arguments, _vector("vjp", v, outputs, "output"))
        products = _completed(found, arguments, strict, "vjp: no output depends on input {}")
        return _packed(outputs, returned, create_graph), _packed(products, inputs, create_graph)


def jvp(
    func: Callable[..., Any],
    inputs: Any,
    v: Any = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """`(func(*inputs), J @ v)`, where `v` is like the inputs and the product like the outputs.

    The results have a history only with `create_graph`. With `strict`, an input or an output that
    is independent of the other side is an error, and otherwise it counts as zeros.
    """
    with ops.enable_grad():
        arguments = _arguments("jvp", inputs, create_graph)
        directions = _vector("jvp", v, arguments, "input")
        returned = func(*_shaped(arguments, inputs))
        outputs = _listed("jvp", "the function's outputs", returned)
        # `u @ J` is linear in `u`, so its own Jacobian is the transpose of J, whatever `u` is.
        probes = [ops.zeros_like(output) for output in outputs]
        found = _pulled_back(outputs, arguments, probes)
        pulled = _completed(found, arguments, strict, "jvp: no output depends on input {}")
        found = _pulled_back(pulled, probes, directions)
        products = _completed(found, outputs, strict, "jvp: output {} depends on no input")
        return _packed(outputs, returned, create_graph), _packed(products, returned, create_graph)


def _items(values: Any) -> list[Any]:
    return list(values) if isinstance(values, tuple | list) else [values]


def _listed(name: str, role: str, values: Any) -> list[Var]:
    items = [item.value if isinstance(item, ComplexNumber) else item for item in _items(values)]
    if not items or not all(isinstance(item, Var) for item in items):
        kinds = ", ".join(type(item).__name__ for item in items) or "nothing"
        raise DTypeError(f"{name}: {role} must be a Var or a tuple of Vars, not {kinds}")
    return items


def _shaped(values: list[Var], like: Any) -> list[Any]:
    return [
        ComplexNumber(value, is_concat_value=True) if isinstance(model, ComplexNumber) else value
        for value, model in zip(values, _items(like), strict=True)
    ]


def _packed(values: list[Var], like: Any, keeps_history: bool) -> Any:
    results = _shaped(values if keeps_history else [value.detach() for value in values], like)
    return tuple(results) if isinstance(like, tuple | list) else results[0]


def _arguments(name: str, inputs: Any, keeps_history: bool) -> list[Var]:
    """Vars of their own, so that one that is passed twice, or that the function also sees as a
    global, is differentiated only as that argument.
    """
    given = _listed(name, "inputs", inputs)
    if not all(x.dtype.is_float() for x in given):
        raise DTypeError(f"{name}: inputs must be floats, not {[str(x.dtype) for x in given]}")
    return [x.clone() if keeps_history and x.requires_grad else x.detach() for x in given]


def _vector(name: str, v: Any, partners: list[Var], role: str) -> list[Var]:
    if v is None:
        if len(partners) != 1 or partners[0].numel() != 1:
            raise ArgumentError(f"{name}: v may be left out only for one {role} of one element")
        return [ops.ones_like(partners[0])]
    parts = _listed(name, "v", v)
    given, needed = ([list(x.shape) for x in values] for values in (parts, partners))
    if given != needed:
        raise ShapeError(f"{name}: v has the shapes {given}, but the {role}s have {needed}")
    return parts


def _pulled_back(outputs: list[Var], inputs: list[Var], weights: list[Var]) -> list[Var | None]:
    """The gradient of the weighted outputs for each input, or None if it reaches none."""
    pairs = zip(outputs, weights, strict=True)
    terms = [(y * weight.cast(y.dtype)).sum() for y, weight in pairs if y.dtype.is_float()]
    if not terms:
        return [None] * len(inputs)
    targets = list(map(node_of, inputs))
    found = autodiff.gradients(node_of(sum(terms[1:], terms[0])), targets)
    return [
        None if gradient is None else wrap_on(target.device, own_node(gradient))
        for gradient, target in zip(found, targets, strict=True)
    ]


def _completed(
    found: Sequence[Var | None], like: list[Var], strict: bool, problem: str
) -> list[Var]:
    missing = [n for n, value in enumerate(found) if value is None]
    if strict and missing:
        raise GradientError(f"{problem.format(missing[0])}, which strict=True forbids")
    return [ops.zeros_like(x) if y is None else y for x, y in zip(like, found, strict=True)]
