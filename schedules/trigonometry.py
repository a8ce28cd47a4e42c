"""sin, cos and tan of a float32 as formulas that vectorise, with no branch for large arguments.

They work in float64, in turns. A float32 times a short piece of 1 / (2 pi) is exact there, so whole
turns can be dropped piece by piece, however large the argument is.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from jtvm.schedules.numbers import Share, intrinsic, like, multiply_add, polynomial, rounded
from jtvm.schedules.tir import PrimExpr, cast, tirx

_TURNS_PER_RADIAN = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E410
_BITS = 192
# With a float32's 24 bits and one for a carry, a piece fills a float64.
_PIECE_BITS = 28
# The pieces end this far behind the point, where even the largest float32 adds no whole turn.
_PIECE_ENDS = range(_PIECE_BITS, 141, _PIECE_BITS)
_PIECES = [(_TURNS_PER_RADIAN >> _BITS - end) % 2**_PIECE_BITS / 2**end for end in _PIECE_ENDS]
_TAIL = _TURNS_PER_RADIAN % 2 ** (_BITS - _PIECE_ENDS[-1]) / 2**_BITS
# Taylor's series of sin(2 pi t) / t in t^2, which is within 1e-9 up to a quarter turn.
_SERIES = [(-1) ** n * math.tau ** (2 * n + 1) / math.factorial(2 * n + 1) for n in range(7)]


def _turns(x: PrimExpr, share: Share) -> PrimExpr:
    """|x| / (2 pi) less a whole number: between -1/2 and 1/2, or a hair beyond."""
    size = share(cast(intrinsic("fabs", x), "float64"))
    turns = like(0, size)
    for piece in _PIECES:
        turns = share(multiply_add(size, like(piece, size), turns))
        turns = tirx.Sub(turns, intrinsic("rint", turns))
    return share(multiply_add(size, like(_TAIL, size), turns))


def _sine_near_zero(turns: PrimExpr, share: Share) -> PrimExpr:
    return tirx.Mul(polynomial(_SERIES, share(tirx.Mul(turns, turns))), turns)


def _sine(turns: PrimExpr, share: Share) -> PrimExpr:
    mirrored = tirx.Sub(intrinsic("copysign", like(0.5, turns), turns), turns)
    is_far = tirx.GT(intrinsic("fabs", turns), like(0.25, turns))
    return _sine_near_zero(share(tirx.Select(is_far, mirrored, turns)), share)


def _cosine(turns: PrimExpr, share: Share) -> PrimExpr:
    return _sine_near_zero(share(tirx.Sub(like(0.25, turns), intrinsic("fabs", turns))), share)


def _odd(of_size: PrimExpr, x: PrimExpr) -> PrimExpr:
    return rounded(tirx.Mul(cast(of_size, "float32"), intrinsic("copysign", like(1, x), x)))


def _sin(x: PrimExpr, share: Share) -> PrimExpr:
    return _odd(_sine(_turns(x, share), share), x)


def _cos(x: PrimExpr, share: Share) -> PrimExpr:
    return cast(_cosine(_turns(x, share), share), "float32")


def _tan(x: PrimExpr, share: Share) -> PrimExpr:
    turns = _turns(x, share)
    return _odd(tirx.Div(_sine(turns, share), _cosine(turns, share)), x)


OF_FLOAT32: dict[str, Callable[[PrimExpr, Share], PrimExpr]] = {
    "sin": _sin,
    "cos": _cos,
    "tan": _tan,
}
