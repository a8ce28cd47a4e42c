"""The ways in which rounding moves a value or a gradient, for the oracle's noisy runs."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

Tensor = Any

EPSILON = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}
# In units of the last place. Sums and polynomials lose more of them than a 16-bit result shows.
_NOISE = {"float64": 64.0, "float32": 8.0, "float16": 1.5, "bfloat16": 1.5}
# Units of the last place for each term of a running total. The worst case is a quarter.
_DRIFT = 1 / 16
# Beyond this, the manual promises that a scatter adds in float64.
_MOST_TERMS_ON_AVERAGE = 256


def relative(like: Tensor, dtype: str) -> Tensor:
    return (2 * torch.rand_like(like) - 1) * (_NOISE[dtype] * EPSILON[dtype])


def shaken(x: Tensor, dtype: str) -> Tensor:
    return x * (1 + relative(x, dtype)) if x.is_floating_point() else x


def shaken_by_neighbours(x: Tensor, dtype: str, keeps_signs: bool) -> Tensor:
    """A sum that cancels, or a polynomial near a zero, is as exact as the values around it."""
    alone = shaken(x, dtype)
    if not (x.is_floating_point() and x.numel()):
        return alone
    typical = x.detach().nan_to_num(0, 0, 0).abs().mean()
    moved = alone + typical * relative(x, dtype) * (x != 0)
    return torch.where(moved * x > 0, moved, alone) if keeps_signs else moved


def tilted(y: Tensor, operands: Sequence[Tensor], dtype: str) -> Tensor:
    """The same values. A slope that is worked out from them, like tanh's, is only as exact."""
    for x in operands:
        if x.shape == y.shape and x.is_floating_point() and y.is_floating_point():
            size = y.detach().nan_to_num(0, 0, 0).clamp(-1, 1)
            # Zero, with 1 for each of its derivatives.
            tilt = (x - x.detach()).nan_to_num(0, 0, 0).expm1()
            y = y + tilt * size * relative(y, dtype)
    return y


def divided_out(x: Tensor, dtype: str) -> Tensor:
    """The same values. A slope that is a quotient by them has a slope of terms that cancel."""
    if not x.is_floating_point():
        return x
    divisor = torch.where((x != 0) & x.isfinite(), x, 1)
    return x * (divisor / divisor.detach()) ** relative(x, dtype)


def mentioned(x: Tensor, dtype: str) -> Tensor:
    """The same values. Each mention's gradient is rounded by itself, as `x / x` shows."""
    if not x.requires_grad:
        return x
    mention = x.clone()
    mention.register_hook(lambda g: None if g is None else g * (1 + relative(g, dtype)))
    return mention


def flushed(x: Tensor, dtype: str) -> Tensor:
    """A value that is as small as the error of 1 may come out as zero, which noise never hits."""
    return torch.where(x.abs() < _NOISE[dtype] * EPSILON[dtype], 0, x)


def _spelling_out_softmax(
    dtype: str, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    """A saturated one's derivatives, of each order, are terms that cancel and round apart."""
    name = function.__name__
    if name not in ("softmax", "log_softmax") or not args[0].numel():
        return function(*args, **(kwargs or {}))
    x, axis = args[0], args[1] if len(args) > 1 else kwargs["dim"]
    shifted = x - x.detach().amax(axis, keepdim=True)
    total = mentioned(shifted.exp(), dtype).sum(axis, keepdim=True)
    log = mentioned(shifted, dtype) - total.log()
    return log.exp() if name == "softmax" else log


def _drifting_scatters(
    dtype: str, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    """A total that takes its terms one by one rounds each time, and the same way for like terms."""
    y = function(*args, **(kwargs or {}))
    if function.__name__ != "scatter_reduce" or args[4] != "sum" or not y.is_floating_point():
        return y
    axis, index = args[1:3]
    if index.numel() > _MOST_TERMS_ON_AVERAGE * y.numel():
        return y
    terms = torch.zeros_like(y).scatter_add(axis, index, torch.ones_like(index, dtype=y.dtype))
    total = "float64" if dtype == "float64" else "float32"
    return y * (1 + relative(y, total) / _NOISE[total] * terms * _DRIFT)


def _keeping_lone_terms(
    dtype: str, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    """A sum of one term may be that term. PyTorch adds it to zero, which makes 0.0 of -0.0."""
    y = function(*args, **(kwargs or {}))
    if function.__name__ not in ("sum", "mean") or y.numel() != args[0].numel():
        return y
    return args[0].reshape(y.shape).to(y.dtype, copy=True)


def _shaking_gates(
    dtype: str, operator: Any, types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    """Below autograd, so that it reaches the results which a recurrent layer keeps for slopes."""
    y = operator(*args, **(kwargs or {}))
    is_gate = operator.overloadpacket.__name__.rstrip("_") in ("tanh", "sigmoid")
    return y.mul_(1 + relative(y, dtype)) if is_gate else y


def _mode(kind: type, hook: str, handler: Callable[..., Any], dtype: str) -> Any:
    def handle(mode: Any, *call: Any, **options: Any) -> Any:
        return handler(dtype, *call, **options)

    return type("Noisy", (kind,), {hook: handle})()


@contextlib.contextmanager
def inside_operators(dtype: str) -> Iterator[None]:
    """Noise on steps of PyTorch's own functions, which no answer's text can mark."""
    with (
        _mode(TorchFunctionMode, "__torch_function__", _spelling_out_softmax, dtype),
        _mode(TorchFunctionMode, "__torch_function__", _drifting_scatters, dtype),
        _mode(TorchFunctionMode, "__torch_function__", _keeping_lone_terms, dtype),
        _mode(TorchDispatchMode, "__torch_dispatch__", _shaking_gates, dtype),
    ):
        yield
