"""What the stand-ins for cuBLAS, cuDNN and NCCL share: handles, device arrays, and queued NumPy."""

import ctypes
import dataclasses
import functools
import gc
import pickle
import re
import threading
import traceback
from ctypes import c_int, c_size_t, c_uint64, c_void_p

import numpy as np

from tests.cuda.stand_in.building import include_folder
from tests.cuda.stand_in.control import native, reason_for


class RefusalError(Exception):
    """A call breaks a rule of the library. `status` is the end of the status's name."""

    def __init__(self, status, reason):
        super().__init__(reason)
        self.status = status


def require(condition, status, reason):
    if not condition:
        raise RefusalError(status, reason)


@functools.cache
def enumerators(header, prefix):
    """The numbers in a vendor's header, by what follows `prefix` in their names."""
    text = re.sub(r"(?s)/\*.*?\*/", "", (include_folder(header) / header).read_text())
    pattern = rf"\b{prefix}(\w+)(?: CUDNN_DEPRECATED_ENUM)?\s*=\s*(-?\d+)"
    return {name: int(value) for name, value in re.findall(pattern, text)}


@functools.cache
def names(header, prefix):
    return {value: name for name, value in reversed(enumerators(header, prefix).items())}


def _ask_driver(function, *arguments):
    if status := function(*arguments):
        raise RefusalError("EXECUTION_FAILED", reason_for(status))


def current_device():
    device = c_int()
    _ask_driver(native().standInCurrentDevice, ctypes.byref(device))
    return device.value


@dataclasses.dataclass(frozen=True)
class DeviceArray:
    """Its strides count elements."""

    device: int
    address: int
    dtype: np.dtype
    shape: tuple
    strides: tuple

    @property
    def _range(self):
        last = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        size = (last + 1) * self.dtype.itemsize
        return self.device, c_uint64(self.address), c_size_t(size)

    def _view(self):
        memory = (ctypes.c_char * self._range[2].value).from_address(self.address)
        strides = [step * self.dtype.itemsize for step in self.strides]
        return np.ndarray(self.shape, self.dtype, memory, strides=strides)

    def check(self, name, alignment):
        is_aligned = self.address % alignment == 0
        require(is_aligned, "EXECUTION_FAILED", f"{name} is not aligned to {alignment} bytes")
        if status := native().standInCheckRange(*self._range):
            raise RefusalError("EXECUTION_FAILED", f"{name}: {reason_for(status)}")

    def overlaps(self, other):
        return np.shares_memory(self._view(), other._view())

    def overlaps_itself(self):
        offsets = np.zeros(1, "int64")
        for step, size in sorted(zip(self.strides, self.shape, strict=True)):
            offsets = np.add.outer(np.arange(size) * step, offsets).ravel()
        return not np.diff(np.sort(offsets, kind="stable")).all()

    def opened(self):
        """Only while queued work runs."""
        _ask_driver(native().standInOpenRange, *self._range)
        return self._view()

    def read(self, dtype, as_tf32):
        values = self.opened().astype(dtype)
        if not as_tf32:
            return values
        rounded = ((values.view("uint32") + 0x1000) & 0xFFFFE000).view("float32")
        return np.where(np.isnan(values), values, rounded)

    def blend(self, alpha, values, beta):
        """With a `beta` of 0, what was there is not read, and may be NaN."""
        result = self.opened()
        result[...] = (
            alpha * values + beta * result.astype(values.dtype) if beta else alpha * values
        )


def workspace_at(device, address, size):
    return DeviceArray(device, address or 0, np.dtype("uint8"), (size,), (1,)) if size else None


@ctypes.CFUNCTYPE(c_int, c_void_p, c_size_t)
def _run_job(address, size):
    # A finalizer must not call the driver from the middle of a stream.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        job, workspace = pickle.loads(ctypes.string_at(address, size))
        with np.errstate(all="ignore"):
            job.run()
        if workspace:
            workspace.opened().fill(0xFF)
    except Exception:
        traceback.print_exc()
        return 1
    finally:
        if was_collecting:
            gc.enable()
    return 0


@dataclasses.dataclass
class Handle:
    device: int
    stream: int | None = None

    def set_stream(self, stream):
        _ask_driver(native().standInCheckStream, c_void_p(stream))
        self.stream = stream

    def enqueue(self, job, inputs, output, workspace):
        """`job.run()` is called when the stream comes to it. The workspace is then spoilt."""
        written = [output, workspace] if workspace else [output]
        are_apart = not any(x.overlaps(y) for x in written for y in inputs)
        are_apart &= not output.overlaps_itself() and not (workspace and workspace.overlaps(output))
        require(are_apart, "EXECUTION_FAILED", "what it writes overlaps itself or an input")
        self.submit(job, workspace)

    def submit(self, job, workspace=None):
        data, stream = pickle.dumps((job, workspace)), c_void_p(self.stream)
        _ask_driver(native().standInEnqueue, stream, _run_job, data, c_size_t(len(data)))


def exported(*parameters):
    """Marks a method as a C function that returns a status."""

    def mark(method):
        method.parameters = parameters
        return method

    return mark


class Vendor:
    """Has a C function for each exported method, and those of the real library that it names."""

    def __init__(self, real, borrowed, statuses):
        self._statuses, self._handles, self.last = statuses, {}, threading.local()
        for name in borrowed:
            setattr(self, name, getattr(real, name))
        for name, method in vars(type(self)).items():
            if hasattr(method, "parameters"):
                function = functools.partial(self._call, name, method)
                setattr(self, name, ctypes.CFUNCTYPE(c_int, *method.parameters)(function))

    def _call(self, name, method, *arguments):
        if status := native().standInEnter(name.encode()):
            self.last.reason = ctypes.create_string_buffer(b"injected")
            return status
        try:
            return method(self, *arguments) or 0
        except Exception as error:
            is_refusal = isinstance(error, RefusalError)
            reason = str(error) if is_refusal else traceback.format_exc()[-500:]
            self.last.reason = ctypes.create_string_buffer(reason.encode())
            return self._statuses[error.status if is_refusal else "INTERNAL_ERROR"]

    def create(self, result, kind):
        handle = kind(current_device())
        require(not native().standInIsCapturing(), "NOT_INITIALIZED", "a stream is capturing")
        result[0] = id(handle)
        self._handles[id(handle)] = handle

    def handle(self, address):
        require(address in self._handles, "NOT_INITIALIZED", "that is not a handle")
        handle = self._handles[address]
        is_current = handle.device == current_device()
        require(is_current, "EXECUTION_FAILED", "the handle's device is not current")
        return handle
