"""Runs commands side by side until a deadline, and keeps what they print."""

import contextlib
import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

PASSED, FAILED, STOPPED, NOT_RUN = "passed", "failed", "out of time", "not run"
# Of one command's output, so much of the start and of the end is logged.
KEPT_BYTES = 128 << 10
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Job:
    name: str
    command: Sequence[str]
    most_seconds: float = float("inf")


@dataclass(frozen=True)
class Result:
    name: str
    status: str
    seconds: float = 0.0
    last_line: str = ""


@dataclass(frozen=True)
class Surroundings:
    folder: Path
    environment: dict[str, str]
    # By `time.monotonic`.
    deadline: float


class _Running:
    """A job that runs alone writes straight to the log, so that not even a kill loses a line."""

    def __init__(self, job: Job, around: Surroundings, log: Path, is_alone: bool) -> None:
        self.job, self.log, self.is_alone = job, log, is_alone
        self.began = time.monotonic()
        self.deadline = min(around.deadline, self.began + job.most_seconds)
        self.output = log.open("ab+") if is_alone else tempfile.TemporaryFile()  # noqa: SIM115
        self.output.write(f"\n$ {shlex.join(job.command)}\n".encode())
        self.output.flush()
        self.start = self.output.tell()
        self.process = subprocess.Popen(
            job.command,
            cwd=around.folder,
            env=around.environment,
            stdin=subprocess.DEVNULL,
            stdout=self.output,
            stderr=subprocess.STDOUT,
            process_group=0,
        )

    def is_over(self) -> bool:
        return self.process.poll() is not None or time.monotonic() > self.deadline

    def finish(self) -> Result:
        """Also ends what the command has started, which would keep the GPU's memory."""
        code = self.process.poll()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        status = STOPPED if code is None else FAILED if code else PASSED
        seconds = round(time.monotonic() - self.began, 1)
        with self.output, self.log.open("ab") as log:
            self.output.seek(0)
            text = self.output.read()
            log.write(b"" if self.is_alone else _shortened(text))
            ending = f", with status {code}" if code else ""
            log.write(f"\n{self.job.name}: {status} after {seconds} s{ending}\n".encode())
        printed = text[self.start :].decode(errors="replace").strip()
        return Result(self.job.name, status, seconds, printed.rpartition("\n")[2][:200])


def _shortened(text: bytes) -> bytes:
    if (surplus := len(text) - 2 * KEPT_BYTES) <= 0:
        return text
    return b"%s\n[%d bytes are left out]\n%s" % (text[:KEPT_BYTES], surplus, text[-KEPT_BYTES:])


def run_jobs(
    jobs: Sequence[Job], at_once: int, around: Surroundings, log: Path
) -> Iterator[Result]:
    """Each job's result, once its output has been added to the log."""
    waiting = deque(jobs)
    running: list[_Running] = []
    try:
        while waiting or running:
            while waiting and len(running) < at_once:
                job = waiting.popleft()
                if time.monotonic() > around.deadline:
                    yield Result(job.name, NOT_RUN)
                else:
                    running.append(_Running(job, around, log, min(at_once, len(jobs)) == 1))
            time.sleep(_POLL_SECONDS)
            for over in [one for one in running if one.is_over()]:
                running.remove(over)
                yield over.finish()
    finally:
        for interrupted in running:
            interrupted.finish()
