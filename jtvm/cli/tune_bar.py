"""The progress bar of `jtvm tune`."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator

from tqdm import tqdm

from jtvm.cli.output import counted, gain_text
from jtvm.tuner.tuning import Progress

# Seconds between drawings. A log file keeps every one of them.
_ON_A_TERMINAL = 1.0
_IN_A_FILE = 15.0


@contextlib.contextmanager
def progress_bar(budget: float, kernels: int) -> Iterator[Callable[[Progress], None]]:
    """It moves with the clock, since a batch of large kernels can go long without a report."""
    began, ended = time.monotonic(), threading.Event()
    bar = tqdm(
        desc=f"Tuning {counted(kernels, 'kernel')}",
        total=budget,
        bar_format="{l_bar}{bar}| {elapsed} of " + tqdm.format_interval(budget) + "{postfix}",
        dynamic_ncols=True,
    )

    def advance() -> None:
        bar.n = min(time.monotonic() - began, budget)

    def keep_drawing() -> None:
        while not ended.wait(_ON_A_TERMINAL if sys.stderr.isatty() else _IN_A_FILE):
            advance()
            bar.refresh()

    def report(progress: Progress) -> None:
        counts = f"{progress.tried} tried, {progress.failed} failed"
        bar.set_postfix_str(f"{counts}, gain {gain_text(progress.gain)}", refresh=False)

    drawer = threading.Thread(target=keep_drawing, daemon=True)
    drawer.start()
    try:
        yield report
    finally:
        ended.set()
        drawer.join()
        advance()
        bar.close()
