"""Forked processes that make an epoch's batches, and hand them over in order.

Worker k makes every n-th batch from the k-th on. Each has a few slots of shared memory for the
arrays, and a pipe for the rest. The parent answers each batch with a byte, which frees its slot.
"""

from __future__ import annotations

import contextlib
import gc
import mmap
import multiprocessing
import os
import pickle
import signal
import time
import traceback
import weakref
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from jtvm.errors import DataError
from jtvm.graph.liveness import lock
from jtvm.ops import sync_all
from jtvm.runtime.default_device import set_default_device

CAN_FORK = hasattr(os, "fork")
_SECONDS_TO_END = 1.0
_SECONDS_BETWEEN_CHECKS = 0.5

# A worker learns of its parent's end from its pipe, so no other process may keep that open.
_parent_ends: weakref.WeakSet[Connection] = weakref.WeakSet()


def _close_parent_ends() -> None:
    for end in list(_parent_ends):
        end.close()


if CAN_FORK:
    os.register_at_fork(after_in_child=_close_parent_ends)


class _Worker:
    def __init__(self, number: int, batches: range, slots: int, buffer_size: int) -> None:
        self.number, self.batches, self.slots = number, batches, slots
        self.slot_size = buffer_size // slots
        # It has no name, so nothing is left behind, and only the pages in use take memory.
        self.memory = mmap.mmap(-1, max(buffer_size, 1))
        self.received = 0
        self.load_seconds = self.wait_seconds = 0.0

    def start(self, load: Callable[[int], Any], prepare: Callable[[int], object]) -> None:
        self.pipe, far_end = multiprocessing.Pipe()
        _parent_ends.add(self.pipe)
        self.process = multiprocessing.get_context("fork").Process(
            target=self._serve, args=(far_end, load, prepare), daemon=True
        )
        # Under the lock, no other thread is halfway through a plan.
        with far_end, lock:
            self.process.start()

    def _serve(
        self, pipe: Connection, load: Callable[[int], Any], prepare: Callable[[int], object]
    ) -> None:
        lock.release()
        # Ctrl-C reaches the whole process group, and is the parent's to handle.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        gc.freeze()  # The parent's garbage may own memory of a GPU.
        set_default_device("cpu")
        with contextlib.suppress(EOFError, ConnectionError):
            for turn, batch in enumerate(self.batches):
                began = time.perf_counter()
                arrays: list[pickle.PickleBuffer] = []
                try:
                    if turn == 0:
                        prepare(self.number)
                    frame = pickle.dumps(load(batch), 5, buffer_callback=arrays.append)
                except Exception as error:
                    pipe.send(_failure(error, self.number))
                    return
                seconds = time.perf_counter() - began
                if turn >= self.slots:
                    pipe.recv_bytes()
                pipe.send((frame, self._place(arrays, turn), seconds))

    def _place(self, arrays: list[pickle.PickleBuffer], turn: int) -> list[slice | bytearray]:
        """Where in the slot each array is. One that does not fit goes through the pipe."""
        start = turn % self.slots * self.slot_size
        end = start + self.slot_size
        places: list[slice | bytearray] = []
        for array in arrays:
            content = array.raw()
            place = slice(start, start + len(content))
            if place.stop <= end:
                self.memory[place], start = content, place.stop
            places.append(place if place.stop <= end else bytearray(content))
        return places

    def receive(self) -> Any:
        began = time.perf_counter()
        try:
            # A process that the worker started may keep the pipe open after the worker's death.
            while not self.pipe.poll(_SECONDS_BETWEEN_CHECKS):
                if not self.process.is_alive() and not self.pipe.poll():
                    raise EOFError
            message = self.pipe.recv()
        except (EOFError, OSError):
            raise self._death() from None
        if isinstance(message, Exception):
            raise message
        frame, places, seconds = message
        with memoryview(self.memory) as memory:
            arrays = [bytearray(memory[at]) if isinstance(at, slice) else at for at in places]
        self.received += 1
        self.load_seconds += seconds
        self.wait_seconds += time.perf_counter() - began
        if self.received + self.slots <= len(self.batches):
            with contextlib.suppress(ConnectionError):  # The next `receive` finds the cause.
                self.pipe.send_bytes(b".")
        return pickle.loads(frame, buffers=arrays)

    def _death(self) -> DataError:
        self.process.join(_SECONDS_TO_END)
        status = self.process.exitcode or 0
        how = f"exited with status {status}"
        if status < 0:
            how = f"was killed by signal {-status} ({signal.strsignal(-status)})"
        if status == -signal.SIGKILL:
            how += ", as happens when memory runs out,"
        return DataError(
            f"dataset worker {self.number} {how} before it delivered batch "
            f"{self.batches[self.received]}; num_workers=0 loads in this process"
        )


def _failure(error: Exception, number: int) -> Exception:
    """The exception as the parent raises it. A pickle keeps notes, but no traceback."""
    text = f"Raised in dataset worker {number}:\n{''.join(traceback.format_exception(error))}"
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
        if str(copy) == str(error):
            copy.add_note(text.rstrip())
            return copy
    except Exception:
        pass
    return DataError(text.rstrip())


class Workers:
    """The processes of one pass over a dataset."""

    def __init__(self, batches: range, count: int, slots: int, buffer_size: int) -> None:
        self._batches = batches
        self._waiting = [
            _Worker(number, batches[number::count], slots, buffer_size)
            for number in range(min(count, len(batches)))
        ]
        self._running: list[_Worker] = []
        self._owner = os.getpid()

    def start(self, load: Callable[[int], Any], prepare: Callable[[int], object]) -> None:
        """Each calls `prepare` with its own number, and then `load` with those of its batches."""
        # Or a worker that reads a Var would run what is pending here, callbacks and all.
        sync_all()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            for worker in self._waiting:
                worker.start(load, prepare)
                self._running.append(worker)
        finally:
            self._waiting = []
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def receive(self, batch: int) -> Any:
        if not self._running:
            raise DataError("the dataset's workers were terminated; start a new loop over it")
        return self._running[self._batches.index(batch) % len(self._running)].receive()

    def close(self) -> None:
        """A worker gets a moment to finish its batch, in case it is writing a file."""
        workers, self._running = self._running, []
        if os.getpid() != self._owner:
            return
        deadline = time.monotonic() + _SECONDS_TO_END
        try:
            for worker in workers:
                worker.pipe.close()
            for worker in workers:
                worker.process.join(max(deadline - time.monotonic(), 0))
        finally:
            for worker in workers:
                worker.process.kill()
                worker.process.join()
                worker.memory.close()

    def status(self) -> list[str]:
        return [
            f"worker {worker.number}: {worker.received} of {len(worker.batches)} batches, loaded "
            f"in {worker.load_seconds:.3f} s, waited for {worker.wait_seconds:.3f} s"
            for worker in self._running
        ]
