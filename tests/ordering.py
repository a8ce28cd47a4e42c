"""What the tests of sorts and scans share on both devices."""

import itertools

import numpy as np
import torch

import jtvm as jt
from jtvm.ir.dtypes import FLOATS, NUMPY
from tests.compiler.random_graphs import Program, assert_matches_reference
from tests.kernels import run, stored, whole_numbers

# Fresh data for every run, so that a right answer left in a reused buffer proves nothing.
_seeds = itertools.count()


def awkward(shape, dtype):
    """Any bits at all, among many repeats of the values at the edges of the type."""
    rng, kind = np.random.default_rng(next(_seeds)), NUMPY[dtype]
    if dtype == "bool":
        return rng.random(shape) < 0.5
    bits = rng.integers(0, 256, (*shape, kind.itemsize), "uint8").view(kind)[..., 0]
    if dtype in FLOATS:
        edges = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1, -1]).astype(kind)
    else:
        edges = np.array([0, 1, np.iinfo(kind).min, np.iinfo(kind).max], kind)
    return np.where(rng.random(shape) < 0.4, rng.choice(edges, shape), bits)


def stable_order(data, dim, descending):
    """PyTorch's, of numbers that keep the order: it does not take every dtype."""
    with np.errstate(invalid="ignore"):
        if data.dtype.name in FLOATS:
            numbers = data.astype("float64")
        else:
            numbers = np.unique(data, return_inverse=True)[1].reshape(data.shape)
    return torch.tensor(numbers).argsort(dim=dim, descending=descending, stable=True).numpy()


def _only_schedule(schedules, template):
    (schedule,) = (x for x in schedules if x.template.name.endswith(template))
    return schedule


def check_argsort(shape, dtype="float32", dim=-1, descending=False, **knobs):
    """Gives the sort's schedule."""
    data = awkward(shape, dtype)
    with jt.flag_scope(compile_options=knobs):
        indices, _ = jt.argsort(stored(data), dim, descending)
    schedule = _only_schedule(run(indices).schedules, "sort")
    want = stable_order(data, dim, descending)
    np.testing.assert_array_equal(indices.numpy(), want, err_msg=str(schedule))
    assert knobs.items() <= dict(schedule.config).items()
    return schedule


def check_cumsum(shape, dtype="float32", dim=-1, **knobs):
    """Gives the scan's schedule."""
    data = whole_numbers(*shape, seed=next(_seeds), dtype="int64").astype(NUMPY[dtype])
    with jt.flag_scope(compile_options=knobs):
        totals = jt.cumsum(stored(data), dim)
    schedule = _only_schedule(run(totals).schedules, "scan")
    got = totals.numpy()
    want = np.cumsum(data.astype("float64") if dtype in FLOATS else data, dim).astype(got.dtype)
    np.testing.assert_array_equal(got, want, err_msg=str(schedule))
    assert knobs.items() <= dict(schedule.config).items()
    return schedule


def configs_of(space):
    return [dict(zip(space, values, strict=True)) for values in itertools.product(*space.values())]


class OrderingProgram(Program):
    """A random program in which every other step scans or sorts."""

    def _along(self, x, may_sort):
        dim = int(self.rng.integers(x.ndim))
        if may_sort and self.rng.random() < 0.6:
            return self.pick(x.argsort(dim, descending=self.rng.random() < 0.5))
        return x.cumsum(dim)

    def check(self, steps=4):
        x, exact = self.floats(self.shape()), self.whole_numbers(self.shape())
        views = [self.permute, self.reshape, self.sliced, self.gathered]
        for _ in range(steps):
            x = self.pick([*views, self.binary, self.softmax])(x)
            x = self._along(x, may_sort=False).tanh()
            exact = self._along(self.pick(views)(exact), may_sort=True)
        with jt.flag_scope(log_silent=1):
            gradients = jt.grad((x * x).sum(), self.leaves)
        assert_matches_reference([x, *gradients], [exact], tolerance=1e-3)
