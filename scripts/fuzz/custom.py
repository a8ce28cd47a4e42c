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


class Cube(jt.Function):
    def execute(self, x: jt.Var) -> jt.Var:
        self.x = x
        return x * x * x

    def grad(self, gradient: jt.Var) -> jt.Var:
        return 3 * self.x * self.x * gradient
