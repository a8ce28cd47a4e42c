"""The gamma function's relatives. They work in float64, since their terms cancel."""

from __future__ import annotations

import math
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from jtvm.graph import elementwise as ew
from jtvm.graph.node import Node
from jtvm.graph.shapes import broadcast, detach, reduce
from jtvm.ops.terms import Term, as_macro, elementwise, polynomial, with_slopes, working_operands
from jtvm.var.handle import wrap
from jtvm.var.operands import Operand, array_node

if TYPE_CHECKING:
    from jtvm.var.variable import Var

# Stirling's series has 16 digits from here on, with these Bernoulli numbers.
_SHIFT = 10
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}

_QUADRATURE_POINTS = 48
# An integral ends where its integrand has fallen by this power of e.
_DECAY = 37


def _stirling_tail(order: int, z: Term) -> Term:
    """The Bernoulli terms of that derivative of `lgamma`, over `z ** (-1 - order)`, unsigned."""
    factors = [b * math.factorial(k + order - 2) / math.factorial(k) for k, b in _BERNOULLI.items()]
    return polynomial(factors, 1 / z / z)


def _power(x: Term, exponent: int) -> Term:
    return math.prod([x] * (exponent - 1), start=x)


def _sin_pi(fraction: Term) -> Term:
    """`sin(pi * fraction)` from -1/2 to 1/2. Unlike the library's call, the series vectorises."""
    factors = [(-1) ** (n // 2) * math.pi**n / math.factorial(n) for n in range(1, 23, 2)]
    return fraction * polynomial(factors, fraction * fraction)


@with_slopes(lambda x: _polygamma(0, x))
def _lgamma(given: Term) -> Term:
    x = given.cast("float64")
    positive = x.unless(x < 0, 1 - x)
    is_large = positive > _SHIFT
    z = (positive + _SHIFT).unless(is_large, positive)
    steps = math.prod((positive + k for k in range(1, _SHIFT)), start=positive).unless(is_large, 1)
    stirling = (z - 0.5) * z.of("log") - z + math.log(math.tau) / 2 + _stirling_tail(0, z) / z
    result = (stirling - steps.of("log")).unless(x.equals(1) | x.equals(2), 0)
    sine = _sin_pi(abs(x - x.of("round")))
    result = result.unless(x < 0, math.log(math.pi) - sine.of("log") - result)
    return result.unless(abs(x).equals(math.inf), math.inf).cast(given.node.dtype)


def _cotangent_derivative(order: int, x: Term) -> Term:
    """Of `pi * cot(pi * x)`. Each is a polynomial in the cotangent."""
    form = np.polynomial.Polynomial([0, math.pi])
    for _ in range(order):
        form = form.deriv() * np.polynomial.Polynomial([-math.pi, 0, -math.pi])
    fraction = x - x.of("round")
    cotangent = _sin_pi(0.5 - abs(fraction)) / _sin_pi(fraction)
    result = polynomial(form.coef.astype(float).tolist(), cotangent)
    # A pole at which the sign changes has no value.
    return result if order % 2 else result * (fraction / fraction)


def _polygamma(order: int, x: Term) -> Term:
    """That derivative of `digamma`."""

    @with_slopes(lambda x: _polygamma(order + 1, x))
    def value(given: Term) -> Term:
        x = given.cast("float64")
        positive = x.unless(x < 0, 1 - x)
        z = positive + _SHIFT
        # Adding zero would take the sign from -0.0.
        shifted = [positive, *(positive + k for k in range(1, _SHIFT))]
        last = _power(1 / z, order + 1)
        steps = sum((_power(1 / term, order + 1) for term in shifted), start=last * 0.5)
        leading = _power(1 / z, order) * math.factorial(order - 1) if order else -z.of("log")
        size = leading + steps * math.factorial(order) + _stirling_tail(order + 1, z) * last / z
        result = (size if order % 2 else -size).unless(
            x < 0, -size - _cotangent_derivative(order, x)
        )
        return result.cast(given.node.dtype)

    return value(x)


def _digamma(x: Term) -> Term:
    return _polygamma(0, x)


def _tail_integral(rate: Term, x: Term, is_lower: Term, points: Node, weights: Node) -> Term:
    """Of `exp(-rate * s - x * (exp(u) - 1 - u))` over `s > 0`, for `u = -s` or else `u = s`."""
    # `exp(u) - 1 - u` is at least `s * s / (2 + s)` below, and `s * s / 2` above.
    square = (x * 0.5).unless(is_lower, (rate + x) * 0.5)
    linear = rate.unless(is_lower, rate - _DECAY / 2)
    reach = 2 * _DECAY / (linear + (linear * linear + square * (4 * _DECAY)).of("sqrt"))
    reach = Term(detach(reach.node))
    shape = x.node.shape
    space = (*points.shape, *shape)

    def at_each_point(term: Term) -> Term:
        return Term(broadcast(term.node, space, (0,)))

    def for_each_element(node: Node) -> Term:
        return Term(broadcast(node, space, tuple(range(1, len(space)))))

    s = at_each_point(reach) * for_each_element(points)
    u = s.unless(at_each_point(is_lower), -s)
    exponent = at_each_point(rate) * s + at_each_point(x) * (u.of("exp") - 1 - u)
    terms = (-exponent).of("exp") * for_each_element(weights)
    return Term(reduce("add", terms.node, (0,), shape)) * reach


def _igamma(given_a: Term, given_x: Term, points: Term, weights: Term) -> Term:
    """From the tail of the gamma density that lies beyond `x`, as seen from its peak."""
    is_zero = given_x.equals(0) | given_a.equals(math.inf)
    is_one = given_x.equals(math.inf)
    a, x = (given.cast("float64").unless(is_zero | is_one, 1) for given in (given_a, given_x))
    is_lower = x < a + 1
    rate = (x - a).unless(is_lower, a + 1 - x)
    tail = _tail_integral(rate, x, is_lower, points.node, weights.node)
    density = (a * x.of("log") - x - _lgamma(a + 1)).of("exp")
    result = (1 - density * a * tail).unless(is_lower, density * (1 + x * tail))
    result = result.unless(is_zero, 0).unless(is_one, 1).cast(given_x.node.dtype)
    # This is NaN for a NaN, a negative number, two zeros or two infinities.
    ratio = Term(detach((given_x.of("sqrt") / given_a.of("sqrt")).node))
    return ratio.unless(abs(ratio) > -1, result)


@cache
def _quadrature() -> tuple[list[float], list[float]]:
    """Gauss and Legendre's points and weights, from 0 to 1."""
    points, weights = np.polynomial.legendre.leggauss(_QUADRATURE_POINTS)
    return ((points + 1) / 2).tolist(), (weights / 2).tolist()


_built_lgamma, _built_digamma = elementwise(_lgamma), elementwise(_digamma)
_traced_igamma = as_macro(_igamma)


def lgamma(x: Operand) -> Var:
    """The logarithm of the gamma function's absolute value."""
    return wrap(_built_lgamma(x))


def digamma(x: Operand) -> Var:
    """The derivative of `lgamma`."""
    return wrap(_built_digamma(x))


def igamma(alpha: Operand, x: Operand) -> Var:
    """The regularised lower incomplete gamma function. Both arguments have gradients."""
    nodes, dtype = working_operands("igamma", alpha, x)
    rule = [array_node(values, "float64") for values in _quadrature()]
    return wrap(ew.cast(_traced_igamma([*nodes, *rule]), dtype))


# In Jittor these two are `Function`s.
vars(lgamma).update(apply=lgamma)
vars(digamma).update(apply=digamma)
