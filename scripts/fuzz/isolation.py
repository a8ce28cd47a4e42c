"""Calls a function in a forked process, which a crash or a hang cannot take down with it."""

import contextlib
import multiprocessing
import signal
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import TypeVar

T = TypeVar("T")


class DiedError(Exception):
    """The process gave no result."""


def _serve(function: Callable[[], object], connection: Connection, seconds: int) -> None:
    for number in (signal.SIGALRM, signal.SIGSEGV):
        signal.signal(number, signal.SIG_DFL)
    signal.alarm(seconds)
    try:
        connection.send((True, function()))
    except Exception:
        connection.send((False, traceback.format_exc()))


@contextlib.contextmanager
def untimed() -> Iterator[None]:
    """The time spent in here does not count towards a hang."""
    seconds = signal.alarm(0)
    try:
        yield
    finally:
        signal.alarm(seconds)


def isolated(function: Callable[[], T], seconds: int = 300) -> T:
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=_serve, args=(function, writer, seconds))
    process.start()
    writer.close()
    result: T
    try:
        has_returned, result = reader.recv()
    except EOFError:
        process.join()
        code = process.exitcode or 0
        if code == -signal.SIGALRM:
            raise DiedError(f"hang: no end after {seconds} s") from None
        cause = signal.Signals(-code).name if code < 0 else f"status {code}"
        raise DiedError(f"crash: {cause}") from None
    finally:
        reader.close()
        process.kill()
        process.join()
    if not has_returned:
        raise DiedError(f"fault of the fuzzer: {result}")
    return result
