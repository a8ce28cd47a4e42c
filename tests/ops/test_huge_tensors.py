"""Tensors whose offsets do not fit 32 bits.

The quick tests take next to no memory: their bytes are zeros that the system has not yet given
pages, but for a few marks. Those under `--full` take up to 8 GiB.
"""

import mmap

import numpy as np
import pytest

import jtvm as jt
from jtvm.graph import along
from jtvm.var.handle import wrap
from tests.cuda.machine import working_cuda
from tests.kernels import watch

pytestmark = [pytest.mark.cpu_only, pytest.mark.usefixtures("nothing_pending")]

ROWS, COLUMNS = 2**15 + 7, 2**16 + 3
SIZE = ROWS * COLUMNS
# A prime: an offset that has wrapped finds another value.
PERIOD = 101
equal = np.testing.assert_array_equal


def untouched(*shape):
    pages = mmap.mmap(-1, int(np.prod(shape)), access=mmap.ACCESS_COPY)
    if hasattr(mmap, "MADV_HUGEPAGE"):
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, "int8").reshape(shape)


@pytest.mark.parametrize("rows", [ROWS, 2 * ROWS])
def test_elements_beyond_31_and_32_bits_are_indexed_and_transposed(rows):
    data = untouched(rows, COLUMNS)
    data[-3:] = np.resize(np.arange(PERIOD, dtype="int8"), (3, COLUMNS))
    x, places = jt.array(data, copy=False), data.size - 1 - np.arange(40) * 999
    picked = np.array([-1, 0, -3] * 7, "int32")
    equal(x[-2:, 5::3].numpy(), data[-2:, 5::3])
    equal(x.transpose()[-70:, -70:].numpy(), data.T[-70:, -70:])
    equal(x[jt.array(picked), jt.array(picked)].numpy(), data[picked, picked])
    equal(x.reshape(-1)[jt.array64(places)].numpy(), data.reshape(-1)[places])


def test_a_huge_tensor_is_summed():
    data = untouched(ROWS, COLUMNS)
    data[0, 0], data[-1, -2], data[-2, 9] = 1, 20, 100
    x = jt.array(data, copy=False)
    assert x.sum().item() == 121
    assert x.sum(1).numpy()[[0, -2, -1]].tolist() == [1, 100, 20]
    assert (x == 0).sum().item() == SIZE - 3


@pytest.fixture(scope="module")
def data(request):
    if not request.config.getoption("--full"):
        pytest.skip("it takes gigabytes; run it with --full")
    elements = untouched(SIZE)
    elements[: SIZE - SIZE % PERIOD].reshape(-1, PERIOD)[:] = np.arange(PERIOD) - PERIOD // 2
    elements[-5] = 127
    return elements.reshape(ROWS, COLUMNS)


@pytest.fixture
def x(data):
    yield jt.array(data, copy=False)
    jt.gc()


def in_pieces(got, wanted):
    """A whole comparison would take gigabytes more."""
    assert got.shape == wanted.shape
    step = max(2**26 * len(got) // got.size, 1)
    for start in range(0, len(got), step):
        assert np.array_equal(got[start : start + step], wanted[start : start + step]), start


def as_transposed(got, data):
    for start in range(0, ROWS, 256):
        assert np.array_equal(got[:, start : start + 256].copy().T, data[start : start + 256])


def test_reductions_along_each_axis(x, data):
    columns = data.sum(0, "int32")
    equal(x.sum(0).numpy(), columns)
    equal(x.sum(1).numpy(), data.sum(1, "int32"))
    assert x.sum().item() == columns.sum()
    assert x.float32().sum().item() == pytest.approx(columns.sum(), abs=1)
    in_pieces(x.reshape(3, -1).max(0).data, data.reshape(3, -1).max(0))


def test_argmax(x, data):
    assert jt.argmax(x.reshape(-1), 0)[0].item() == SIZE - 5
    assert jt.argmax(x)[0].item() == SIZE - 5
    equal(jt.argmax(x, 1)[0].numpy(), data.argmax(1))


def test_a_stored_transpose(x, data):
    as_transposed(x.transpose().data, data)


def test_a_result_that_moves_to_another_layout(x, data):
    as_transposed(x.transpose().maximum(-99).data, data)


def test_maps_broadcasts_and_joins(x, data):
    row = data[-1].copy()
    result = (x ^ jt.array(row)).data
    result ^= row
    in_pieces(result, data)
    del result
    in_pieces(x.reshape(-1).flip(0).data, data.reshape(-1)[::-1])
    joined = jt.concat([x[:, 9:], x[:, :9]], 1).data
    in_pieces(joined[:, :-9], data[:, 9:])
    equal(joined[:, -9:], data[:, :9])


def test_scatters(x, data):
    places = np.array([3, 2**31 - 1, 2**31, SIZE - 1, SIZE - 1])
    added = jt.index_add(x.reshape(-1), 0, jt.array64(places), jt.ones(5, "int8")).data
    np.subtract.at(added, places, 1)
    in_pieces(added, data.reshape(-1))
    del added
    changed = x.clone()
    changed[jt.array([ROWS - 1]), -40:] = 7
    assert (changed.data[-1, -40:] == 7).all()
    changed.data[-1, -40:] = data[-1, -40:]
    in_pieces(changed.data, data)


def test_a_scan(x, data):
    """`cumsum` would widen it to 8 GiB."""
    totals = wrap(along.scan("add", x._node, 1))
    equal(totals[-9:].numpy(), data[-9:].cumsum(1, "int8"))


def test_products(x, data):
    right = np.random.default_rng(0).integers(-2, 3, (COLUMNS, 16)).astype("int8")
    with watch() as activity:
        product = (x @ jt.array(right)).numpy()
    assert "contraction" in activity.templates
    some = [0, *range(ROWS - 12, ROWS)]
    equal(product[some], data[some] @ right)


def test_sizes_that_grow_past_31_bits(data):
    with jt.flag_scope(symbolic_shapes=1), watch() as activity:
        for rows in range(ROWS - 12, ROWS + 1, 2):
            part = jt.array(data[:rows], copy=False)
            equal(part.max(1).numpy()[-9:], data[rows - 9 : rows].max(1))
            equal(part.transpose()[-3:].numpy(), data[:rows].T[-3:])
    assert any("for sizes in" in line for line in activity.planned)


def test_on_a_gpu(data):
    places = SIZE - 1 - np.arange(40) * 99_999
    with working_cuda(), jt.flag_scope(use_cuda=1):
        x = jt.array(data)
        equal(x.reshape(-1)[jt.array64(places)].numpy(), data.reshape(-1)[places])
        equal(x.transpose()[-70:, -70:].numpy(), data.T[-70:, -70:])
        equal(x[:, -40:].sum(0).numpy(), data[:, -40:].sum(0))
        equal(x[-40:].sum(1).numpy(), data[-40:].sum(1))
        x[jt.array([ROWS - 1]), -40:] = 7
        equal(x[-1, -41:].numpy(), [data[-1, -41], *[7] * 40])
        del x
        jt.gc()
