"""The distributions over categories and counts."""

from __future__ import annotations

import math

from jtvm import nn, ops
from jtvm.distributions.parameters import as_floats, check, one_of, spread, weighted
from jtvm.var import Var, as_var
from jtvm.var.arguments import Ints, integers
from jtvm.var.operands import Operand, placement_of

# Below this logarithm of a probability p, `-log(1 - p)` is p to the last digit of a float64.
_RARE = -40


class Categorical:
    """Over the last axis of `probs`, which need not sum to 1, or of `logits`.

    The attributes of those names are normalised.
    """

    def __init__(self, probs: Operand | None = None, logits: Operand | None = None) -> None:
        name = type(self).__name__
        (given,) = as_floats(one_of(name, probs=probs, logits=logits))
        if probs is None:
            self.probs, self.logits = given.softmax(-1), given.log_softmax(-1)
            return
        check(
            f"{name} needs probs >= 0 with a sum > 0",
            lambda p: (p >= 0) & p.any(-1, keepdims=True),
            probs,
        )
        self.probs = given / given.sum(-1, keepdims=True)
        # The logarithm's slope at zero would spoil the gradient of the whole row.
        is_zero = self.probs == 0
        self.logits = ops.ternary(is_zero, -math.inf, ops.ternary(is_zero, 1, self.probs).log())

    def sample(self, sample_shape: Ints = ()) -> Var:
        """Indices of shape `[*sample_shape, *probs.shape[:-1]]`."""
        return self._indices(sample_shape).reshape(self._shape_of(sample_shape))

    def _shape_of(self, sample_shape: Ints) -> list[int]:
        return [*integers(sample_shape, "the sizes of a sample's shape"), *self.probs.shape[:-1]]

    def _indices(self, sample_shape: Ints) -> Var:
        """A row for each sample."""
        count = math.prod(integers(sample_shape, "the sizes of a sample's shape"))
        rows = self.probs.reshape(math.prod(self.probs.shape[:-1]), self.probs.shape[-1])
        return ops.multinomial(rows, count, replacement=True).t()

    def log_prob(self, x: Operand) -> Var:
        """`x` has indices, and broadcasts with the other axes of `probs`."""
        chosen, batch = as_var(x, self.logits), self.logits.shape[:-1]
        rows = ops.index(batch, device=placement_of(self.logits)) if len(batch) else ()
        return self.logits[(*rows, chosen if chosen.dtype.is_int() else chosen.int32())]

    def entropy(self) -> Var:
        return -weighted(self.probs, self.logits).sum(-1)


class OneHotCategorical(Categorical):
    """A `Categorical` whose values are rows with a single 1."""

    def sample(self, sample_shape: Ints = ()) -> Var:
        """Floats of shape `[*sample_shape, *probs.shape]`."""
        count = self.probs.shape[-1]
        rows = nn.one_hot(self._indices(sample_shape), count).cast(self.probs.dtype)
        return rows.reshape(*self._shape_of(sample_shape), count)

    def log_prob(self, x: Operand) -> Var:
        rows, logits = as_floats(x, self.logits)
        return ops.ternary(rows != 0, logits, 0).sum(-1)


class Geometric:
    """The number of failures before the first success, which has the probability `p`."""

    def __init__(
        self,
        p: Operand | None = None,
        logits: Operand | None = None,
        *,
        probs: Operand | None = None,
    ) -> None:
        self._given = one_of("Geometric", p=p, logits=logits, probs=probs)
        self._is_logit = logits is not None
        if not self._is_logit:
            check("Geometric needs 0 < p <= 1", lambda p: (p > 0) & (p <= 1), self._given)

    @property
    def prob(self) -> Var:
        """The probability of a success."""
        (given,) = as_floats(self._given)
        return given.sigmoid() if self._is_logit else given

    probs = prob

    @property
    def logits(self) -> Var:
        success, failure = self._logarithms(*as_floats(self._given))
        return success - failure

    def _logarithms(self, given: Var) -> tuple[Var, Var]:
        """Those of the chances of a success and of a failure."""
        if self._is_logit:
            return nn.log_sigmoid(given), nn.log_sigmoid(-given)
        is_certain = given == 1
        failure = ops.log1p(-ops.ternary(is_certain, 0, given))
        return given.log(), ops.ternary(is_certain, -math.inf, failure)

    def sample(self, sample_shape: Ints | None = None) -> Var:
        """int32 counts. `sample_shape` is that of the result, and `p` broadcasts with it."""
        (given,) = spread("Geometric", sample_shape, self._given)
        _, failure = self._logarithms(given)
        counts = ops.log1p(-ops.rand_like(given)) / failure
        return counts.float64().minimum(2**31 - 1).int32()

    def log_prob(self, x: Operand) -> Var:
        counts, given = as_floats(x, self._given)
        success, failure = self._logarithms(given)
        return weighted(counts, failure) + success

    def entropy(self) -> Var:
        return self._cross_entropy(self)

    def _cross_entropy(self, other: Geometric) -> Var:
        """`log_prob` is linear in the count, so its mean is that at the mean count."""
        given, others = as_floats(self._given, other._given)
        success, failure = other._logarithms(others)
        own_success, own_failure = self._logarithms(given)
        # There the mean overflows long before its product with `failure`, so logarithms are added.
        is_rare, is_other_rare = own_success < _RARE, success < _RARE
        usual = ops.ternary(is_rare, 0.5, given)
        mean = (-usual).exp() if self._is_logit else (1 - usual) / usual
        size = ops.ternary(is_other_rare, success, ops.ternary(is_other_rare, 1, -failure).log())
        of_rare = ops.ternary(is_rare, size + (own_failure - own_success), 0).exp()
        return ops.ternary(is_rare, of_rare, -weighted(mean, failure)) - success
