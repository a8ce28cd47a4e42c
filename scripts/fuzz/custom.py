"""Operators as a user writes them. A program sees this module as `custom`."""

from typing import Any

import jtvm as jt
from jtvm.schedules.tvm_import import import_lean


@jt.tensor_expression
def distances(a: Any, b: Any) -> Any:
    te = import_lean("tvm.te")
    k = te.reduce_axis((0, a.shape[1]))
    shape = a.shape[0], b.shape[0]
    return te.compute(shape, lambda i, j: te.sum((a[i, k] - b[j, k]) * (a[i, k] - b[j, k]), axis=k))


def _sine(np: Any, data: dict[str, Any]) -> None:
    np.sin(data["inputs"][0], out=data["outputs"][0])


def sine_on_the_host(x: jt.Var) -> Any:
    return jt.numpy_code(x.shape, x.dtype, [x], _sine)


def through(layer: Any, weights: dict[str, jt.Var], *inputs: Any) -> Any:
    """What a recurrent layer gives with these parameters, as one flat sequence or one Var."""
    for name, weight in weights.items():
        setattr(layer, name, weight)
    given = layer(*inputs)
    if isinstance(layer, jt.nn.LSTMCell):
        # The oracle rounds each result by itself, so none may be computed from another.
        return given[0], given[1] * 1
    return (given[0], *given[1]) if isinstance(layer, jt.nn.LSTM) else given


def with_twice_the_gradient(x: jt.Var) -> jt.Var:
    hooked = x + 1
    hooked.register_hook(lambda gradient: 2 * gradient)
    return hooked * 1


class Cube(jt.Function):
    def execute(self, x: jt.Var) -> jt.Var:
        self.x = x
        return x * x * x

    def grad(self, gradient: jt.Var) -> jt.Var:
        return 3 * self.x * self.x * gradient
