"""Layouts against NumPy's strides."""

import itertools

import numpy as np
import pytest

from jtvm.ir.layout import Layout, offset_of
from tests.ir.grids import on_grid


@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (6, 1, 4, 5), (1, 120, 1, 1)])
def test_a_layout_holds_for_every_reshape(shape):
    for order in itertools.permutations(range(4)):
        offsets = np.arange(120).reshape(shape).transpose(order)
        strides = [stride // offsets.itemsize for stride in offsets.strides]
        layout = Layout.of(zip(offsets.shape, strides, strict=True))
        assert (layout is None) == offsets.flags.c_contiguous
        for view in (offsets.shape, (120,), (8, 15), (5, 2, 12)):
            found = on_grid(offset_of(layout, view), view)
            np.testing.assert_array_equal(found, offsets.reshape(view))


def test_one_order_of_memory_has_one_layout():
    channels_last = Layout.of([(2, 60), (3, 1), (4, 15), (5, 3)])
    assert channels_last == Layout.of([(2, 60), (1, 7), (3, 1), (20, 3)])
    assert channels_last.digits == ((2, 60), (3, 1), (20, 3))
    assert offset_of(channels_last, (2, 3, 4, 5)).stride(3) == 3
