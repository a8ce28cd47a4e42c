import json
from dataclasses import dataclass

import pytest

from jtvm.cli.main import main


@dataclass
class Command:
    """Runs `jtvm` in this process."""

    capture: pytest.CaptureFixture

    def __call__(self, *words):
        status = main([str(word) for word in words])
        output, errors = self.capture.readouterr()
        assert status == 0, errors
        return output

    def json(self, *words):
        return json.loads(self(*words, "--json"))

    def error(self, *words):
        """The one line that a mistake gives."""
        status = main([str(word) for word in words])
        output, errors = self.capture.readouterr()
        assert status in (1, 2)
        assert output == ""
        (line,) = errors.splitlines()
        return line


@pytest.fixture
def database_file(tmp_path):
    return tmp_path / "data" / "schedules.db"


@pytest.fixture
def jtvm(capfd, tmp_path, database_file, monkeypatch):
    monkeypatch.setenv("JTVM_DB", str(database_file))
    monkeypatch.chdir(tmp_path)
    return Command(capfd)
