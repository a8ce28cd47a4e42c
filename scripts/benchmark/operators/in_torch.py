"""The operators in PyTorch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from scripts.benchmark.draw import Array
from scripts.benchmark.operators.cases import (
    BACKWARD,
    FORWARD,
    TO_CHANNELS_FIRST,
    TO_CHANNELS_LAST,
    Case,
    output_gradient,
)


def _conv(x: Tensor, w: Tensor, stride: int) -> Tensor:
    return functional.conv2d(x, w, None, stride, w.shape[2] // 2, groups=x.shape[1] // w.shape[1])


# The others have their own name in `torch`.
OPERATORS: dict[str, Callable[..., Tensor]] = {
    "gelu": functional.gelu,
    "max": torch.amax,
    "softmax": lambda x, axes: x.softmax(*axes),
    "transpose": torch.permute,
    "multiply_transposed": lambda a, b: a * b.T,
    "gather": lambda x, index, axis: x.gather(axis, index),
    "scatter": lambda x, source, index, axis: x.scatter(axis, index, source),
    "scatter_add": lambda x, source, index, axis: x.scatter_add(axis, index, source),
    "max_pool": functional.max_pool2d,
    "avg_pool": functional.avg_pool2d,
    "conv": _conv,
    "conv_transpose": lambda x, w, stride: functional.conv_transpose2d(x, w, stride=stride),
}


def calls(case: Case) -> dict[str, Callable[[], Any]]:
    inputs = [torch.tensor(values, requires_grad=True) for values in case.inputs()]
    indices = [torch.tensor(values, dtype=torch.int64) for values in case.indices()]
    others = [*inputs[1:], *indices, *case.settings]
    operator = OPERATORS.get(case.operator) or getattr(torch, case.operator)

    def apply() -> Tensor:
        if case.channels_last:
            return operator(inputs[0].permute(TO_CHANNELS_FIRST), *others).permute(TO_CHANNELS_LAST)
        return operator(inputs[0], *others)

    def computed(results: list[Tensor]) -> list[Tensor]:
        # A transpose and the gradient of a sum are views, whose work is left to their reader.
        are_views = case.operator in ("transpose", "sum")
        return [result.contiguous() for result in results] if are_views else results

    def forward() -> list[Tensor]:
        with torch.no_grad():
            return computed([apply()])

    y = apply()
    dy = torch.tensor(output_gradient(tuple(y.shape) or (1,))).reshape(y.shape)
    return {
        FORWARD: forward,
        BACKWARD: lambda: computed(torch.autograd.grad(y, inputs, dy, retain_graph=True)),
    }


def to_numpy(result: Tensor) -> Array:
    values: Array = result.numpy()
    return values
