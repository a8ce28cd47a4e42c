from unittest import mock

import pytest

from jtvm.runtime import executor
from jtvm.tuner import selection
from jtvm.tuner.database import Database
from jtvm.tuner.uses import MetKernels


@pytest.fixture
def database(tmp_path, monkeypatch):
    """An empty schedule database, which the library uses."""
    path = tmp_path / "schedules.db"
    monkeypatch.setenv("JTVM_DB", str(path))
    return Database(path)


@pytest.fixture
def next_run(nothing_pending):
    """Forgets plans and choices, now and at each call, as a new process would have."""

    def forget():
        for known in (executor._by_request, executor._by_references):
            known.clear()
        selection._proposed, selection._relayed = MetKernels(), MetKernels()
        selection._searched.clear()

    with mock.patch.multiple(executor, _by_request={}, _by_references={}):
        forget()
        yield forget
        forget()
