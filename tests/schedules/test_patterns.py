"""Which kernels count as a matrix product or a convolution."""

from unittest import mock

import numpy as np
import pytest

import jtvm as jt
from jtvm.runtime import executable
from jtvm.schedules.patterns import convolution_of, matmul_of
from jtvm.schedules.patterns.operations import Convolution, Matmul, Window

pytestmark = pytest.mark.usefixtures("nothing_pending")


class Planned(Exception):
    pass


def operations(var):
    """What is found in the kernels that would compute the Var. None of them is compiled."""

    def stop(uses, *_):
        raise Planned([use.kernel for use in uses])

    with mock.patch.object(executable, "choose_schedules", stop), pytest.raises(Planned) as caught:
        var.sync()
    matches = (find(k) for k in caught.value.args[0] for find in (matmul_of, convolution_of))
    return [match.operation for match in matches if match]


def ones(*shape):
    return jt.array(np.ones(shape, "float32"))


def windows(x, w, index):
    terms = [5, 6, 3, 4]
    return (x.reindex(terms, ["i2", index]) * w.reindex(terms, ["i0", "i2", "i3"])).sum([2, 3])


def test_the_leading_axes_of_a_matmul_are_its_rows():
    assert Matmul("float32", 12, 5, 7) in operations(ones(3, 4, 5) @ ones(5, 7))


def test_a_padded_copy_is_the_convolutions_input():
    y = jt.nn.conv2d(ones(2, 6, 9, 11), ones(8, 3, 3, 2), None, (2, 1), 1, (1, 3), 2)
    down, across = Window(11, 5, 3, 2, 1, 0), Window(13, 10, 2, 1, 3, 0)
    assert operations(y) == [Convolution("float32", "conv", 2, 2, 3, 4, (down, across))]


def test_guards_are_padding():
    y = jt.nn.conv2d(ones(2, 16, 9, 11), ones(16, 1, 3, 3), padding=(1, 2), groups=16)
    down, across = Window(9, 9, 3, 1, 1, 1), Window(11, 13, 3, 1, 1, 2)
    assert operations(y) == [Convolution("float32", "conv", 2, 16, 1, 1, (down, across))]


def test_one_dimension_is_enough():
    (found,) = operations(windows(ones(3, 9), ones(5, 3, 4), "i1+i3"))
    assert (found.channels, found.filters) == (3, 5)
    assert Window(9, 6, 4, 1, 1, 0) in found.windows


def test_a_pointwise_convolution_of_one_image_is_a_matmul_too():
    matmul, convolution = operations(jt.nn.conv2d(ones(1, 6, 9, 11), ones(8, 6, 1, 1)))
    assert sorted([matmul.rows, matmul.columns]) == [8, 99]
    assert (convolution.channels, convolution.filters) == (6, 8)


@pytest.mark.parametrize(
    "make",
    [
        lambda: ones(3, 4, 5) @ ones(3, 5, 6),
        lambda: ones(4, 5) @ ones(5),
        lambda: (ones(2, 3, 4, 5) * ones(2, 3, 4, 5)).sum([0, 2, 3]),
        lambda: (ones(2, 3, 4, 5) * ones(3, 1, 1)).sum(1),
        lambda: (ones(4, 5, 1) * ones(5, 6)).max(1),
        lambda: (ones(4, 5, 1) + ones(5, 6)).sum(1),
        lambda: windows(ones(3, 9), ones(5, 3, 4), "(i1+i3)%7"),
        lambda: windows(ones(3, 9), ones(5, 3, 4), "min(i1*i3,8)"),
    ],
    ids=["batch", "vector", "dot", "weighted", "max", "add", "wrapping", "curved"],
)
def test_look_alikes_are_neither(make):
    assert operations(make()) == []
