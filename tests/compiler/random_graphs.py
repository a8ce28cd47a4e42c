"""Seeded random programs, and their comparison with the NumPy reference evaluator."""

import math

import numpy as np

import jtvm as jt
from jtvm import nn, reference
from jtvm.var import node_of

SIZES = (1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 16, 17, 31, 33, 64, 70)
FLOATS = ("float32", "float32", "float32", "float64")
EXACT = ("bool", "int8", "uint8", "int16", "int32", "int64")
HALVES = ("float16", "bfloat16")
LARGEST = 40_000


class Program:
    """Grows a graph by steps that each take earlier Vars.

    A float that may carry rounding errors never feeds a jump (a comparison, a cast to an integer),
    where the smallest difference would show as a large one.
    """

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.leaves = []
        self.smooth = []
        self.exact = []

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def shape(self, rank=None):
        while True:
            shape = [self.pick(SIZES) for _ in range(rank or self.rng.integers(1, 5))]
            if math.prod(shape) <= 6000:
                return shape

    def floats(self, shape, dtype=None):
        order = self.rng.permutation(len(shape)) if self.rng.random() < 0.3 else range(len(shape))
        data = self.rng.normal(size=[shape[n] for n in order])
        # A stored permutation has a layout of its own.
        x = jt.array(data, dtype=dtype or self.pick(FLOATS)).permute(np.argsort(order).tolist())
        self.leaves.append(x.sync())
        return x

    def whole_numbers(self, shape):
        dtype = self.pick(EXACT + HALVES)
        if dtype in HALVES:
            data = self.rng.choice([0.0, -0.0, 1.5, -3.0, 7.0, np.inf, -np.inf, np.nan], shape)
            return jt.array(data, dtype=dtype)
        limits = (0, 2) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        low, high = limits if self.rng.random() < 0.5 else (max(limits[0], -4), min(limits[1], 9))
        return jt.array(self.rng.integers(low, high, shape).astype(dtype), dtype=dtype)

    def partner(self, x, pool, make):
        same = [other for other in pool if other.shape == x.shape]
        if same and self.rng.random() < 0.6:
            return self.pick(same)
        return make([n if self.rng.random() < 0.7 else 1 for n in x.shape])

    def axes(self, x):
        return [n for n in range(x.ndim) if self.rng.random() < 0.5] or [x.ndim - 1]

    def unary(self, x):
        return self.pick(
            [jt.tanh, jt.sigmoid, jt.erf, jt.sin, nn.silu, lambda v: (v * v + 1).log()]
        )(x)

    def binary(self, x):
        y = self.partner(x, self.smooth, self.floats)
        return self.pick([x + y, x - y, x * y.tanh(), x / (y * y + 1), 0.3 * x + 2])

    def reduction(self, x):
        return x.mean(self.axes(x), keepdims=bool(self.rng.integers(2)))

    def centred(self, x):
        axes = self.axes(x)
        centred = x - x.mean(axes, keepdims=True)
        return centred / ((centred * centred).mean(axes, keepdims=True) + 0.5).sqrt()

    def softmax(self, x):
        return nn.softmax(x, int(self.rng.integers(x.ndim)))

    def permute(self, x):
        return x.permute(self.rng.permutation(x.ndim).tolist())

    def reshape(self, x):
        rest, shape = x.numel(), []
        for _ in range(self.rng.integers(0, 4)):
            shape.append(self.pick([n for n in range(1, 71) if rest % n == 0]))
            rest //= shape[-1]
        return x.reshape([*shape, rest])

    def slices(self, x):
        starts = [int(self.rng.integers(n)) for n in x.shape]
        steps = [self.pick([1, 1, 2, 3, -1]) for _ in starts]
        return tuple(
            self.pick([slice(None), slice(a, None, b)]) for a, b in zip(starts, steps, strict=True)
        )

    def sliced(self, x):
        return x[self.slices(x)]

    def assigned(self, x):
        where = self.slices(x)
        return x.setitem(where, self.pick([x[where] * 2, 1]))

    def gathered(self, x):
        axis = int(self.rng.integers(x.ndim))
        indices = self.rng.integers(-x.shape[axis], x.shape[axis], self.pick(SIZES[:8]))
        return x[(slice(None),) * axis + (jt.array(indices) + 0,)]

    def joined(self, x):
        return jt.concat([x, x * 2, x][: self.rng.integers(2, 4)], int(self.rng.integers(x.ndim)))

    def window_index(self, position, tap):
        stride, dilation = self.pick([1, 1, 2, 3]), self.pick([1, 1, 2, -1])
        return f"i{position}*{stride}+i{tap}*{dilation}-{self.rng.integers(3)}"

    def windows(self, x):
        axis = int(self.rng.integers(x.ndim))
        indices = [f"i{n}" for n in range(x.ndim)]
        indices[axis] = self.window_index(axis, x.ndim)
        conditions = self.pick([[], [], [f"(i0+i{x.ndim})%3==1"]])
        return x.reindex([*x.shape, self.pick([2, 3, 4])], indices, 1, conditions).sum(-1)

    def scattered(self, x):
        forms = ["i{a}", "i{a}/2", "i{a}%3", "i{a}*2+1", "i{a}+i{b}", "i{a}*3-i{b}", "4-i{a}"]
        a, b = self.rng.integers(x.ndim, size=(2, 2))
        indices = [self.pick(forms).format(a=a[n], b=b[n]) for n in range(self.rng.integers(1, 3))]
        return x.reindex_reduce("add", self.shape(len(indices)), indices) / math.sqrt(x.numel())

    def matmul(self, x):
        batch = list(x.shape[:-2]) if self.rng.random() < 0.5 else []
        w = self.floats([*batch, x.shape[-1], self.pick(SIZES)], x.dtype)
        return x @ w / math.sqrt(x.shape[-1])

    def convolution(self, x):
        if x.ndim != 4:
            x = self.floats([self.pick(SIZES[:3]), *(self.pick(SIZES[:11]) for _ in range(3))])
        groups = self.pick([n for n in (1, 1, 2, 3, x.shape[1]) if x.shape[1] % n == 0])
        size, dilation = self.pick([1, 2, 3, 4]), self.pick([1, 1, 2])
        settings = {"stride": self.pick([1, 2, 3]), "dilation": dilation, "groups": groups}
        outputs, inputs = self.pick([1, 3, 8, 19] if groups < 4 else [1, 2]), x.shape[1] // groups
        if self.rng.random() < 0.3:
            w = self.floats([x.shape[1], outputs, size, size], x.dtype)
            return nn.conv_transpose2d(x, w, padding=size // 3, **settings) / (size * inputs**0.5)
        w = self.floats([outputs * groups, inputs, size, size], x.dtype)
        return nn.conv2d(x, w, padding=size * dilation // 2, **settings) / (size * inputs**0.5)

    def masked(self, x):
        return jt.where(self.whole_numbers(x.shape) > 0, x, x * 0.5)

    def pooled(self, _):
        x = self.floats([self.pick(SIZES[:3]), *(self.pick(SIZES[2:11]) for _ in range(3))])
        return nn.max_pool2d(x, 3, self.pick([1, 2, 3]), self.pick([0, 1]))

    def exact_step(self, x):
        y = self.partner(x, self.exact, self.whole_numbers)
        steps = [
            lambda: x + y,
            lambda: x * y,
            lambda: x.maximum(y),
            lambda: x < y,
            lambda: x != y,
            lambda: x == x,
            lambda: x.cast(self.pick(EXACT + HALVES + FLOATS)),
            lambda: jt.where(x > y, x, y),
            lambda: x.max(self.axes(x)),
            lambda: x.int32().sum(self.axes(x), keepdims=True) - x.int32(),
            lambda: x.int64() // y.int64(),
            lambda: x.int16() % y.int16(),
            lambda: x.int32() << y.int32(),
            lambda: (x.float32() + y) - y,
            lambda: x.argmin(int(self.rng.integers(x.ndim)))[0],
            lambda: x.int32() @ self.whole_numbers([x.shape[-1], self.pick(SIZES)]).int32(),
        ]
        movements = [self.permute, self.reshape, self.sliced, self.gathered, self.joined]
        return self.pick(steps)() if self.rng.random() < 0.7 else self.pick(movements)(x)

    def grow(self, steps):
        """Returns the floats to compare within rounding, and the Vars to compare exactly."""
        self.smooth.append(self.floats(self.shape()))
        self.exact.append(self.whole_numbers(self.shape()))
        moves = [self.unary, self.binary, self.binary, self.reduction, self.centred, self.softmax]
        moves += [
            self.permute,
            self.reshape,
            self.sliced,
            self.assigned,
            self.gathered,
            self.joined,
        ]
        moves += [
            self.windows,
            self.scattered,
            self.matmul,
            self.convolution,
            self.masked,
            self.pooled,
        ]
        for _ in range(steps):
            is_exact = self.rng.random() < 0.3
            pool = self.exact if is_exact else self.smooth
            result = (self.exact_step if is_exact else self.pick(moves))(self.pick(pool[-2:]))
            if result.numel() <= LARGEST and result.ndim <= 5:
                pool.append(result)
        results = [self.smooth[-1], self.pick(self.smooth)]
        loss = sum((x * x.sin()).sum() for x in results)
        with jt.flag_scope(log_silent=1):
            gradients = jt.grad(loss, self.leaves)
        return results + gradients, self.exact[-3:]


def assert_matches_reference(rounded, exact=(), tolerance=2e-4):
    """Evaluate the pending Vars in NumPy, then compile them, all in one plan."""
    both = [*rounded, *exact]
    expected = reference.evaluate([node_of(x) for x in both])
    jt.sync(both, weak_sync=False)
    for n, (x, want) in enumerate(zip(both, expected, strict=True)):
        got = x.numpy()
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if n < len(rounded):
            scale = max(np.abs(want).max(initial=0), 1)
            np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale)
        elif got.dtype.name in HALVES:
            np.testing.assert_array_equal(got.astype("float32"), want.astype("float32"))
        else:
            np.testing.assert_array_equal(got, want)


def check_program(seed, steps=10):
    assert_matches_reference(*Program(seed).grow(steps))
