"""Complex tensors, as pairs of real ones. There is no complex dtype."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jtvm import ops
from jtvm.errors import ArgumentError, DTypeError, ShapeError
from jtvm.var import NanoVector, Var, as_var


class ComplexNumber:
    """`real + imag * 1j`, kept in `value` with a last axis of two. Gradients reach both parts.

    With `is_concat_value`, `real` is that `value` itself.
    """

    # NumPy then leaves `array * z` to this class.
    __array_ufunc__ = None

    def __init__(self, real: Any, imag: Any = None, is_concat_value: bool = False) -> None:
        first = as_var(real, imag)
        if is_concat_value:
            if imag is not None:
                raise ArgumentError("ComplexNumber: with is_concat_value there is no imag")
            if first.shape[-1] != 2:
                raise ShapeError(f"ComplexNumber: {list(first.shape)} has no last axis of two")
            self.value = first
            return
        second = ops.zeros_like(first) if imag is None else as_var(imag, first)
        if first.shape != second.shape:
            raise ShapeError(
                f"ComplexNumber: the parts have shapes {list(first.shape)} and {list(second.shape)}"
            )
        self.value = ops.stack([first, second], -1)

    @property
    def real(self) -> Var:
        return self.value[..., 0]

    @real.setter
    def real(self, part: Any) -> None:
        self.value[..., 0] = part

    @property
    def imag(self) -> Var:
        return self.value[..., 1]

    @imag.setter
    def imag(self, part: Any) -> None:
        self.value[..., 1] = part

    @property
    def shape(self) -> NanoVector:
        return NanoVector(list(self.value.shape)[:-1] or [1])

    @property
    def dtype(self) -> str:
        return "complex128" if self.value.dtype == "float64" else "complex64"

    @property
    def requires_grad(self) -> bool:
        return self.value.requires_grad

    def stop_grad(self) -> ComplexNumber:
        self.value.stop_grad()
        return self

    def start_grad(self) -> ComplexNumber:
        self.value.start_grad()
        return self

    def detach(self) -> ComplexNumber:
        return view_as_complex(self.value.detach())

    def numpy(self) -> Any:
        pairs = self.value.numpy().astype("float64" if self.dtype == "complex128" else "float32")
        return np.ascontiguousarray(pairs).view(self.dtype).reshape(tuple(self.shape))

    def _each(self, function: Callable[..., Var], *args: Any, **kwargs: Any) -> ComplexNumber:
        real, imag = (function(part, *args, **kwargs) for part in (self.real, self.imag))
        return ComplexNumber(real, imag)

    def unsqueeze(self, dim: int = 0) -> ComplexNumber:
        return self._each(ops.unsqueeze, dim)

    def squeeze(self, dim: int = 0) -> ComplexNumber:
        return self._each(ops.squeeze, dim)

    def reshape(self, *shape: Any) -> ComplexNumber:
        return self._each(ops.reshape, *shape)

    def permute(self, *axes: Any) -> ComplexNumber:
        return self._each(ops.permute, *axes)

    def transpose(self, *axes: Any) -> ComplexNumber:
        return self._each(ops.transpose, *axes)

    def broadcast(self, shape: Any, dims: Any = ()) -> ComplexNumber:
        return self._each(ops.broadcast, shape, dims)

    def sum(self, dims: Any = None, keepdims: bool = False) -> ComplexNumber:
        return self._each(ops.sum, dims, keepdims=keepdims)

    def __getitem__(self, index: Any) -> ComplexNumber:
        return self._each(Var.getitem, index)

    def __neg__(self) -> ComplexNumber:
        return view_as_complex(-self.value)

    def conj(self) -> ComplexNumber:
        return ComplexNumber(self.real, -self.imag)

    def exp(self) -> ComplexNumber:
        # In two factors, since the radius can overflow where a part of the result does not.
        root = (self.real / 2).exp()
        angle = ops.ternary((root == 0) & ~self.imag.isfinite(), 0, self.imag)
        # A real argument gives a real result, but a sine of 0 times an infinity is NaN.
        must_be_finite = (angle == 0) & ~root.isfinite()
        factor = ops.ternary(must_be_finite, float(ops.finfo(root.dtype).max), root)
        return ComplexNumber(angle.cos() * root * root, angle.sin() * factor * factor)

    def norm(self) -> Var:
        """The absolute value of each element. At zero its gradient is zero."""
        real, imag, size = _normalised(self.real, self.imag)
        is_zero = size == 0
        length = ops.ternary(is_zero, 1, real.sqr() + imag.sqr()).sqrt() * size
        return ops.ternary(size.isinf(), size, length)

    abs = __abs__ = norm

    def __add__(self, other: Any) -> ComplexNumber:
        real, imag = _parts(other)
        return _joined(self.real + real, self.imag if imag is None else self.imag + imag)

    def __sub__(self, other: Any) -> ComplexNumber:
        real, imag = _parts(other)
        return _joined(self.real - real, self.imag if imag is None else self.imag - imag)

    def __rsub__(self, other: Any) -> ComplexNumber:
        return (-self).__add__(other)

    def __mul__(self, other: Any) -> ComplexNumber:
        return self._product(ops.multiply, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __matmul__(self, other: Any) -> ComplexNumber:
        return self._product(_matmul, other)

    def __rmatmul__(self, other: Any) -> ComplexNumber:
        return self._product(lambda own, left: _matmul(left, own), other)

    def _product(self, times: Callable[[Var, Any], Var], other: Any) -> ComplexNumber:
        a, b, (c, d) = self.real, self.imag, _parts(other)
        if d is None:
            return ComplexNumber(times(a, c), times(b, c))
        return ComplexNumber(times(a, c) - times(b, d), times(a, d) + times(b, c))

    def __truediv__(self, other: Any) -> ComplexNumber:
        if _parts(other)[1] is None:
            return self._each(ops.divide, other)
        inverse = other._inverse() if isinstance(other, ComplexNumber) else 1 / other
        return self._product(ops.multiply, inverse)

    def __rtruediv__(self, other: Any) -> ComplexNumber:
        return self._inverse()._product(ops.multiply, other)

    def _inverse(self) -> ComplexNumber:
        real, imag, size = _normalised(self.real, self.imag)
        divisor = (real.sqr() + imag.sqr()) * size
        return ComplexNumber(real / divisor, -imag / divisor)

    def fft2(self) -> ComplexNumber:
        """The discrete Fourier transform over the last two axes, as two matrix products."""
        return self._transformed(-1)

    def ifft2(self) -> ComplexNumber:
        """The inverse of `fft2`."""
        return self._transformed(1) / math.prod(self.shape[-2:])

    def _transformed(self, direction: int) -> ComplexNumber:
        if len(self.shape) < 2:
            raise ShapeError(f"fft2 takes [..., height, width], not {list(self.shape)}")
        rows, columns = (_fourier_matrix(n, direction, self.value) for n in self.shape[-2:])
        return rows @ self @ columns

    def __repr__(self) -> str:
        return f"ComplexNumber(real={self.real!r}, imag={self.imag!r})"


def _matmul(a: Any, b: Any) -> Var:
    """Mixed precision leaves complex products alone, and with them the Fourier transform."""
    with ops.autocast(enabled=False):
        return ops.matmul(a, b)


def _parts(x: Any) -> tuple[Any, Any]:
    """A real operand has None for its imaginary part."""
    if isinstance(x, ComplexNumber | complex):
        return x.real, x.imag
    if isinstance(x, np.ndarray | np.generic) and np.iscomplexobj(x):
        return x.real, x.imag
    return x, None


def _joined(real: Var, imag: Var) -> ComplexNumber:
    return ComplexNumber(real, imag if imag.shape == real.shape else imag.broadcast(real.shape))


def _normalised(real: Var, imag: Var) -> tuple[Var, Var, Var]:
    """The parts over the larger of them, whose squares cannot overflow, and that size."""
    size = ops.maximum(real.abs(), imag.abs()).detach()
    divisor = ops.ternary(size == 0, 1, size)
    return real / divisor, imag / divisor, size


def _fourier_matrix(size: int, direction: int, like: Var) -> ComplexNumber:
    frame = ops.zeros_like(like.sum()).broadcast([size, size])
    turns = frame.index(0).int64() * frame.index(1) % size
    angle = turns.float64() * (direction * math.tau / max(size, 1))
    dtype = "float64" if like.dtype == "float64" else "float32"
    return ComplexNumber(angle.cos().cast(dtype), angle.sin().cast(dtype))


def polar(abs: Var, angle: Var) -> ComplexNumber:
    """`abs * exp(angle * 1j)`."""
    return ComplexNumber(ops.cos(angle) * abs, ops.sin(angle) * abs)


def view_as_complex(x: Var) -> ComplexNumber:
    """`[..., 2]` as complex numbers `[...]`."""
    return ComplexNumber(x, is_concat_value=True)


def view_as_real(x: ComplexNumber) -> Var:
    """Complex numbers `[...]` as `[..., 2]`."""
    if not isinstance(x, ComplexNumber):
        raise DTypeError(f"view_as_real takes a ComplexNumber, not a {type(x).__name__}")
    return x.value.clone()
