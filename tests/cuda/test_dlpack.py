"""DLPack on a GPU: round trips, the capsules' fields, and the order of streams."""

import ctypes
import struct

import numpy as np
import pytest
import torch

import jtvm as jt
from jtvm.ir.dtypes import NUMPY

DATA = np.arange(24, dtype="float32").reshape(2, 3, 4)
CUDA = (2, 0)

pytestmark = pytest.mark.usefixtures("nothing_pending", "gpu")

_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
# data, device type and id, ndim, type code, bits and lanes, shape, strides, byte offset
_TENSOR = struct.Struct("PiiiBBHPPQ")


def fields(capsule):
    return _TENSOR.unpack(ctypes.string_at(_pointer_of(capsule, b"dltensor"), _TENSOR.size))


def address_of(var):
    return fields(jt.to_dlpack(var))[0]


@pytest.mark.parametrize(
    ("dtype", "code"), [("bfloat16", 4), ("bool", 6), ("int64", 0), ("float32", 2)]
)
def test_a_round_trip_shares_the_memory(dtype, code):
    values = DATA.astype(NUMPY[dtype])
    x = jt.array(values, dtype, "cuda")
    assert x.__dlpack_device__() == CUDA
    assert fields(jt.to_dlpack(x))[1:7] == (*CUDA, 3, code, 8 * values.itemsize, 1)
    for y in (jt.from_dlpack(x), jt.from_dlpack(jt.to_dlpack(x))):
        assert (y.device, y.dtype, address_of(y)) == (x.device, dtype, address_of(x))
        np.testing.assert_array_equal(y.numpy(), values)


def test_a_copy_crosses_to_the_other_device():
    x = jt.array(DATA, device="cuda")
    np.testing.assert_array_equal(np.from_dlpack(x, device="cpu"), DATA)
    y = jt.from_dlpack(jt.array(DATA).__dlpack__(dl_device=CUDA))
    z = jt.from_dlpack(DATA, device="cuda")
    assert (y + z).tolist() == (2 * DATA).tolist()
    assert address_of(jt.from_dlpack(x, copy=True)) != address_of(x)
    with pytest.raises(BufferError, match="copy is False"):
        np.from_dlpack(x, device="cpu", copy=False)
    with pytest.raises(ValueError, match="not 0"):
        x.__dlpack__(stream=0)


def test_a_var_that_follows_use_cuda_is_exported_from_the_gpu():
    x = jt.array(DATA)
    with jt.flag_scope(use_cuda=1):
        assert fields(jt.to_dlpack(x))[1:3] == CUDA
        assert jt.from_dlpack(DATA).device.name == "cpu:0"
    np.testing.assert_array_equal(np.from_dlpack(x), DATA)


def test_strided_memory_is_gathered():
    capsule = jt.to_dlpack(jt.array(DATA, device="cuda"))
    *_, shape, strides, _ = fields(capsule)
    (ctypes.c_int64 * 3).from_address(shape)[:] = 2, 2, 3
    (ctypes.c_int64 * 3).from_address(strides)[:] = 2, 12, -4
    ctypes.c_uint64.from_address(_pointer_of(capsule, b"dltensor") + _TENSOR.size - 8).value = 36
    expected = DATA[:, ::-1, 1::2].transpose(2, 0, 1)
    np.testing.assert_array_equal(jt.from_dlpack(capsule).numpy(), expected)


def test_the_consumers_stream_waits_and_the_host_does_not(raw, stand_in):
    x = jt.array(DATA, device="cuda")
    capsule = (x + x).__dlpack__(stream=raw.stream)
    assert stand_in.queued > 0
    np.testing.assert_array_equal(raw.download(fields(capsule)[0], DATA.shape, "float32"), 2 * DATA)


def test_the_producer_is_told_our_stream(raw):
    x = jt.array(DATA * 0, device="cuda").sync(True)

    class Producer:
        __dlpack_device__ = x.__dlpack_device__

        def __dlpack__(self, stream):
            source = raw.pinned(DATA).ctypes.data
            raw.cuda.cuMemcpyHtoDAsync_v2(address_of(x), source, DATA.nbytes, raw.stream)
            raw.cuda.cuStreamWaitEvent(stream, raw.event_on(raw.stream), 0)
            return x.__dlpack__(stream=-1)

    np.testing.assert_array_equal(jt.from_dlpack(Producer()).numpy(), DATA)


def test_borrowed_memory_goes_back_once_our_work_is_done(stand_in):
    x = jt.array(DATA, device="cuda")
    borrowed = jt.from_dlpack(x).stop_grad()
    y = (borrowed + borrowed).sync()
    del borrowed
    (jt.ones(1) + 1).sync()
    assert not x.data.flags.writeable
    jt.sync_all(True)
    assert x.data.flags.writeable
    assert y.tolist() == (2 * DATA).tolist()


def test_pytorch_on_a_real_gpu(gpu):
    if not (gpu.is_real and torch.cuda.is_available()):
        pytest.skip("it needs a GPU that PyTorch can use")
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.tensor(DATA, device="cuda") * 2
        y = jt.from_dlpack(tensor) + jt.from_dlpack(tensor.mT.contiguous().mT)
        np.testing.assert_array_equal(torch.from_dlpack(y).cpu().numpy(), 4 * DATA)
