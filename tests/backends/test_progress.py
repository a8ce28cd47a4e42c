import io
import sys
from types import SimpleNamespace

import pytest

import jtvm as jt
from jtvm.backends import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def shown(monkeypatch, stream, seconds_per_kernel):
    clock = iter(range(100))
    monkeypatch.setattr(
        progress, "time", SimpleNamespace(monotonic=lambda: next(clock) * seconds_per_kernel)
    )
    monkeypatch.setattr(sys, "stderr", stream)
    with progress.compile_progress(9) as advance:
        for _ in range(9):
            advance()
    return stream.getvalue()


def test_the_bar_starts_after_two_seconds_and_is_erased(monkeypatch):
    first, *_, last = filter(None, shown(monkeypatch, Terminal(), 0.7).split("\r"))
    assert first.startswith("Compiling")
    assert "3/9" in first
    assert last.isspace()


@pytest.mark.parametrize(
    ("stream", "seconds_per_kernel", "silent"),
    [(Terminal, 0.2, 0), (io.StringIO, 5, 0), (Terminal, 5, 1)],
    ids=["quick", "no terminal", "silenced"],
)
def test_there_is_no_bar_otherwise(monkeypatch, stream, seconds_per_kernel, silent):
    with jt.flag_scope(log_silent=silent):
        assert shown(monkeypatch, stream(), seconds_per_kernel) == ""


def test_compiling_imports_tqdm_only_for_a_terminal(run_python, tmp_path):
    program = """
        import io, sys
        import jtvm as jt
        from jtvm.backends import progress

        progress._PATIENCE_SECONDS = 0
        x = jt.array([[1.0, 2.0], [3.0, 4.0]])
        jt.sync([x.sum(0), x.max(1)])
        assert "tqdm" not in sys.modules

        class Terminal(io.StringIO):
            isatty = lambda self: True

        kept, sys.stderr = sys.stderr, Terminal()
        jt.sync([x.min(0), x.prod(1)])
        text, sys.stderr = sys.stderr.getvalue(), kept
        print(text)
    """
    assert "1/2" in run_python(program, JTVM_HOME=tmp_path).stdout
