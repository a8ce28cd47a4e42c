import collections
import contextlib
import os
import random
import signal
import tracemalloc
import warnings

import pytest

from jtvm.serialization import allowance

_MOST_CPU_SECONDS = 20
_MOST_BYTES = 200 << 20


class Hang(BaseException):
    """No reader can take it for damage in its file."""


def _interrupt(*_):
    raise Hang


@pytest.fixture
def bounded(monkeypatch):
    """A block in which much memory or CPU time is a failure. The free allowance is small."""
    monkeypatch.setattr(allowance, "FREE_BYTES", 1 << 22)
    monkeypatch.setattr(allowance, "FREE_STEPS", 1 << 14)

    @contextlib.contextmanager
    def block():
        previous = signal.signal(signal.SIGPROF, _interrupt)
        signal.setitimer(signal.ITIMER_PROF, _MOST_CPU_SECONDS)
        tracemalloc.start()
        try:
            yield
        finally:
            _, peak = tracemalloc.get_traced_memory()
            tracemalloc.stop()
            signal.setitimer(signal.ITIMER_PROF, 0)
            signal.signal(signal.SIGPROF, previous)
            assert peak < _MOST_BYTES

    return block


@pytest.fixture
def fuzz(request, bounded):
    """Reads `count` damaged inputs, of which each gives a result or an error of `kinds`."""
    scale = int(os.environ.get("FUZZ_SCALE") or (20 if request.config.getoption("--full") else 1))

    def run(damage, read, kinds, count=100):
        outcomes = collections.Counter()
        with warnings.catch_warnings(action="ignore"):
            for seed in range(count * scale):
                given = damage(random.Random(f"{request.node.name} {seed}"))
                try:
                    with bounded():
                        read(given)
                    outcomes["read"] += 1
                except kinds as error:
                    outcomes["refused"] += 1
                    if "MemoryError" in str(error):
                        pytest.fail(f"seed {seed} asked for too much memory: {error}")
                except BaseException as error:
                    error.add_note(f"seed {seed}: {given!r:.2000}")
                    raise
        # Otherwise the damage is too mild, or never gets past a first check.
        assert outcomes.keys() == {"read", "refused"}

    return run
