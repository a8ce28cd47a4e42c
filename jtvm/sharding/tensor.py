"""`Sharded`: a rank's part of a tensor, with the operators as its methods."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

from numpy.typing import NDArray

from jtvm import ops
from jtvm.errors import DTypeError
from jtvm.sharding import looking_up, products, reducing, reshaping
from jtvm.sharding.placed import Placed
from jtvm.sharding.placements import broadcast
from jtvm.sharding.pointwise import arithmetic, elementwise
from jtvm.var import Var

Binary = Callable[["Sharded", Any], "Sharded"]


def _both_ways(function: Callable[[Any, Any], Any]) -> tuple[Binary, Binary]:
    return lambda x, y: arithmetic(function, x, y), lambda x, y: arithmetic(function, y, x)


def _each(function: Callable[..., Var]) -> Callable[..., Sharded]:
    return lambda *operands: elementwise(function, *operands)


class Sharded(Placed):
    """One tensor of `shape`, of which this rank has `local`. `shard` and `from_local` make one.

    Every rank must apply the same operators. Each works out the `placement` of its result, and
    converts its operands where it has to.
    """

    def __repr__(self) -> str:
        return f"Sharded({self.dtype}{list(self.shape)}, {self.placement})"

    def numpy(self) -> NDArray[Any]:
        """The whole tensor. Every rank must call it."""
        return self.to_local(broadcast).numpy()

    def item(self) -> Any:
        """Every rank must call it."""
        return self.to_local(broadcast).item()

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise DTypeError(
            f"{self} is no Var. Use its own methods and those of jt.sharding; or "
            "x.map(function), x.to_local() or x.numpy()"
        )

    def __bool__(self) -> NoReturn:
        raise DTypeError("the truth of a Sharded tensor takes a collective; use item()")

    def map(self, function: Callable[[Var], Var]) -> Sharded:
        """Any function of a Var that works element by element, such as `nn.gelu`."""
        return elementwise(function, self)

    def _elementwise(self, function: Callable[..., Var], *operands: Any) -> Sharded:
        return elementwise(function, *operands)

    def _product(self, left: Any, right: Any) -> Sharded:
        return products.matmul(left, right)

    def _linear(self, x: Any, weight: Any, bias: Any) -> Sharded:
        return products.linear(x, weight, bias)

    def detach(self) -> Sharded:
        return self._with(self.local.detach(), self.placement)

    def cast(self, dtype: Any) -> Sharded:
        return self.map(lambda x: x.cast(dtype))

    def __neg__(self) -> Sharded:
        return self._with(-self.local, self.placement)

    # An array on the left of an operator leaves that to this class.
    __array_ufunc__ = None
    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __and__, __rand__ = _both_ways(operator.and_)
    __or__, __ror__ = _both_ways(operator.or_)
    __lt__, __gt__ = _both_ways(operator.lt)
    __le__, __ge__ = _both_ways(operator.le)
    __eq__ = _each(operator.eq)  # type: ignore[assignment]
    __ne__ = _each(operator.ne)  # type: ignore[assignment]
    __hash__ = object.__hash__

    abs = __abs__ = _each(ops.abs)
    cos = _each(ops.cos)
    erf = _each(ops.erf)
    exp = _each(ops.exp)
    log = _each(ops.log)
    maximum = _each(ops.maximum)
    minimum = _each(ops.minimum)
    relu = _each(Var.relu)
    rsqrt = _each(ops.rsqrt)
    sigmoid = _each(ops.sigmoid)
    sin = _each(ops.sin)
    sqr = _each(ops.sqr)
    sqrt = _each(ops.sqrt)
    tanh = _each(ops.tanh)

    sum = reducing.total
    mean = reducing.mean
    prod = reducing.prod
    max = reducing.largest
    min = reducing.smallest
    var = reducing.variance
    logsumexp = reducing.logsumexp
    softmax = reducing.softmax
    log_softmax = reducing.log_softmax

    gather = looking_up.gather
    index_select = looking_up.index_select
    permute = reshaping.permute
    transpose = reshaping.transpose
    reshape = view = reshaping.reshape
    matmul = __matmul__ = products.matmul

    def __rmatmul__(self, other: Any) -> Sharded:
        return products.matmul(other, self)
