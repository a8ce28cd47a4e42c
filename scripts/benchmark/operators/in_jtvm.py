"""The operators in jtvm, without `jt.jit`: each call builds its graph."""

from collections.abc import Callable
from typing import Any

import jtvm as jt
from jtvm import nn
from scripts.benchmark.draw import Array
from scripts.benchmark.operators.cases import (
    BACKWARD,
    FORWARD,
    TO_CHANNELS_FIRST,
    TO_CHANNELS_LAST,
    Case,
    output_gradient,
)


def _conv(x: jt.Var, w: jt.Var, stride: int) -> jt.Var:
    return nn.conv2d(x, w, None, stride, w.shape[2] // 2, groups=x.shape[1] // w.shape[1])


# The others have their own name in `jt`.
OPERATORS: dict[str, Callable[..., jt.Var]] = {
    "relu": nn.relu,
    "gelu": nn.gelu,
    "softmax": lambda x, axes: nn.softmax(x, *axes),
    "transpose": jt.permute,
    "multiply_transposed": lambda a, b: a * b.t(),
    "gather": lambda x, index, axis: x.gather(axis, index),
    "scatter": lambda x, source, index, axis: x.scatter(axis, index, source),
    "scatter_add": lambda x, source, index, axis: x.scatter(axis, index, source, "add"),
    "max_pool": nn.max_pool2d,
    "avg_pool": nn.avg_pool2d,
    "conv": _conv,
    "conv_transpose": lambda x, w, stride: nn.conv_transpose2d(x, w, stride=stride),
}


def calls(case: Case) -> dict[str, Callable[[], Any]]:
    # The cases are fixed shapes, though one after another they look like a shape that changes.
    jt.flags.symbolic_shapes = 0
    inputs = [jt.array(values).sync() for values in case.inputs()]
    others = [*inputs[1:], *(jt.array(values).sync() for values in case.indices()), *case.settings]
    operator = OPERATORS.get(case.operator) or getattr(jt, case.operator)

    def apply() -> jt.Var:
        if case.channels_last:
            return operator(inputs[0].permute(TO_CHANNELS_FIRST), *others).permute(TO_CHANNELS_LAST)
        return operator(inputs[0], *others)

    def computed(results: list[jt.Var]) -> list[Any]:
        jt.sync(results)
        # A result's layout is the compiler's choice, so only `data` really transposes.
        return [result.data for result in results] if case.operator == "transpose" else results

    def forward() -> list[Any]:
        with jt.no_grad():
            return computed([apply()])

    y = apply().sync()
    dy = jt.array(output_gradient(tuple(y.shape))).sync()
    loss = (y * dy).sum().sync()

    def backward() -> list[Any]:
        with jt.no_grad():
            return computed(jt.grad(loss, inputs))

    return {FORWARD: forward, BACKWARD: backward}


def to_numpy(result: Any) -> Array:
    values: Array = result.numpy() if isinstance(result, jt.Var) else result
    return values
