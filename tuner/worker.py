"""A process that runs functions for the tuner, so that a bad candidate can only take that down."""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import IO, Any, TypeVar

from jtvm.backends.cpu.host import host_target
from jtvm.errors import JtvmError
from jtvm.settings import flags

R = TypeVar("R")


class Failure(JtvmError):
    """A function raised in the worker, or the worker died."""


class Timeout(Failure):
    """A function ran past its limit, and the worker was stopped."""


class Worker:
    """Starts when it is needed, and again after it has died."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._is_closed = False
        self._lock = threading.Lock()

    def start(self) -> subprocess.Popen[bytes]:
        with self._lock:
            if self._is_closed:
                raise Failure("the search has ended")
            self._process = self._process or _spawn()
            return self._process

    def call(self, limit: float, function: Callable[..., R], *arguments: Any) -> R:
        """`function(*arguments)` in the worker, within `limit` seconds."""
        process, expired = self.start(), threading.Event()
        assert process.stdin
        assert process.stdout

        def expire() -> None:
            expired.set()
            process.kill()

        timer = threading.Timer(min(limit, threading.TIMEOUT_MAX), expire)
        timer.daemon = True
        timer.start()
        try:
            _send(process.stdin, (function, arguments))
            reply: tuple[R, str | None] = pickle.load(process.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            status = self._stop(process, patience=1)
            if expired.is_set():
                raise Timeout(f"did not finish within {limit:.3g} s") from None
            raise Failure(f"crashed with {_describe(status)}") from None
        finally:
            timer.cancel()
        if expired.is_set():
            self._stop(process)
        if reply[1] is not None:
            raise Failure(reply[1])
        return reply[0]

    def restart(self) -> None:
        """Drop the process, whose memory a wrong kernel may have damaged."""
        if process := self._process:
            self._stop(process)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        self.restart()

    def _stop(self, process: subprocess.Popen[bytes], patience: float = 0) -> int:
        self._process = None
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(patience)
        process.kill()
        status = process.wait()
        for pipe in filter(None, (process.stdin, process.stdout)):
            with contextlib.suppress(OSError):
                pipe.close()
        return status


def _spawn() -> subprocess.Popen[bytes]:
    environment = {
        **os.environ,
        "JTVM_NUM_THREADS": str(host_target().threads),
        "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
        "cache_path": flags.cache_path,
        "cache_size_limit": str(flags.cache_size_limit),
        # Idle threads of NumPy's BLAS would spin beside the kernels that are timed.
        "OPENBLAS_NUM_THREADS": "1",
    }
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=environment,
        # Ctrl-C is the parent's to handle.
        start_new_session=True,
    )


def _describe(status: int) -> str:
    names = {-number.value: number.name for number in signal.Signals}
    return names.get(status, f"exit status {status}")


def _send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def serve() -> None:
    """The worker's side. It ends as soon as the parent does, even in the middle of a kernel."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    requests: queue.SimpleQueue[tuple[Callable[..., Any], tuple[Any, ...]]] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                requests.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        function, arguments = requests.get()
        reply: tuple[Any, str | None]
        try:
            reply = function(*arguments), None
        except Exception as error:
            reply = None, (str(error).strip() or repr(error)).splitlines()[0]
        try:
            _send(replies, reply)
        except OSError:
            os._exit(1)
