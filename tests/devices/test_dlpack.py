"""DLPack on the CPU, against NumPy and PyTorch."""

import gc
import weakref

import numpy as np
import pytest
import torch

import jtvm as jt
from jtvm.ir.dtypes import NUMPY

DATA = np.arange(24, dtype="float32").reshape(2, 3, 4)


def aligned(data, skip=0):
    memory = np.empty(data.nbytes + 128, "uint8")
    start = -memory.ctypes.data % 64 + skip
    array = memory[start : start + data.nbytes].view(data.dtype).reshape(data.shape)
    array[...] = data
    return array


@pytest.mark.parametrize("dtype", NUMPY)
def test_every_dtype_is_shared_with_torch(dtype):
    values = DATA.astype(NUMPY[dtype])
    x = jt.array(values, dtype)
    tensor = torch.from_dlpack(x)
    assert (tensor.dtype, tensor.data_ptr()) == (getattr(torch, dtype), x.data.ctypes.data)
    np.testing.assert_array_equal(tensor.double().numpy(), values.astype("float64"))
    tensor = torch.tensor(DATA).to(getattr(torch, dtype))
    y = jt.from_dlpack(tensor)
    assert (y.dtype, y.data.ctypes.data) == (dtype, tensor.data_ptr())
    np.testing.assert_array_equal(y.numpy(), values)


def test_a_pending_var_is_computed_and_row_major():
    x = jt.array(DATA, device="cpu:1").permute(2, 0, 1) + 1
    assert x.__dlpack_device__() == (1, 0)
    view = np.from_dlpack(x)
    np.testing.assert_array_equal(view, DATA.transpose(2, 0, 1) + 1)
    view[0, 0, 0] = 7
    assert x.numpy()[0, 0, 0] == 7
    assert not np.shares_memory(np.from_dlpack(x, copy=True), view)


def test_capsules_go_both_ways_once():
    np.testing.assert_array_equal(torch.from_dlpack(jt.to_dlpack(jt.array(DATA))).numpy(), DATA)
    capsule = torch.utils.dlpack.to_dlpack(torch.tensor(DATA))
    np.testing.assert_array_equal(jt.from_dlpack(capsule).numpy(), DATA)
    with pytest.raises(BufferError, match="only once"):
        jt.from_dlpack(capsule)


@pytest.mark.parametrize(
    ("array", "obstacle"),
    [
        (aligned(DATA).transpose(2, 0, 1), "not row-major"),
        (aligned(DATA)[:, ::-1, ::2], "not row-major"),
        (aligned(DATA, skip=4), "multiple of 64"),
        (np.broadcast_to(aligned(DATA), DATA.shape), "read-only"),
    ],
)
def test_other_memory_is_copied(array, obstacle):
    x = jt.from_dlpack(array)
    np.testing.assert_array_equal((x + 1).numpy(), array + 1)
    assert not np.shares_memory(x.data, array)
    with pytest.raises(BufferError, match=obstacle):
        jt.from_dlpack(array, copy=False)


def test_rank_zero_and_empty_tensors():
    assert jt.from_dlpack(torch.tensor(3.0)).tolist() == [3]
    assert jt.from_dlpack(torch.zeros(0, 3)).shape == [0, 3]
    assert np.from_dlpack(jt.zeros(2, 0)).shape == (2, 0)


def test_the_device_is_the_default_or_the_one_named():
    array = aligned(DATA)
    with jt.using_device("cpu:1"):
        assert jt.from_dlpack(array).device.name == "cpu:1"
    x = jt.from_dlpack(array, device="cpu:2", copy=False)
    assert (x.device.name, x.data.ctypes.data) == ("cpu:2", array.ctypes.data)
    assert not np.shares_memory(jt.from_dlpack(array, copy=True).data, array)


def test_borrowed_memory_lives_as_long_as_it_is_needed():
    array = aligned(DATA)
    alive, y = weakref.ref(array), jt.from_dlpack(array).stop_grad() + 1
    del array
    assert alive() is not None
    np.testing.assert_array_equal(y.numpy(), DATA + 1)
    assert alive() is None


def test_lent_memory_is_reused_only_after_its_consumer_is_gone():
    size = (1237,)
    view, unused = np.from_dlpack(jt.ones(size)), jt.to_dlpack(jt.ones(size))
    address = view.ctypes.data
    others = [jt.zeros(size).sync() for _ in range(3)]
    assert (view == 1).all()
    del unused, view
    gc.collect()
    others.append(jt.zeros(size).sync())
    assert others[-1].data.ctypes.data == address


@pytest.mark.parametrize("wrapper", [lambda step: step, jt.jit], ids=["plain", "jit"])
def test_shared_memory_is_never_overwritten(wrapper):
    weight = jt.array(DATA)
    optimizer = jt.nn.SGD([weight], 1)
    step = wrapper(lambda: optimizer.step(weight.sum()))
    for _ in range(5):
        step()
    lent = np.from_dlpack(weight)
    step()
    np.testing.assert_array_equal(lent, DATA - 5)
    array = aligned(DATA)
    weight.assign(jt.from_dlpack(array).stop_grad())
    step()
    np.testing.assert_array_equal([array, weight.numpy()], [DATA, DATA - 1])


def test_what_cannot_be_exchanged_is_refused():
    class Elsewhere:
        __dlpack__ = None

        def __dlpack_device__(self):
            return 10, 0

    x = jt.ones(2)
    with pytest.raises(TypeError, match="not list"):
        jt.from_dlpack([1])
    with pytest.raises(BufferError, match="type code 5"):
        jt.from_dlpack(np.zeros(2, "complex64"))
    with pytest.raises(BufferError, match="type 10"):
        jt.from_dlpack(Elsewhere())
    with pytest.raises(ValueError, match=r"rank|axes"):
        jt.from_dlpack(np.zeros([1] * 11))
    with pytest.raises(BufferError, match=r"\(10, 0\)"):
        x.__dlpack__(dl_device=(10, 0))
    with pytest.raises(ValueError, match="stream is None"):
        x.__dlpack__(stream=5)
    with pytest.raises(RuntimeError, match="reads the value"):
        jt.jit(np.from_dlpack)(x)
