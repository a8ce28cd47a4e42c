import numpy as np

import jtvm as jt
from jtvm.contrib import argmax_pool
from tests.ops.checks import assert_same


def test_argmax_pool_gives_the_maxima():
    images = jt.array(np.arange(16, dtype="float32").reshape(1, 1, 4, 4))
    assert_same(argmax_pool(images, 2, 2), [[[[5, 7], [13, 15]]]])


def test_setitem_changes_its_var():
    x = jt.contrib.concat([jt.array([1]), jt.contrib.cat([jt.array([2, 3])])], 0)
    assert jt.contrib.setitem(x, 1, 7) is x
    assert_same(jt.contrib.getitem(x, slice(1, None)), [7, 3])
