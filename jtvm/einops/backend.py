"""How einops works on Vars. Its base class calls `reshape`, `transpose` and the reductions."""

from collections.abc import Mapping, Sequence
from typing import Any

from einops._backends import AbstractBackend

from jtvm import ops
from jtvm.var import Var


class JtvmBackend(AbstractBackend):
    framework_name = "jtvm"

    def is_appropriate_type(self, tensor: object) -> bool:
        return isinstance(tensor, Var)

    def to_numpy(self, x: Var) -> Any:
        return x.numpy()

    def shape(self, x: Var) -> tuple[int, ...]:
        return tuple(x.shape)

    def is_float_type(self, x: Var) -> bool:
        return x.dtype.is_float()

    def stack_on_zeroth_dimension(self, tensors: Sequence[Var]) -> Var:
        return ops.stack(tensors)

    def concat(self, tensors: Sequence[Var], axis: int) -> Var:
        return ops.concat(tensors, axis)

    def add_axes(self, x: Var, n_axes: int, pos2len: Mapping[int, int]) -> Var:
        own = iter(x.shape)
        shape = [pos2len[n] if n in pos2len else next(own) for n in range(n_axes)]
        return x.reshape([1 if n in pos2len else size for n, size in enumerate(shape)]).expand(
            shape
        )

    def einsum(self, pattern: str, *x: Var) -> Var:
        return ops.einsum(pattern, *x)
