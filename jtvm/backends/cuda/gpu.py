"""One GPU: its context, the stream that all its work is queued on, and its events."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from ctypes import c_float, c_int, c_size_t, c_void_p

from jtvm.backends.cuda import driver as api
from jtvm.backends.cuda import nvrtc
from jtvm.backends.cuda.copies import Copier
from jtvm.backends.cuda.driver import driver, error_for
from jtvm.backends.cuda.libraries import MissingError, result_of
from jtvm.backends.cuda.pool import GpuMemory, GpuPool
from jtvm.errors import DeviceError
from jtvm.schedules.cuda.target import CudaTarget

_LONGEST_NAME = 256
_UUID_BYTES = 16


class Gpu:
    """Calls of the driver and the libraries go inside `with gpu:`.

    That leaves the thread's own context as it was, so another library's current device stays.
    """

    def __init__(self, index: int) -> None:
        self.index = index
        self.cuda = cuda = driver()
        device = result_of(cuda.cuDeviceGet, c_int, index)
        self.target = target_of(index)
        self.name = self.target.name
        self.total_bytes = result_of(cuda.cuDeviceTotalMem_v2, c_size_t, device)
        cuda.cuDeviceGetUuid_v2(uuid := ctypes.create_string_buffer(_UUID_BYTES), device)
        # Unlike the index, it is the same in every process.
        self.uuid = uuid.raw
        self.context = result_of(cuda.cuDevicePrimaryCtxRetain, c_void_p, device)
        self._lock = threading.RLock()
        self._popped = ctypes.pointer(c_void_p())
        self._streams: list[int] = []
        self._discarded: list[tuple[Callable[[int], object], int]] = []
        self.spare_events: dict[bool, list[int]] = {False: [], True: []}
        with self:
            self.stream = self.new_stream()
            self.memory = GpuMemory(self)
            self.copier = Copier(self)
        # For what plans and libraries need for themselves.
        self.pool = GpuPool(self)

    def __repr__(self) -> str:
        return f"cuda:{self.index}"

    def __enter__(self) -> None:
        self._lock.acquire()
        try:
            self.cuda.cuCtxPushCurrent_v2(self.context)
        except BaseException:
            self._lock.release()
            raise

    def __exit__(self, *exception: object) -> None:
        try:
            self.cuda.cuCtxPopCurrent_v2(self._popped)
        finally:
            self._lock.release()

    def is_free_within(self, seconds: float) -> bool:
        """False if other threads stay inside `with gpu:`, as one that waits for the GPU does."""
        if is_free := self._lock.acquire(timeout=seconds):
            self._lock.release()
        return is_free

    def new_stream(self) -> int:
        self._streams.append(
            result_of(self.cuda.cuStreamCreate, c_void_p, api.CU_STREAM_NON_BLOCKING)
        )
        return self._streams[-1]

    def synchronize(self) -> None:
        with self:
            for stream in self._streams:
                self.cuda.cuStreamSynchronize(stream)

    def discard(self, destroy: Callable[[int], object], handle: int) -> None:
        """For finalizers, which may run on any thread and in the middle of a capture."""
        self._discarded.append((destroy, handle))

    def destroy_discarded(self) -> None:
        """Queued work may still use them, so this waits for it."""
        if self._discarded:
            with self:
                count = len(self._discarded)
                self.synchronize()
                for _ in range(count):
                    destroy, handle = self._discarded.pop(0)
                    destroy(handle)

    def mark(self, stream: int | None = None, is_timed: bool = False) -> Event:
        """The present end of a stream, by default the GPU's own."""
        with self:
            event = Event(self, is_timed)
            self.cuda.cuEventRecord(event.handle, self.stream if stream is None else stream)
        return event

    def follow(self, event: Event, stream: int | None = None) -> None:
        """What is queued from now on starts after the event. The host does not wait."""
        with self:
            self.cuda.cuStreamWaitEvent(self.stream if stream is None else stream, event.handle, 0)


class Event:
    """A point in a stream."""

    __slots__ = ("_gpu", "_spare", "handle")

    def __init__(self, gpu: Gpu, is_timed: bool) -> None:
        self._gpu, self._spare, self.handle = gpu, gpu.spare_events[is_timed], 0
        kind = api.CU_EVENT_DEFAULT if is_timed else api.CU_EVENT_DISABLE_TIMING
        self.handle = (
            self._spare.pop() if self._spare else result_of(gpu.cuda.cuEventCreate, c_void_p, kind)
        )

    def __del__(self) -> None:
        if self.handle:
            self._spare.append(self.handle)

    @property
    def has_passed(self) -> bool:
        with self._gpu:
            status = self._gpu.cuda.cuEventQuery(self.handle)
        if status not in (0, api.CUDA_ERROR_NOT_READY):
            raise error_for(self._gpu.cuda, "cuEventQuery", status)
        return not status

    def wait(self) -> None:
        with self._gpu:
            self._gpu.cuda.cuEventSynchronize(self.handle)

    def seconds_since(self, earlier: Event) -> float:
        """Both must be timed."""
        self.wait()
        milliseconds = c_float()
        with self._gpu:
            elapsed = self._gpu.cuda.cuEventElapsedTime_v2
            elapsed(ctypes.byref(milliseconds), earlier.handle, self.handle)
        return milliseconds.value / 1e3


def gpu_count() -> int:
    """At least one, or else an error says what is missing."""
    return result_of(driver().cuDeviceGetCount, c_int)


def target_of(index: int) -> CudaTarget:
    """Asking makes no context on the GPU."""
    cuda = driver()
    device = result_of(cuda.cuDeviceGet, c_int, index)
    name = ctypes.create_string_buffer(_LONGEST_NAME)
    cuda.cuDeviceGetName(name, _LONGEST_NAME, device)
    major, minor, multiprocessors = (
        result_of(cuda.cuDeviceGetAttribute, c_int, attribute, device)
        for attribute in (
            api.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            api.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            api.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
        )
    )
    return CudaTarget(name.value.decode(errors="replace"), 10 * major + minor, multiprocessors)


def check_usable(index: int) -> None:
    """Raises unless there is such a GPU, and a compiler for it. It makes no context."""
    if not 0 <= index < (count := gpu_count()):
        raise MissingError(f"there is no cuda:{index}: the driver finds {count} GPU(s)")
    target = target_of(index)
    if target.arch not in nvrtc.architectures():
        is_old = target.arch < min(nvrtc.architectures())
        remedy = f"the oldest that it knows is sm_{min(nvrtc.architectures())}"
        raise MissingError(
            f"NVRTC {nvrtc.version()} cannot compile for {target.name}, which is sm_{target.arch}; "
            + (remedy if is_old else "update it with `pip install -U nvidia-cuda-nvrtc`")
        )


_opened: dict[int, Gpu] = {}
_opening = threading.Lock()


def gpu_at(index: int) -> Gpu:
    check_usable(index)
    with _opening:
        if index not in _opened:
            _opened[index] = Gpu(index)
        return _opened[index]


def opened_gpus() -> list[Gpu]:
    return list(_opened.values())


def present_targets() -> list[CudaTarget]:
    """Those of this machine's GPUs, if it has any."""
    try:
        return list(map(target_of, range(gpu_count())))
    except DeviceError:
        return []


def gpu_like(target: CudaTarget) -> Gpu:
    """The first GPU of that model."""
    models = [present.model for present in present_targets()]
    if target.model not in models:
        raise MissingError(f"this machine has no {target.name}")
    return gpu_at(models.index(target.model))
