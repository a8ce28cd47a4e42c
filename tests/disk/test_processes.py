"""Processes that start at once on an empty cache, and those that come after a killed one."""

import gzip
import pickle

import jtvm as jt
from jtvm.disk.cache_size import TALLY
from jtvm.tuner.database import Database
from tests.disk.programs import WITH_KILLING
from tests.tuner.sample_records import record

# Children are forked before any kernel, so that TVM is imported only once.
COMPUTING = """
    import numpy as np
    import jtvm as jt
    import jtvm.backends.cpu.codegen

    def compute(n=0):
        a = np.arange(12, dtype="float32").reshape(3, 4) + n
        assert ((jt.array(a) * 3).sum(0).numpy() == (a * 3).sum(0)).all()
"""


def test_eight_processes_start_at_once_on_an_empty_cache_and_database(run_python, tmp_path):
    program = """
    import multiprocessing
    from jtvm.tuner.database import usable_database
    from tests.tuner.sample_records import record

    def work(n):
        together.wait(120)
        if n % 2:
            compute(n)
        usable_database(writing=True).put(record(str(n)))
        compute(n)

    context = multiprocessing.get_context("fork")
    together = context.Barrier(8)
    children = [context.Process(target=work, args=[n]) for n in range(8)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0] * 8
    with jt.log_capture_scope(log_v=10, log_silent=1) as logs:
        compute()
    print(*(entry["msg"].split()[0] for entry in logs))
    """
    home = tmp_path / "home"
    done = run_python(COMPUTING + program, JTVM_HOME=home, JTVM_DB="")
    assert ("Loaded" in done.stdout, "Compiled" in done.stdout) == (True, False)
    assert "[w" not in done.stderr
    assert set(Database(home / "schedules.db").all_records()) == {record(str(n)) for n in range(8)}
    assert {len(path.name) for path in (home / "kernels").iterdir() if path.name != TALLY} == {40}


def test_a_kill_during_a_compile_harms_no_later_run(run_python, tmp_path):
    program = """
    killed_at("open", "/proc/self/fd" if sys.platform == "linux" else "file", compute)
    killed_at("os.rename", ".partial", compute)
    compute()
    """
    (temporary := tmp_path / "tmp").mkdir()
    run_python(WITH_KILLING + COMPUTING + program, JTVM_HOME=tmp_path, TMPDIR=temporary)
    assert list(temporary.iterdir()) == []
    assert len(list(tmp_path.glob("kernels/*.partial"))) == 1


def test_killed_saves_leave_the_old_file_and_the_next_save_cleans_up(run_python, tmp_path):
    program = """
    import jtvm as jt

    folder = os.environ["FOLDER"]
    for epoch in range(3):
        killed_at("os.rename", folder, lambda: jt.save("new", f"{folder}/{epoch}"))
        assert len(os.listdir(folder)) == 2
    assert jt.load(f"{folder}/0") == "old"
    jt.save("last", f"{folder}/last")
    """
    jt.save("old", tmp_path / "0")
    run_python(WITH_KILLING + program, FOLDER=tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0", "last"]


def test_what_a_killed_load_has_unpacked_is_removed_by_the_next(run_python, tmp_path):
    program = """
    import jtvm as jt

    def load():
        assert jt.load(os.environ["FILE"]) == [1, 2]

    killed_at("open", "unpacked', 'r'", load)
    print(len(os.listdir(os.environ["TMPDIR"])))
    load()
    """
    (file := tmp_path / "state.gz").write_bytes(gzip.compress(pickle.dumps([1, 2])))
    (temporary := tmp_path / "tmp").mkdir()
    assert run_python(WITH_KILLING + program, FILE=file, TMPDIR=temporary).stdout == "1\n"
    assert list(temporary.iterdir()) == []
