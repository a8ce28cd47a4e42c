"""Dropout of elements, of channels and of whole samples."""

from __future__ import annotations

from collections.abc import Sequence

from jtvm import ops
from jtvm.errors import ArgumentError, ShapeError
from jtvm.nn.module import Module
from jtvm.ops.fused.streams import draw_uniform, seeded_stream
from jtvm.var import Var, as_var


def check_probability(p: float) -> None:
    try:
        is_valid = 0 <= p <= 1
    except TypeError:
        is_valid = False
    if not is_valid:
        raise ArgumentError(f"dropout: p is a probability between 0 and 1, not {p!r}")


def _dropped(x: Var, p: float, is_train: bool, kept_axes: int, stream: Var | None) -> Var:
    """One draw decides for all that shares a position on the first `kept_axes` axes."""
    check_probability(p)
    if not is_train or p == 0:
        return x
    shape: Sequence[int] = [*x.shape[:kept_axes], *[1] * (x.ndim - kept_axes)]
    gain = 1 / (1 - p) if p < 1 else 0.0
    return ops.ternary(draw_uniform(shape, x, stream) >= p, x * gain, 0.0)


def _channel_axes(x: Var, sides: str = "HW") -> int:
    if x.ndim - len(sides) not in (1, 2):
        sample = ", ".join(f"C{sides}")
        raise ShapeError(
            f"dropout{len(sides)}d takes [N, {sample}] or [{sample}], not {list(x.shape)}"
        )
    return x.ndim - len(sides)


def _stream_for(seed: int | None, x: Var) -> Var | None:
    return None if seed is None else seeded_stream(seed, x)


def dropout(
    x: Var,
    p: float = 0.5,
    is_train: bool = False,
    inplace: bool = False,
    *,
    training: bool | None = None,
    seed: int | None = None,
) -> Var:
    """If `is_train`, zero each element with probability `p` and divide the rest by `1 - p`.

    `training` is PyTorch's name for `is_train`. The same `seed` gives the same mask.
    """
    x, is_on = as_var(x), is_train if training is None else training
    return _dropped(x, p, is_on, x.ndim, _stream_for(seed, x))


def dropout2d(
    x: Var,
    p: float = 0.5,
    is_train: bool = False,
    inplace: bool = False,
    *,
    training: bool | None = None,
    seed: int | None = None,
) -> Var:
    """`dropout` of whole channels of `[N, C, H, W]` or `[C, H, W]`."""
    x, is_on = as_var(x), is_train if training is None else training
    return _dropped(x, p, is_on, _channel_axes(x), _stream_for(seed, x))


def droppath(
    x: Var,
    p: float = 0.5,
    is_train: bool = False,
    *,
    training: bool | None = None,
    seed: int | None = None,
) -> Var:
    """`dropout` of whole samples of `[N, ...]`: stochastic depth."""
    x, is_on = as_var(x), is_train if training is None else training
    return _dropped(x, p, is_on, 1, _stream_for(seed, x))


class Dropout(Module):
    """Zeroes each element with probability `p`, and divides the rest by `1 - p`.

    Unlike other layers it starts in inference mode, where it does nothing: call `train()`. With a
    `seed` it draws from random numbers of its own, whose position is the buffer `stream`.
    """

    stream: Var | None = None

    def __init__(
        self,
        p: float = 0.5,
        is_train: bool = False,
        *,
        inplace: bool = False,
        seed: int | None = None,
    ) -> None:
        check_probability(p)
        self.p = p
        self.is_train = is_train
        if seed is not None:
            self.seed = seed
            self.register_buffer("stream", seeded_stream(seed))

    def execute(self, input: Var) -> Var:
        x = as_var(input)
        return _dropped(x, self.p, self.is_train, self._kept_axes(x), self.stream)

    def _kept_axes(self, x: Var) -> int:
        return x.ndim


class Dropout1d(Dropout):
    """`Dropout` of whole channels of `[N, C, L]` or `[C, L]`."""

    def _kept_axes(self, x: Var) -> int:
        return _channel_axes(x, "L")


class Dropout2d(Dropout):
    """`Dropout` of whole channels of `[N, C, H, W]` or `[C, H, W]`."""

    def _kept_axes(self, x: Var) -> int:
        return _channel_axes(x)


class Dropout3d(Dropout):
    """`Dropout` of whole channels of `[N, C, D, H, W]` or `[C, D, H, W]`."""

    def _kept_axes(self, x: Var) -> int:
        return _channel_axes(x, "DHW")


class DropPath(Dropout):
    """`Dropout` of whole samples of `[N, ...]`: stochastic depth."""

    def _kept_axes(self, x: Var) -> int:
        return 1
