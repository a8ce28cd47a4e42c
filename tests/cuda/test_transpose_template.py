import functools

import numpy as np
import pytest

from jtvm.backends.buffer import Buffer
from jtvm.backends.cuda.gpu import gpu_at
from jtvm.backends.cuda.pool import GpuPool
from jtvm.ir.layout import Layout
from jtvm.schedules.cuda.templates import generating
from jtvm.schedules.loops import moving_kernel
from tests.cuda import templates
from tests.cuda.templates import small_numbers
from tests.kernels import stored

pytestmark = pytest.mark.usefixtures("on_gpu")
computed = functools.partial(templates.computed, "cuda_transpose")


def numbers(shape, dtype="float32", seed=0):
    return small_numbers(shape, dtype, seed, most=100)


@pytest.mark.parametrize(
    ("shape", "order", "dtype"),
    [
        ((67, 131), (1, 0), "float32"),
        ((2, 3, 31, 28), (0, 2, 3, 1), "float32"),
        ((2, 29, 37, 3), (0, 3, 1, 2), "uint8"),
        ((3, 72, 7, 7), (0, 2, 3, 1), "bfloat16"),
        ((5, 6, 7, 4, 9), (4, 2, 0, 3, 1), "int64"),
        ((3, 40, 104), (0, 2, 1), "float16"),
        ((65, 68), (1, 0), "bool"),
    ],
)
def test_a_permutation(shape, order, dtype):
    x = numbers(shape, dtype) if dtype != "bool" else numbers(shape) > 0
    result, _ = computed(lambda: stored(x).permute(order))
    np.testing.assert_array_equal(result, x.transpose(order))


@pytest.mark.parametrize(
    "knobs",
    [
        {"tile": 0},
        {"tile": 16, "lanes": 8, "threads": 1024},
        {"tile": 64, "lanes": 1, "threads": 64},
        {"tile": 64, "lanes": 2, "threads": 512},
    ],
    ids=str,
)
def test_a_formula_of_operands_in_both_orders(knobs):
    a, b, c = (numbers((2, 72, 100), "float64", seed) for seed in range(3))
    d, e = (numbers((2, 100, 72), "float64", seed) for seed in range(2))
    bias = numbers(100, "float64")

    def formula():
        crossed = (stored(d) * stored(e)).permute(0, 2, 1)
        total = stored(a) * stored(b) + crossed + stored(bias)
        return total.maximum(stored(c)), total < 0

    high, is_negative, _ = computed(formula, knobs)
    total = a * b + (d * e).transpose(0, 2, 1) + bias
    np.testing.assert_array_equal(high, np.maximum(total, c))
    np.testing.assert_array_equal(is_negative, total < 0)


def test_padding_and_a_gather():
    x, y, z = numbers((60, 90)), numbers((94, 60)), numbers((50, 94))
    rows = np.arange(60, dtype="int32") * 7 % 50

    def formula():
        padded = stored(x).reindex([94, 60], ["i1", "i0-2"], -1)
        return stored(y) + padded * stored(z)[stored(rows)].transpose()

    result, _ = computed(formula)
    padded = np.pad(x.T, [(2, 2), (0, 0)], constant_values=-1)
    np.testing.assert_array_equal(result, y + padded * z[rows].T)


def test_a_result_that_crosses_its_operands():
    a, b, target = numbers((70, 90)), numbers((70, 90), seed=1), numbers((95, 70))

    def formula():
        whole = stored(target)
        whole[3:93] = (stored(a) + stored(b)).transpose()
        return whole

    result, _ = computed(formula)
    target[3:93] = (a + b).T
    np.testing.assert_array_equal(result, target)


def test_a_buffer_changes_its_layout_in_tiles():
    data, channels_last = numbers((20, 330), "int16"), Layout.of([(20, 1), (330, 20)])
    assert generating(moving_kernel(channels_last, 2, True)).name == "cuda_transpose"
    buffer = Buffer.of(GpuPool(gpu_at(0)), data, "int16")
    for layout, expected in [(channels_last, data.T), (None, data)]:
        buffer.rearrange(layout)
        in_memory = np.empty(data.size, "int16")
        buffer.gpu.copier.read(buffer.address, in_memory.view("uint8"))
        np.testing.assert_array_equal(in_memory, expected.ravel())
