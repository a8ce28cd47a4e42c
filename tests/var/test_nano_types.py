import copy
import pickle

import numpy as np
import pytest

import jtvm as jt


def test_a_shape_is_equal_to_lists_and_tuples():
    shape = jt.zeros((2, 3)).shape
    assert isinstance(shape, jt.NanoVector)
    for same in ([2, 3], (2, 3), jt.NanoVector(2, 3), jt.NanoVector([2, 3])):
        assert shape == same
        assert same == shape
        assert (shape != same) is False
    assert shape != [2]
    assert shape != 6
    assert {(2, 3): "found"}[shape] == "found"
    assert np.zeros(shape).shape == shape


def test_a_shape_is_sliced_joined_and_printed():
    x = jt.zeros((2, 3, 4))
    shape = x.shape
    assert (repr(shape), str(shape[1:]), shape[-1], shape.numel()) == ("[2,3,4,]", "[3,4,]", 4, 24)
    for other in ([5], (5,)):
        assert repr(other + shape[:1] + other) == "[5,2,5,]"
    shape.append(7)
    assert (shape, x.shape) == ([2, 3, 4, 7], [2, 3, 4])


def test_a_dtype_equals_all_its_spellings():
    dtype = jt.zeros(1).dtype
    for same in ("float32", "float", jt.float32, jt.float, np.float32, np.dtype("float32")):
        assert dtype == same
        assert same == dtype
        assert (dtype != same) is False
        assert jt.zeros(1, dtype=same).dtype is dtype
    for other in ("int32", "nonsense", None, jt.float64, np.float64, 4):
        assert dtype != other
    assert dtype in {"float32"}
    assert (str(dtype), repr(dtype), f"{dtype}") == ("float32",) * 3
    assert np.zeros(1).astype(dtype).dtype == np.float32
    assert (jt.int, jt.half, jt.double) == ("int32", "float16", "float64")


def test_a_dtype_describes_itself():
    kinds = [(d.is_float(), d.is_int(), d.is_bool(), d.dsize()) for d in (jt.bfloat16, jt.bool)]
    assert kinds == [(True, False, False, 2), (False, False, True, 1)]
    assert jt.uint8.is_int()
    assert isinstance(jt.float32, jt.dtype)
    with pytest.raises(TypeError, match="'complex64' is not a dtype"):
        jt.NanoString("complex64")


@pytest.mark.parametrize("value", [jt.float16, jt.NanoVector(2, 3)], ids=repr)
def test_copying_and_pickling(value):
    for twin in (copy.deepcopy(value), pickle.loads(pickle.dumps(value))):
        assert (type(twin), twin) == (type(value), value)
