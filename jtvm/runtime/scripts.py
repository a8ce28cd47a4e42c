"""Runs a user's script in a process of its own, under an observer that may stop it.

A stop ends that process on the spot. No `except`, `finally` or `atexit` of the script gets a turn,
so it can neither carry on nor save a half-trained model on its way out.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import pickle
import runpy
import signal
import subprocess
import sys
import threading
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, NoReturn, TypeVar

from jtvm.backends.ranks.job import job
from jtvm.disk.nameless import nameless_file
from jtvm.errors import ScriptError
from jtvm.graph.liveness import lock
from jtvm.runtime.alias import environment_with_alias
from jtvm.runtime.observing import Observer, observing
from jtvm.runtime.write_guard import before_writes
from jtvm.settings import flags

R = TypeVar("R")

_START = f"import sys; sys.path.insert(0, sys.argv[1]); from {__name__} import serve; serve()"
_STANDARD_ERROR = 2
_SECONDS_TO_END = 5


class Watcher(Observer, ABC, Generic[R]):
    """It is pickled into the script's process, and its `result` is pickled back."""

    # Ends the script. It is set in the script's process.
    stop: Callable[[], NoReturn]

    @property
    def forbids_writing(self) -> bool:
        """Whether the script is now to be stopped rather than write a file."""
        return False

    def scope(self) -> contextlib.AbstractContextManager[object]:
        """What the script runs in."""
        return observing(self)

    @abstractmethod
    def result(self) -> R: ...


@dataclass(frozen=True)
class Outcome(Generic[R]):
    """`failure` says how the script failed, and `unwritten` before which file it was stopped."""

    result: R
    failure: str | None = None
    is_interrupted: bool = False
    unwritten: str | None = None


def check_script(path: Path) -> None:
    if not path.is_file():
        raise ScriptError(f"{path}: {'not a file' if path.exists() else 'no such script'}")


def run_script(
    path: Path, args: Sequence[str], watcher: Watcher[R], *, keep_stdout_free: bool
) -> Outcome[R]:
    """With `keep_stdout_free`, what the script prints goes to standard error."""
    check_script(path)
    if job.size > 1:
        raise ScriptError(
            f"under mpiexec, {job.size} copies of {path} would each run alone, on whole batches "
            "and all cores. Leave mpiexec out, and give the script one rank's batch size and "
            "JTVM_NUM_THREADS"
        )
    sys.stdout.flush()
    with nameless_file() as request, nameless_file() as reply, _lifeline() as lifeline:
        pickle.dump((path.absolute(), list(args), watcher, reply.fileno(), lifeline), request)
        request.seek(0)
        package = str(Path(__file__).parents[2])
        with subprocess.Popen(
            [sys.executable, "-P", "-c", _START, package, str(request.fileno())],
            stdout=_STANDARD_ERROR if keep_stdout_free else None,
            env={**environment_with_alias(), "cache_path": flags.cache_path},
            pass_fds=[request.fileno(), reply.fileno(), lifeline],
        ) as process:
            is_interrupted = _wait(process)
        try:
            reply.seek(0)
            outcome: Outcome[R] = pickle.load(reply)
        except (OSError, EOFError, pickle.UnpicklingError):
            if is_interrupted:
                raise KeyboardInterrupt from None
            raise ScriptError(f"{path} {_death(process.returncode)}") from None
    return Outcome(outcome.result, is_interrupted=True) if is_interrupted else outcome


@contextlib.contextmanager
def _lifeline() -> Iterator[int]:
    """A descriptor on which a read ends when this process does, even by `kill -9`."""
    ends = os.pipe()
    try:
        yield ends[0]
    finally:
        for end in ends:
            os.close(end)


def _end_with_parent(lifeline: int) -> None:
    os.read(lifeline, 1)
    _end_children()
    os._exit(1)


def _end_children() -> None:
    for child in multiprocessing.active_children():
        child.terminate()


def _wait(process: subprocess.Popen[bytes]) -> bool:
    """Says whether Ctrl-C came."""
    try:
        process.wait()
    except KeyboardInterrupt:
        # From a terminal the script has had it too, but not if it was sent to this process alone.
        process.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_SECONDS_TO_END)
        return True
    finally:
        process.kill()
    return False


def _death(status: int) -> str:
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"ended its process with status {status}, before its kernels were reported"


def serve() -> None:
    """The side of the script's process."""
    with os.fdopen(int(sys.argv[2]), "rb") as request:
        path, args, watcher, reply, lifeline = pickle.load(request)
    threading.Thread(target=_end_with_parent, args=[lifeline], daemon=True).start()
    sys.argv[:], sys.path[0] = [str(path), *args], str(path.resolve().parent)
    host = _Host(watcher, reply)
    failure, is_interrupted = None, False
    with watcher.scope():
        try:
            runpy.run_path(str(path), run_name="__main__")
            _join_threads()
        except KeyboardInterrupt:
            is_interrupted = True
        except SystemExit as exit:
            if exit.code not in (None, 0):
                how = f"status {exit.code}" if isinstance(exit.code, int) else repr(str(exit.code))
                failure = f"{path.name} exited with {how}"
        except BaseException as error:
            failure = _described(error, path)
    host.report(Outcome(watcher.result(), failure, is_interrupted))


def _join_threads() -> None:
    """Python would wait for them too. Those of an idle pool end only as it shuts down."""
    for thread in threading.enumerate():
        is_pooled = "Executor" in thread.name + type(thread).__name__
        if not thread.daemon and not is_pooled and thread is not threading.current_thread():
            thread.join()


def _described(error: BaseException, path: Path) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [f":{frame.lineno}" for frame in frames if frame.filename == str(path)]
    message = " ".join(str(error).split())
    kind = type(error).__name__
    return f"{path.name}{''.join(lines[-1:])} raised {f'{kind}: {message}' if message else kind}"


class _Host(Generic[R]):
    def __init__(self, watcher: Watcher[R], reply: int) -> None:
        self._watcher = watcher
        self._reply = os.fdopen(reply, "wb")
        self._pid = os.getpid()
        watcher.stop = self._stop
        before_writes(lambda: watcher.forbids_writing and os.getpid() == self._pid, self._stop)

    def report(self, outcome: Outcome[R]) -> None:
        if not self._reply.closed and os.getpid() == self._pid:
            with self._reply:
                pickle.dump(outcome, self._reply)

    def _stop(self, unwritten: str | None = None) -> NoReturn:
        try:
            with lock:
                self.report(Outcome(self._watcher.result(), unwritten=unwritten))
            _end_children()
            sys.stdout.flush()
            # The script's progress bar may have left its line open.
            print(end="\n" * sys.stderr.isatty(), file=sys.stderr, flush=True)
        finally:
            os._exit(0)
