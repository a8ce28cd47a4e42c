"""Random programs whose structure depends on the seed alone, and whose sizes can be chosen."""

import math

import numpy as np

import jtvm as jt
from jtvm import nn
from tests.compiler.random_graphs import Program


class _Draws:
    """Arrays come from a generator of their own, so that their sizes change no other draw."""

    def __init__(self, seed):
        self._structure, self._data = np.random.default_rng(seed), np.random.default_rng(seed)
        self.random, self.permutation = self._structure.random, self._structure.permutation
        self.normal, self.choice = self._data.normal, self._data.choice

    def integers(self, low, high=None, size=None):
        if size is not None:
            return self._data.integers(low, high, size)
        low, high = (0, low) if high is None else (low, high)
        return low + int(self._structure.random() * (high - low))


class SizedProgram(Program):
    def __init__(self, seed, n):
        super().__init__(seed)
        self.rng, self.n = _Draws(seed), n

    def shape(self, rank=None):
        shape = [self.pick([1, 2, 3, 4, 8, 17]) for _ in range(rank or self.rng.integers(1, 4))]
        shape[self.rng.integers(len(shape))] = self.pick([self.n, self.n, self.n + 1, 2 * self.n])
        return shape

    def partner(self, x, pool, make):
        return make([n if self.rng.random() < 0.7 else 1 for n in x.shape])

    def reshape(self, x):
        shape, cut = list(x.shape), self.rng.integers(x.ndim)
        merged = [math.prod(shape[:cut]), math.prod(shape[cut:])]
        return x.reshape(self.pick([merged, merged[::-1], shape[::-1]]))

    def slices(self, x):
        spans = [slice(None), slice(None), slice(1, None), slice(None, None, -1), slice(0, None, 2)]
        return tuple(self.pick(spans if n > 1 else spans[:1]) for n in x.shape)

    def scattered(self, x):
        forms = ["i{a}", "i{a}/2", "i{a}%3", "i{a}*2+1", "i{a}+i{b}", "4-i{a}"]
        index = self.pick(forms).format(a=self.rng.integers(x.ndim), b=self.rng.integers(x.ndim))
        return x.reindex_reduce("add", self.shape(1), [index]) / math.sqrt(x.numel())

    def matmul(self, x):
        if x.ndim > 1 and self.rng.random() < 0.5:
            return x @ x.transpose(-1, -2) / x.shape[-1]
        return super().matmul(x)

    def images(self):
        shapes = [[self.n, 3, 5, 4], [2, 4, self.n + 2, 5], [2, 3, 4, self.n + 2]]
        return self.floats(self.pick(shapes))

    def convolution(self, _):
        return super().convolution(self.images())

    def pooled(self, _):
        return nn.max_pool2d(self.images(), 3, self.pick([1, 2]), self.pick([0, 1]))

    def gathered(self, x):
        axis = int(self.rng.integers(x.ndim))
        indices = self.rng.integers(-x.shape[axis], x.shape[axis], self.pick([3, self.n]))
        return x[(slice(None),) * axis + (jt.array(indices) + 0,)]
