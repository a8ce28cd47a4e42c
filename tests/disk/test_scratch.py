"""Which unfinished files a later process removes, and what happens where a system lacks things."""

import errno
import fcntl
import os
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest

import jtvm as jt
from jtvm import settings
from jtvm.disk import nameless, scratch
from jtvm.disk.scratch import scratch_folder
from jtvm.errors import CompileError


def use_as_a_later_process(parent):
    scratch._remove_abandoned.cache_clear()
    with scratch_folder(parent):
        pass


def abandoned(parent, machine, is_old=False):
    folder = parent / f".jtvm-{machine}-0000000{int(is_old)}.partial"
    folder.mkdir()
    (folder / "new").touch()
    if is_old:
        os.utime(folder / "new", (0, 0))
    return folder


def test_a_folder_in_use_stays_however_old_it_is(tmp_path):
    with scratch_folder(tmp_path) as folder:
        os.utime(folder / "lock", (0, 0))
        use_as_a_later_process(tmp_path)
        assert list(tmp_path.iterdir()) == [folder]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("has_locks", [True, False])
def test_age_decides_where_locks_cannot(has_locks, tmp_path, monkeypatch):
    if not has_locks:
        monkeypatch.setattr(fcntl, "flock", mock.Mock(side_effect=OSError(errno.ENOLCK, "none")))
    machines = scratch._machine(), "0" * 8
    local, remote = (abandoned(tmp_path, machine) for machine in machines)
    for machine in machines:
        abandoned(tmp_path, machine, is_old=True)
    use_as_a_later_process(tmp_path)
    assert set(tmp_path.iterdir()) == ({remote} if has_locks else {local, remote})


def test_links_and_folders_of_other_users_stay(tmp_path, monkeypatch):
    folder = abandoned(tmp_path, scratch._machine())
    with mock.patch.object(os, "geteuid", return_value=os.getuid() + 1):
        use_as_a_later_process(tmp_path)
    folder.symlink_to(folder.rename(tmp_path / "mine"))
    use_as_a_later_process(tmp_path)
    assert [file.name for file in folder.iterdir()] == ["new"]


def test_a_folder_that_is_removed_before_it_is_locked_is_made_again(tmp_path, monkeypatch):
    def flock(*arguments):
        monkeypatch.undo()
        use_as_a_later_process(tmp_path)
        assert list(tmp_path.iterdir()) == []
        fcntl.flock(*arguments)

    monkeypatch.setattr(fcntl, "flock", flock)
    with scratch_folder(tmp_path) as folder:
        use_as_a_later_process(tmp_path)
        assert folder.is_dir()


def test_without_files_in_memory_a_full_temporary_folder_is_named(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    monkeypatch.setattr(nameless, "path_to", lambda descriptor: None)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with nameless.passing_file() as path:
        assert (path.is_relative_to(tmp_path), path.read_bytes()) == (True, b"")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: mock.Mock(free=0))
    with pytest.raises(OSError, match="is full; set TMPDIR"), nameless.passing_file():
        pass
    assert list(tmp_path.iterdir()) == []


def test_code_names_a_temporary_folder_that_it_cannot_use(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with jt.flag_scope(cache_path=tmp_path), pytest.raises(CompileError, match="TMPDIR"):
        jt.code([1], "int32", cpu_src="@out(0) = 71;").sync()


def test_a_user_without_a_home_has_a_path_for_the_cache(monkeypatch):
    for name in ("JTVM_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(Path, "home", mock.Mock(side_effect=RuntimeError))
    assert Path(settings._default_cache_path()).is_absolute()


def test_a_warning_that_cannot_be_written_is_no_error(monkeypatch):
    write = mock.Mock(side_effect=OSError(errno.ENOSPC, "full"))
    monkeypatch.setattr(sys, "stderr", mock.Mock(write=write))
    jt.LOG.w("the disk is full")
    write.assert_called_once()
