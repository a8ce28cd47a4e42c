"""`Var`: a handle, with the functions of `jtvm.ops` as its methods."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Self

import numpy as np

from jtvm.errors import DTypeError, GradientError
from jtvm.graph import shapes
from jtvm.graph.autodiff import alias
from jtvm.graph.node import Node
from jtvm.ops import (
    alike,
    arithmetic,
    blending,
    collectives,
    converting,
    counting,
    creation,
    cumulative,
    diagonals,
    dlpack,
    drawing,
    elementary,
    facts,
    functions,
    gamma,
    gathering,
    gradient_hooks,
    inverse_erf,
    joining,
    masks,
    meta,
    mixed_precision,
    moving,
    normalizing,
    ordering,
    products,
    ranking,
    rearranging,
    reductions,
    reshaping,
    scatter_reductions,
    selection,
    slices,
    subscripts,
    suppression,
    syncing,
    tensor_products,
)
from jtvm.ops.fused import activations, rectifiers
from jtvm.ops.fused import softmax as softmaxes
from jtvm.ops.in_place import InPlaceMethods
from jtvm.ops.initial import in_place as initial
from jtvm.runtime.devices import DeviceLike
from jtvm.var.handle import Handle, keep, rebind, wrap
from jtvm.var.operands import Operand, array_node
from jtvm.var.promotion import DTypeLike
from jtvm.var.readable import Readable

Operator = Callable[["Var", Operand], "Var"]

_COMPARABLE = (Handle, int, float, np.ndarray, np.number, np.bool_, list, tuple, range)


def _reflected(name: str) -> Operator:
    return lambda self, other: wrap(arithmetic.binary_node(name, other, self))


def _in_place(name: str) -> Operator:
    return lambda self, other: self._become(arithmetic.binary_node(name, self, other))


def _cast_to(dtype: str) -> Callable[[Var], Var]:
    def method(self: Var) -> Var:
        return creation.cast(self, dtype)

    method.__name__ = method.__qualname__ = dtype
    method.__doc__ = f"The Var as {dtype}."
    return method


class Var(Readable, InPlaceMethods):
    """A handle on a lazy, immutable tensor value.

    Operators check shapes and dtypes at once, and compute when a value is read. `assign`, `+=`
    and `a[i] = v` point the same object at a new value: earlier expressions keep the old one.
    """

    __slots__ = ()

    def __init__(self, data: Operand, dtype: DTypeLike = None, device: DeviceLike = None) -> None:
        """A copy of `data`, as `jt.array` makes it."""
        node = creation.copied_node(data, dtype, device)
        wrap(node, math.prod(node.shape) == 1, self)

    def _become(self, node: Node, is_scalar: builtins.bool = False) -> Self:
        self._is_scalar, self._origins = is_scalar, ()
        rebind(self, node)
        if self._is_state:
            keep(self._node)
        return self

    def assign(self, value: Operand) -> Self:
        """Take the value, of any shape, dtype and device, and its history. Name and marks stay.

        Data that is no Var comes to this Var's device.
        """
        if isinstance(value, Handle):
            return self._become(alias(value._node), value._is_scalar)
        node = array_node(value, narrow=self.dtype.dsize() < 8, placement=self._node.device)
        return self._become(node, math.prod(node.shape) == 1)

    def update(self, value: Operand) -> Self:
        """`assign`, for state such as a parameter: its values are stored, never fused away."""
        self._is_state = True
        return self.assign(value)

    def swap(self, v: Var) -> Self:
        """Exchange values with `v`. Histories, names and marks go with them."""
        if not isinstance(v, Handle):
            raise DTypeError(f"swap takes a Var, not {type(v).__name__}")
        self._node, v._node = v._node, self._node
        self._is_scalar, v._is_scalar = v._is_scalar, self._is_scalar
        self._origins = v._origins = ()
        return self

    def detach_inplace(self) -> Self:
        """Drop the history."""
        return self._become(shapes.detach(self._node), self._is_scalar)

    def requires_grad_(self, requires_grad: builtins.bool = True) -> Self:
        self.requires_grad = requires_grad
        return self

    def is_floating_point(self) -> builtins.bool:
        return self.dtype.is_float()

    @property
    def T(self) -> Var:
        """The Var with its axes in reverse order."""
        return reshaping.transpose(self)

    @property
    def grad(self) -> NoReturn:
        """An error: use `jt.grad(loss, var)` or `var.opt_grad(optimizer)`."""
        raise GradientError(
            "a Var has no .grad; use jt.grad(loss, var), or var.opt_grad(optimizer) after "
            "optimizer.backward(loss)"
        )

    def backward(self, *args: object, **kwargs: object) -> NoReturn:
        """An error: use `optimizer.step(loss)`, `optimizer.backward(loss)` or `jt.grad`."""
        raise GradientError(
            "a Var has no backward(); use optimizer.step(loss), optimizer.backward(loss) or "
            "jt.grad(loss, targets)"
        )

    def opt_grad(self, optimizer: Any) -> Var:
        """The gradient that the optimizer holds for this parameter."""
        gradient: Var = optimizer.find_grad(self)
        return gradient

    def __iter__(self) -> Iterator[Var]:
        return (self[row] for row in range(len(self)))

    def __contains__(self, value: Operand) -> builtins.bool:
        return builtins.bool(self.equal(value).any())

    def __copy__(self) -> Var:
        return self.clone()

    def _marks(self) -> tuple[Any, ...]:
        return self.name(), self.requires_grad, self.is_stop_fuse(), self._is_scalar

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle has the value and the marks, and no history. It loads on the default device."""
        return Var, (self.numpy(), self._node.dtype), self._marks()

    def __deepcopy__(self, memo: object) -> Var:
        """As a pickle, but on the same device."""
        node = self._node
        copy = wrap(array_node(self.numpy(), node.dtype, placement=node.device))
        copy.__setstate__(self._marks())
        copy._node.device = node.device
        return copy

    def __setstate__(self, marks: tuple[Any, ...]) -> None:
        name, self.requires_grad, stop_fuse, self._is_scalar = marks
        self.name(name)
        if stop_fuse:
            self.stop_fuse()

    def __eq__(self, other: object) -> Var:  # type: ignore[override]
        return self.equal(other) if isinstance(other, _COMPARABLE) else NotImplemented

    def __ne__(self, other: object) -> Var:  # type: ignore[override]
        return self.not_equal(other) if isinstance(other, _COMPARABLE) else NotImplemented

    __hash__ = object.__hash__

    def __pos__(self) -> Var:
        return self.clone()

    def __rmatmul__(self, other: Operand) -> Var:
        return products.matmul(other, self)

    def __matmul__(self, other: Operand) -> Var:
        return products.matmul(self, other)

    def __imatmul__(self, other: Operand) -> Var:
        return self.assign(products.matmul(self, other))

    __getitem__ = getitem = slice_var = subscripts.getitem
    __setitem__ = subscripts.assign_item
    setitem = subscripts.setitem

    __add__ = arithmetic.add
    __sub__ = arithmetic.subtract
    __mul__ = mul = multiply = arithmetic.multiply
    __truediv__ = div = divide = arithmetic.divide
    __floordiv__ = floor_divide = arithmetic.floor_divide
    __mod__ = mod = arithmetic.mod
    __pow__ = pow = arithmetic.pow
    __lshift__ = left_shift = arithmetic.left_shift
    __rshift__ = right_shift = arithmetic.right_shift
    __and__ = bitwise_and = arithmetic.bitwise_and
    __or__ = bitwise_or = arithmetic.bitwise_or
    __xor__ = bitwise_xor = arithmetic.bitwise_xor
    __lt__ = less = lt = arithmetic.less
    __le__ = less_equal = le = arithmetic.less_equal
    __gt__ = greater = gt = arithmetic.greater
    __ge__ = greater_equal = ge = arithmetic.greater_equal
    __neg__ = negative = functions.negative
    __abs__ = abs = functions.abs
    __invert__ = bitwise_not = functions.bitwise_not

    __radd__ = _reflected("add")
    __rsub__ = _reflected("subtract")
    __rmul__ = _reflected("multiply")
    __rtruediv__ = _reflected("divide")
    __rfloordiv__ = _reflected("floor_divide")
    __rmod__ = _reflected("mod")
    __rpow__ = _reflected("pow")
    __rlshift__ = _reflected("left_shift")
    __rrshift__ = _reflected("right_shift")
    __rand__ = _reflected("bitwise_and")
    __ror__ = _reflected("bitwise_or")
    __rxor__ = _reflected("bitwise_xor")

    __iadd__ = _in_place("add")
    __isub__ = _in_place("subtract")
    __imul__ = _in_place("multiply")
    __itruediv__ = _in_place("divide")
    __ifloordiv__ = _in_place("floor_divide")
    __imod__ = _in_place("mod")
    __ipow__ = _in_place("pow")
    __ilshift__ = _in_place("left_shift")
    __irshift__ = _in_place("right_shift")
    __iand__ = _in_place("bitwise_and")
    __ior__ = _in_place("bitwise_or")
    __ixor__ = _in_place("bitwise_xor")

    mpi_all_reduce = collectives.mpi_all_reduce
    mpi_reduce = collectives.mpi_reduce
    mpi_broadcast = collectives.mpi_broadcast
    mpi_all_gather = collectives.mpi_all_gather
    mpi_reduce_scatter = collectives.mpi_reduce_scatter
    mpi_all_to_all = collectives.mpi_all_to_all

    matmul = products.matmul
    mm = products.mm
    dot = tensor_products.dot
    outer = tensor_products.outer
    cross = tensor_products.cross
    binary = arithmetic.binary
    add = blending.add
    sub = subtract = blending.subtract
    lerp = blending.lerp
    copy_ = blending.copy_
    equal = eq = arithmetic.equal
    not_equal = ne = arithmetic.not_equal
    logical_and = arithmetic.logical_and
    logical_or = arithmetic.logical_or
    logical_xor = arithmetic.logical_xor
    maximum = arithmetic.maximum
    minimum = arithmetic.minimum

    unary = functions.unary
    logical_not = functions.logical_not
    exp = functions.exp
    log = functions.log
    sqrt = functions.sqrt
    rsqrt = functions.rsqrt
    sqr = square = functions.sqr
    reciprocal = functions.reciprocal
    trunc = functions.trunc
    neg = functions.negative
    sign = rectifiers.sign
    sigmoid = functions.sigmoid
    erf = functions.erf
    sin = functions.sin
    cos = functions.cos
    tan = functions.tan
    sinh = functions.sinh
    cosh = functions.cosh
    tanh = functions.tanh
    asin = arcsin = functions.asin
    acos = arccos = functions.acos
    atan = arctan = functions.atan
    asinh = arcsinh = functions.asinh
    acosh = arccosh = functions.acosh
    atanh = arctanh = functions.atanh
    floor = functions.floor
    ceil = functions.ceil
    round = functions.round
    floor_int = functions.floor_int
    ceil_int = functions.ceil_int
    round_int = functions.round_int
    isnan = functions.isnan
    isinf = functions.isinf
    isfinite = functions.isfinite
    isposinf = elementary.isposinf
    isneginf = elementary.isneginf
    expm1 = elementary.expm1
    log1p = elementary.log1p
    log2 = elementary.log2
    log10 = elementary.log10
    hypot = elementary.hypot
    deg2rad = elementary.deg2rad
    rad2deg = elementary.rad2deg
    safe_clip = elementary.safe_clip
    safe_log = elementary.safe_log
    atan2 = arctan2 = elementary.atan2
    erfinv = inverse_erf.erfinv
    lgamma = gamma.lgamma
    digamma = gamma.digamma

    ternary = selection.ternary
    where = selection.where_of
    nonzero = selection.nonzero
    clamp = clip = selection.clamp
    masked_fill = selection.masked_fill
    sort = ranking.sort
    topk = ranking.topk
    kthvalue = ranking.kthvalue
    median = ranking.median
    cumprod = cumulative.cumprod
    index_select = slices.index_select
    index_add = slices.index_add
    index_add_ = slices.index_add_
    index_fill = slices.index_fill
    index_fill_ = slices.index_fill_
    unique = counting.unique
    histc = counting.histc
    masked_select = masks.masked_select
    masked_scatter = masks.masked_scatter
    masked_scatter_ = masks.masked_scatter_
    scatter_add = scatter_reductions.scatter_add
    scatter_add_ = scatter_reductions.scatter_add_
    scatter_reduce = scatter_reductions.scatter_reduce
    scatter_reduce_ = scatter_reductions.scatter_reduce_
    bernoulli = drawing.bernoulli
    multinomial = drawing.multinomial
    candidate = suppression.candidate
    gather = gathering.gather
    scatter = gathering.scatter
    scatter_ = gathering.scatter_

    reduce = reductions.reduce
    sum = reduce_add = reductions.sum
    prod = product = reduce_multiply = reductions.prod
    max = amax = reduce_maximum = reductions.max
    min = amin = reduce_minimum = reductions.min
    all = all_ = reduce_logical_and = reductions.all
    any = any_ = reduce_logical_or = reductions.any
    reduce_logical_xor = reductions.reduce_logical_xor
    reduce_bitwise_and = reductions.reduce_bitwise_and
    reduce_bitwise_or = reductions.reduce_bitwise_or
    reduce_bitwise_xor = reductions.reduce_bitwise_xor
    mean = reductions.mean
    var = reductions.var
    std = reductions.std
    norm = reductions.norm
    argmax = reductions.argmax
    argmin = reductions.argmin
    arg_reduce = reductions.arg_reduce
    logsumexp = normalizing.logsumexp
    normalize = normalizing.normalize
    argsort = ordering.argsort
    cumsum = cumulative.cumsum
    softmax = softmaxes.softmax
    log_softmax = softmaxes.log_softmax
    log_sigmoid = rectifiers.log_sigmoid
    relu = activations.relu

    broadcast = broadcast_var = meta.broadcast
    reindex = meta.reindex
    reindex_var = meta.reindex_var
    reindex_reduce = meta.reindex_reduce
    index = index_var = meta.index

    reshape = view = reshaping.reshape
    flatten = reshaping.flatten
    squeeze = reshaping.squeeze
    unsqueeze = reshaping.unsqueeze
    expand = reshaping.expand
    transpose = reshaping.transpose
    permute = reshaping.permute
    t = reshaping.t
    split = joining.split
    chunk = joining.chunk
    stack = joining.stack
    unbind = rearranging.unbind
    flip = rearranging.flip
    roll = rearranging.roll
    repeat = rearranging.repeat
    repeat_interleave = rearranging.repeat_interleave
    tril = diagonals.tril
    triu = diagonals.triu
    diag = diagonals.diag
    diagonal = diagonals.diagonal
    view_as = alike.view_as
    expand_as = alike.expand_as
    type_as = alike.type_as
    new = alike.new
    new_zeros = alike.new_zeros
    new_ones = alike.new_ones
    new_empty = alike.new_empty
    new_full = alike.new_full
    contiguous = converting.contiguous
    is_contiguous = converting.is_contiguous
    attrs = facts.attrs

    constant_ = fill_ = initial.constant_
    gauss_ = normal_ = initial.gauss_
    eye_ = initial.eye_
    invariant_uniform_ = initial.invariant_uniform_
    kaiming_normal_ = initial.kaiming_normal_
    kaiming_uniform_ = initial.kaiming_uniform_
    one_ = initial.one_
    random_ = initial.random_
    relu_invariant_gauss_ = initial.relu_invariant_gauss_
    trunc_normal_ = initial.trunc_normal_
    uniform_ = initial.uniform_
    xavier_gauss_ = initial.xavier_gauss_
    xavier_uniform_ = initial.xavier_uniform_
    zero_ = initial.zero_
    float_auto = mixed_precision.float_auto
    float_auto_ = mixed_precision.float_auto_

    register_hook = gradient_hooks.register_hook
    fetch = syncing.fetch
    to = moving.to
    cuda = moving.cuda
    npu = moving.npu
    cpu = moving.cpu
    __dlpack__ = dlpack.to_dlpack
    __dlpack_device__ = dlpack.dlpack_device

    clone = creation.clone
    copy = creation.copy
    detach = creation.detach
    cast = astype = creation.cast
    bool = _cast_to("bool")
    int8 = _cast_to("int8")
    int16 = _cast_to("int16")
    int32 = int = long = _cast_to("int32")
    int64 = _cast_to("int64")
    uint8 = _cast_to("uint8")
    uint16 = _cast_to("uint16")
    uint32 = _cast_to("uint32")
    uint64 = _cast_to("uint64")
    bfloat16 = _cast_to("bfloat16")
    float16 = half = _cast_to("float16")
    float32 = float = _cast_to("float32")
    float64 = double = _cast_to("float64")
