"""`x.f_(...)` assigns the result of `x.f(...)` to `x`, and returns `x`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from jtvm.errors import ArgumentError, DTypeError
from jtvm.var.handle import Handle

if TYPE_CHECKING:
    from jtvm.var.variable import Var


def changeable(name: str, x: Var) -> Var:
    """`x`, which the in-place form of the function `name` needs to be a Var."""
    if not isinstance(x, Handle):
        raise DTypeError(f"{name}_ changes a Var, not {type(x).__name__}; use {name}")
    return x


def _assigning(method: str) -> Callable[..., Var]:
    def assigning(x: Var, /, *args: Any, **kwargs: Any) -> Var:
        result = getattr(changeable(method, x), method)(*args, **kwargs)
        if not isinstance(result, Handle):
            raise ArgumentError(f"{method}_ cannot assign several results; use {method}")
        return x if result is x else x.assign(result)

    assigning.__name__ = assigning.__qualname__ = f"{method}_"
    assigning.__doc__ = f"Assign the result of `{method}` to `x`, and return `x`."
    return assigning


class InPlaceMethods:
    """A base of `Var`."""

    __slots__ = ()

    abs_ = _assigning("abs")
    add_ = _assigning("add")
    clamp_ = _assigning("clamp")
    cross_ = _assigning("cross")
    cumprod_ = _assigning("cumprod")
    cumsum_ = _assigning("cumsum")
    deg2rad_ = _assigning("deg2rad")
    diag_ = _assigning("diag")
    div_ = _assigning("div")
    erf_ = _assigning("erf")
    erfinv_ = _assigning("erfinv")
    expand_ = _assigning("expand")
    flatten_ = _assigning("flatten")
    flip_ = _assigning("flip")
    gather_ = _assigning("gather")
    index_select_ = _assigning("index_select")
    isfinite_ = _assigning("isfinite")
    isinf_ = _assigning("isinf")
    isnan_ = _assigning("isnan")
    isneginf_ = _assigning("isneginf")
    isposinf_ = _assigning("isposinf")
    lerp_ = _assigning("lerp")
    log2_ = _assigning("log2")
    log_sigmoid_ = _assigning("log_sigmoid")
    log_softmax_ = _assigning("log_softmax")
    logsumexp_ = _assigning("logsumexp")
    masked_fill_ = _assigning("masked_fill")
    median_ = _assigning("median")
    mul_ = _assigning("mul")
    multiply_ = _assigning("multiply")
    nonzero_ = _assigning("nonzero")
    norm_ = _assigning("norm")
    normalize_ = _assigning("normalize")
    outer_ = _assigning("outer")
    permute_ = _assigning("permute")
    pow_ = _assigning("pow")
    rad2deg_ = _assigning("rad2deg")
    repeat_ = _assigning("repeat")
    repeat_interleave_ = _assigning("repeat_interleave")
    reshape_ = _assigning("reshape")
    roll_ = _assigning("roll")
    rsqrt_ = _assigning("rsqrt")
    safe_log_ = _assigning("safe_log")
    sigmoid_ = _assigning("sigmoid")
    softmax_ = _assigning("softmax")
    sqr_ = _assigning("sqr")
    sqrt_ = _assigning("sqrt")
    squeeze_ = _assigning("squeeze")
    std_ = _assigning("std")
    sub_ = _assigning("sub")
    t_ = _assigning("t")
    to_ = _assigning("to")
    transpose_ = _assigning("transpose")
    tril_ = _assigning("tril")
    triu_ = _assigning("triu")
    unique_ = _assigning("unique")
    unsqueeze_ = _assigning("unsqueeze")
    var_ = _assigning("var")
    view_ = _assigning("view")
    view_as_ = _assigning("view_as")


abs_ = InPlaceMethods.abs_
add_ = InPlaceMethods.add_
clamp_ = InPlaceMethods.clamp_
erf_ = InPlaceMethods.erf_
erfinv_ = InPlaceMethods.erfinv_
multiply_ = InPlaceMethods.multiply_
sigmoid_ = InPlaceMethods.sigmoid_
sqrt_ = InPlaceMethods.sqrt_
