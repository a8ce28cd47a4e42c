"""Workers that stay alive and answer calls, so that frameworks take turns, and a command's end."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, NoReturn

REPOSITORY = Path(__file__).resolve().parents[2]


class WorkerError(Exception):
    """A worker died. Its own traceback has gone to standard error."""


class Worker:
    """The calling side: runs `module`, or a whole command, which must `serve` an object."""

    def __init__(self, name: str, module: str | list[str], environment: dict[str, str]) -> None:
        self.name = name
        self.process = subprocess.Popen(
            [sys.executable, "-m", module] if isinstance(module, str) else module,
            cwd=REPOSITORY,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def call(self, method: str, *arguments: Any) -> Any:
        assert self.process.stdin is not None
        assert self.process.stdout is not None
        with suppress(BrokenPipeError):
            print(json.dumps([method, *arguments]), file=self.process.stdin, flush=True)
        reply = self.process.stdout.readline()
        if not reply:
            raise WorkerError(f"{self.name} ended with status {self.process.wait()} in {method}")
        return json.loads(reply)

    def close(self) -> None:
        """End its input and wait, so that it finishes writing its caches."""
        self.process.communicate()


def start_worker(stack: ExitStack, name: str, module: str, environment: dict[str, str]) -> Worker:
    """A worker that ends with `stack`."""
    return stack.enter_context(closing(Worker(name, module, environment)))


def serve(server: object) -> None:
    """The worker's side: call the methods of `server` that standard input names."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what a framework prints is not a reply
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(server, method)(*arguments)), file=replies, flush=True)


def save_record(file: Path | None, record: dict[str, Any]) -> None:
    """For `--json`, if it was given."""
    if file:
        file.write_text(json.dumps(record, indent=2) + "\n")


def exit_status(failed: Sequence[str]) -> int:
    """Also prints what failed."""
    if failed:
        print(f"FAILED: {'; '.join(failed)}")
    return 1 if failed else 0


def run_command(main: Callable[[], int]) -> NoReturn:
    """End with its status. A worker that died has printed its traceback, and needs no second."""
    try:
        sys.exit(main())
    except WorkerError as error:
        sys.exit(str(error))
