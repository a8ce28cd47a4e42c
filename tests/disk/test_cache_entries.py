"""What the kernel cache refuses to read, and how it keeps to its size."""

import os
import resource
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

import jtvm as jt
from jtvm.disk import cache_entries, cache_size
from jtvm.disk.cache_entries import entry_path, read, write

BLOCK = 4096


@pytest.fixture(autouse=True)
def folder(tmp_path):
    with jt.flag_scope(cache_path=tmp_path / "home"):
        yield tmp_path / "home" / "kernels"


def kept(name, content=b"code", age=0):
    path = entry_path(str(name).encode())
    write(path, content)
    if age:
        os.utime(path, (time.time() - age,) * 2)
    return path


def warnings_of(action):
    with jt.log_capture_scope(log_silent=1) as logs:
        action()
    return [entry["msg"] for entry in logs]


def names(folder):
    return {path.name for path in folder.iterdir()} - {cache_size.TALLY}


def test_all_that_it_makes_is_private_under_any_umask(folder):
    usual = os.umask(0)
    try:
        path = kept("a")
    finally:
        os.umask(usual)
    assert {x.stat().st_mode & 0o077 for x in (folder.parent, folder, *folder.iterdir())} == {0}
    assert read(path) == b"code"


def test_no_truncated_changed_or_renamed_entry_is_read():
    path, other = kept("a"), kept("b", b"other code")
    whole = path.read_bytes()
    cut = [whole[:n] for n in range(len(whole))]
    changed = [whole[:n] + bytes([whole[n] ^ 1]) + whole[n + 1 :] for n in range(len(whole))]
    for data in (*cut, *changed, other.read_bytes()):
        path.write_bytes(data)
        assert read(path) is None
    assert read(kept("a")) == b"code"


@pytest.mark.parametrize("fault", ["group", "all", "owner", "link", "pipe"])
def test_an_entry_that_others_could_have_written_is_replaced(fault, tmp_path):
    path, fstat = kept("a"), os.fstat

    def as_anothers(descriptor):
        status = fstat(descriptor)
        is_foreign = fault == "owner" and os.path.samestat(status, path.stat())
        return os.stat_result((*status[:4], status.st_uid + is_foreign, *status[5:]))

    if fault in ("group", "all"):
        path.chmod(0o620 if fault == "group" else 0o602)
    elif fault != "owner":
        moved = path.rename(tmp_path / path.name)
        path.symlink_to(moved) if fault == "link" else os.mkfifo(path, 0o600)
    with mock.patch.object(os, "fstat", as_anothers):
        assert read(path) is None
    assert read(kept("a")) == b"code"


@pytest.mark.parametrize("mode", [0o770, 0o1777, None])
def test_a_folder_that_is_not_private_is_neither_read_nor_written(mode, folder, monkeypatch):
    path = kept("a")
    if mode:
        folder.chmod(mode)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    (warning,) = warnings_of(lambda: (kept("b"), kept("c")))
    assert str(folder) in warning
    assert ("other users can write" if mode else "another user owns") in warning
    assert (read(path), names(folder)) == (None, {path.name})


@pytest.mark.skipif(not os.access("/proc/self/fd", os.R_OK), reason="it needs Linux")
def test_a_folder_that_is_swapped_after_the_check_is_not_loaded_from(folder):
    path = kept("a")
    with cache_entries.opened(path) as (_, checked):
        folder.rename(folder.with_name("moved"))
        kept("a", b"other code")
        assert checked.read_bytes().startswith(b"code")


def test_a_write_that_runs_out_of_room_leaves_nothing(folder):
    path, limits = kept("a"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        (warning,) = warnings_of(lambda: kept("a", bytes(2**21)))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "too large" in warning
    assert (read(path), names(folder)) == (b"code", {path.name})


def test_the_least_recently_used_go_first_and_other_files_never(folder):
    with jt.flag_scope(cache_size_limit=10 * BLOCK):
        paths = [kept(n, age=3600 * (20 - n)) for n in range(10)]
        (folder / "notes.txt").write_bytes(bytes(20 * BLOCK))
        assert all(path.exists() for path in paths)
        assert read(paths[0]) == b"code"
        newest = kept("new")
    assert names(folder) == {"notes.txt", *(x.name for x in (paths[0], *paths[4:], newest))}


@pytest.mark.parametrize(("limit", "left"), [(0, 0), (-1, 20)])
def test_a_limit_of_zero_keeps_nothing_and_a_negative_one_all(limit, left, folder):
    with jt.flag_scope(cache_size_limit=limit):
        assert warnings_of(lambda: [kept(n) for n in range(20)]) == []
    assert len(names(folder)) == left


def test_the_limit_holds_after_each_write_though_the_folder_is_seldom_listed(folder):
    listing = mock.patch.object(cache_size, "own_files", wraps=cache_size.own_files)
    with jt.flag_scope(cache_size_limit=100 * BLOCK), listing as own_files:
        for n in range(150):
            assert read(kept(n, bytes(BLOCK)))
            assert len(names(folder)) <= 50
    assert own_files.call_count <= 11


def test_a_cache_without_a_tally_is_counted_and_loses_old_half_written_files(folder):
    paths = [kept(n, age=3600 * (20 - n)) for n in range(10)]
    (folder / cache_size.TALLY).unlink()
    for name in ("tmp_killed_.partial", "tmp_writing.partial"):
        (folder / name).touch()
    os.utime(folder / "tmp_killed_.partial", (0, 0))
    with jt.flag_scope(cache_size_limit=5 * BLOCK):
        newest = kept("new")
    assert names(folder) == {"tmp_writing.partial", *(x.name for x in (*paths[7:], newest))}


def test_writers_that_trim_beside_each_other_read_only_right_entries(folder):
    def work(worker):
        with jt.flag_scope(cache_path=folder.parent, cache_size_limit=20 * BLOCK):
            return [(n, read(kept(n, b"%d" % n))) for n in range(worker, 200, 2)]

    with jt.log_capture_scope(log_silent=1) as logs, ThreadPoolExecutor(8) as pool:
        seen = [pair for pairs in pool.map(work, range(8)) for pair in pairs]
    assert all(content in (None, b"%d" % n) for n, content in seen)
    assert any(content for _, content in seen)
    assert logs == []
    # A count that falls between another's look at the tally and its correction is lost.
    assert len(names(folder)) <= 40


def test_a_cache_that_was_deleted_comes_back(folder):
    kept("a")
    shutil.rmtree(folder.parent)
    assert read(kept("b")) == b"code"
