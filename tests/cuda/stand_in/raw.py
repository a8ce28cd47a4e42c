"""The driver's bindings with a little comfort, for tests of the stand-ins themselves."""

import contextlib
import ctypes
from ctypes import c_uint64, c_void_p

import numpy as np

from jtvm.backends.cuda import nvrtc
from jtvm.backends.cuda.driver import driver
from jtvm.backends.cuda.libraries import result_of


class RawGpu:
    def __init__(self, index=0):
        self.cuda, self.arch = driver(), (90, 80)[index]
        self.context = result_of(self.cuda.cuDevicePrimaryCtxRetain, c_void_p, index)
        with self.current():
            self.stream = self.new_stream()

    @contextlib.contextmanager
    def current(self):
        self.cuda.cuCtxPushCurrent_v2(self.context)
        try:
            yield self
        finally:
            self.cuda.cuCtxPopCurrent_v2(None)

    def new_stream(self):
        return result_of(self.cuda.cuStreamCreate, c_void_p, 1)

    def event_on(self, stream):
        event = result_of(self.cuda.cuEventCreate, c_void_p, 0)
        self.cuda.cuEventRecord(event, stream)
        return event

    def allocate(self, size):
        return result_of(self.cuda.cuMemAlloc_v2, c_uint64, size)

    def pinned(self, array):
        address = result_of(self.cuda.cuMemHostAlloc, c_void_p, array.nbytes, 0)
        copy = np.frombuffer((ctypes.c_char * array.nbytes).from_address(address), array.dtype)
        copy[:] = array.ravel()
        return copy.reshape(array.shape)

    def upload(self, array, stream=None):
        address, source = self.allocate(array.nbytes), self.pinned(array).ctypes.data
        self.cuda.cuMemcpyHtoDAsync_v2(address, source, array.nbytes, stream or self.stream)
        return address

    def download(self, address, shape, dtype="int32"):
        result = self.pinned(np.zeros(shape, dtype))
        self.cuda.cuMemcpyDtoHAsync_v2(result.ctypes.data, address, result.nbytes, self.stream)
        self.wait()
        return result

    def wait(self):
        self.cuda.cuStreamSynchronize(self.stream)

    def load(self, source):
        return result_of(self.cuda.cuModuleLoadData, c_void_p, nvrtc.compiled(source, self.arch))

    def launch(self, module, name, grid, block, words):
        function = result_of(self.cuda.cuModuleGetFunction, c_void_p, module, name.encode())
        parameter = c_uint64(words)
        parameters = (c_void_p * 1)(ctypes.addressof(parameter))
        self.cuda.cuLaunchKernel(
            function, grid, 1, 1, block, 1, 1, 0, self.stream, parameters, None
        )

    def captured(self, queue_work, mode=2):
        self.cuda.cuStreamBeginCapture_v2(self.stream, mode)
        graph = c_void_p()
        try:
            queue_work()
        finally:
            self.cuda.cuStreamEndCapture(self.stream, ctypes.byref(graph))
        return result_of(self.cuda.cuGraphInstantiateWithFlags, c_void_p, graph, 0)
