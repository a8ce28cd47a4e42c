"""A config, or the CPU that a schedule is worked out for, changes speed and never the answer."""

import itertools
import random
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
import torch

import jtvm as jt
from jtvm import nn
from jtvm.backends.cpu.host import host_target
from jtvm.errors import ArgumentError
from jtvm.ir.dtypes import NUMPY
from jtvm.schedules.cpu.target import CpuTarget
from tests.kernels import compiling_for, run, stored, watch, whole_numbers

# Fresh data for every run, so that a right answer left in a reused buffer proves nothing.
_seeds = itertools.count()


class Case(NamedTuple):
    template: str
    shapes: list
    ours: Callable
    theirs: Callable | None = None
    dtype: str = "float32"

    def pending(self, options):
        arrays = [whole_numbers(*shape, seed=next(_seeds)) for shape in self.shapes]
        inputs = [stored(data.astype(NUMPY[self.dtype])) for data in arrays]
        with jt.flag_scope(compile_options=options, no_grad=1):
            return self.ours(*inputs), arrays

    def check(self, **options):
        """Returns the last schedule of the case's template, which must have run."""
        y, arrays = self.pending(options)
        schedules = run(y).schedules
        got = y.numpy()
        want = np.asarray((self.theirs or self.ours)(*arrays)).astype(got.dtype)
        np.testing.assert_allclose(
            got.astype("float64"),
            np.atleast_1d(want).astype("float64"),
            rtol=2e-6,
            err_msg="\n".join(map(str, schedules)),
        )
        by_template = {schedule.template.name: schedule for schedule in schedules}
        assert self.template in by_template
        return by_template[self.template]


def softmax(x, axis):
    return torch.tensor(x).double().softmax(axis).numpy()


def convolved(x, w, stride, padding):
    return torch.conv2d(torch.tensor(x), torch.tensor(w), None, stride, padding).numpy()


def scattered(x):
    totals = np.zeros((5, x.shape[1]))
    np.add.at(totals, np.arange(len(x)) ** 2 % 5, x)
    return totals


CASES = {
    "map": Case("elementwise", [(1031,), (1031,)], lambda a, b: a * b + abs(a)),
    "broadcast": Case("rows", [(5, 7, 67), (7, 1)], lambda a, b: a * b),
    "transposed": Case("rows", [(35, 67), (67, 35)], lambda a, b: a + b.t(), lambda a, b: a + b.T),
    "padded": Case(
        "rows",
        [(9, 37)],
        lambda x: x.reindex([11, 41], ["i0-1", "i1-2"], 7),
        lambda x: np.pad(x, [(1, 1), (2, 2)], constant_values=7),
    ),
    "total": Case("rows", [(4099,)], lambda x: x.sum()),
    "row sums": Case("rows", [(13, 1029)], lambda x: x.sum(1)),
    "column maxima": Case(
        "rows", [(67, 1029), (67, 1029)], lambda a, b: (a * b + a).max(0), dtype="int32"
    ),
    "channel sums": Case("rows", [(7, 19, 35)], lambda x: x.sum((0, 2)), dtype="float64"),
    "softmax": Case("rows", [(19, 67)], lambda x: nn.softmax(x, 1), lambda x: softmax(x, 1)),
    "scatter": Case(
        "rows",
        [(13, 67)],
        lambda x: x.reindex_reduce("add", [5, 67], ["i0*i0%5", "i1"]),
        scattered,
    ),
    "matmul": Case("contraction", [(53, 131), (131, 71), (71,)], lambda a, b, c: abs(a @ b + c)),
    "transposed matmul": Case(
        "contraction",
        [(67, 45), (37, 67)],
        lambda a, b: a.t() @ b.t(),
        lambda a, b: a.T @ b.T,
        "float64",
    ),
    "batched matmul": Case(
        "contraction", [(3, 17, 41), (3, 41, 35)], lambda a, b: a @ b, dtype="int32"
    ),
    "half matmul": Case("contraction", [(19, 70), (70, 33)], lambda a, b: a @ b, dtype="bfloat16"),
    "convolution": Case(
        "contraction",
        [(2, 11, 9, 13), (19, 11, 3, 3)],
        lambda x, w: nn.conv2d(x, w, None, 2, 1),
        lambda x, w: convolved(x, w, 2, 1),
    ),
}


def sampled(rng, values):
    """Small values are the ones that cut a small problem, so a long range favours them."""
    if len(values) <= 16:
        return rng.choice(values)
    return values[int(min(len(values), 256) ** rng.random()) - 1]


@pytest.mark.parametrize("name", CASES)
def test_samples_of_the_space(name):
    case, rng = CASES[name], random.Random(name)
    default = case.check()
    space = default.template.space(default.kernel, host_target())
    assert all(value in space[knob] for knob, value in default.config if knob in space)
    for _ in range(4):
        options = {knob: sampled(rng, values) for knob, values in space.items()}
        assert options.items() <= dict(case.check(**options).config).items()


@pytest.mark.parametrize("pack_rows", [0, 1])
@pytest.mark.parametrize("end", [0, -1], ids=["lowest", "highest"])
def test_the_ends_of_the_contractions_space(end, pack_rows):
    default = CASES["matmul"].check()
    space = default.template.space(default.kernel, host_target())
    options = {knob: values[end] for knob, values in space.items()} | {"pack_rows": pack_rows}
    assert dict(CASES["matmul"].check(**options).config) == options


@pytest.mark.parametrize("stream", [0, 1])
@pytest.mark.parametrize("vector_axis", [-1, 0, 1])
def test_more_parts_than_terms(vector_axis, stream):
    case = Case("rows", [(5, 21)], lambda x: (x - 5).max(0))
    case.check(parts=8, stream=stream, vector_axis=vector_axis)


@pytest.mark.parametrize("lanes", [1, 2, 4, 8, 16, 32, 64])
def test_every_tail_of_the_elementwise_loop(lanes):
    for size in (2, 3, lanes + 1, 2 * lanes + 1, 255, 256, 257, 511 + lanes, 70_001):
        CASES["map"]._replace(shapes=[(size,), (size,)]).check(lanes=lanes)


@pytest.mark.parametrize("beyond", [-1, 0, 1])
@pytest.mark.parametrize(("pack_rows", "parts"), [(0, 1), (1, 1), (0, 2)])
def test_extents_around_every_tile_and_block(beyond, pack_rows, parts):
    rows, depth, columns = 24 + beyond, 32 + beyond, 128 + beyond
    case = CASES["matmul"]._replace(shapes=[(rows, depth), (depth, columns), (columns,)])
    blocks = {"block_rows": 12, "block_columns": 64, "block_depth": 8}
    case.check(tile_rows=4, tile_vectors=2, pack_rows=pack_rows, parts=parts, **blocks)


@pytest.mark.parametrize("name", ["broadcast", "padded", "channel sums", "softmax", "matmul"])
def test_splits_and_orders_select_the_loop_nest(name):
    case, rng = CASES[name]._replace(template="loop_nest"), random.Random(name)
    loops = len(case.check(order0=0).kernel.extents)
    for _ in range(3):
        options = {f"split{n}": rng.choice([1, 2, 5, 16, 1000]) for n in range(loops)}
        options |= {f"order{n}": rng.randint(0, n) for n in range(2 * loops)}
        options.pop(f"split{rng.randrange(loops + 1)}", None)
        assert dict(case.check(**options).config) == options


@pytest.mark.parametrize(
    ("name", "knob", "value"),
    [
        ("map", "lanes", 3),
        ("row sums", "vector_axis", 2),
        ("row sums", "parts", 0),
        ("matmul", "tile_rows", 100),
        ("matmul", "block_depth", -1),
        ("matmul", "pack_rows", 2),
        ("matmul", "split0", 0),
        ("matmul", "order1", 2),
    ],
)
def test_an_impossible_value_is_named_before_anything_compiles(name, knob, value):
    with watch() as activity, pytest.raises(ArgumentError, match=f"{knob}={value} .* takes"):
        CASES[name].pending({knob: value})[0].sync()
    assert not activity.new_kernels
    CASES[name].check()


TARGETS = [
    CpuTarget("AVX-512, many cores", 64, 32, 2 << 20, 64),
    CpuTarget("NEON", 16, 32, 512 << 10, 6),
    CpuTarget("SSE, one core", 16, 16, 256 << 10, 1),
]
LARGE = {
    "map": [(300_001,), (300_001,)],
    "row sums": [(3, 100_003)],
    "column maxima": [(301, 1029), (301, 1029)],
    "softmax": [(301, 203)],
    "matmul": [(203, 301), (301, 331), (331,)],
    "transposed matmul": [(5003, 29), (37, 5003)],
    "convolution": [(3, 35, 19, 21), (67, 35, 3, 3)],
}


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.identity)
def test_the_defaults_for_other_cpus(target):
    with compiling_for(target):
        configs = {
            name: dict(CASES[name]._replace(shapes=shapes).check().config)
            for name, shapes in LARGE.items()
        }
    assert configs["map"]["lanes"] % (target.vector_bytes // 4) == 0
    tile = configs["matmul"]
    assert (tile["tile_rows"] + 1) * tile["tile_vectors"] <= target.vector_registers
    if target.threads == 64:
        assert configs["transposed matmul"]["parts"] > 1
