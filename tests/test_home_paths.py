"""A path that starts with `~`, in each setting that takes one."""

import runpy

import pytest

import jtvm as jt
from jtvm import dataset, settings
from jtvm.errors import ArgumentError
from jtvm.tuner.database import database_path

NOWHERE = "~no-such-user/data"


def refused(setting):
    return pytest.raises(ArgumentError, match=f"{setting} is .* no home folder for '~no-such-user'")


@pytest.mark.parametrize("variable", ["JTVM_HOME", "XDG_CACHE_HOME", "cache_path", "log_file"])
def test_an_unknown_user_at_import_is_named(monkeypatch, variable):
    monkeypatch.delenv("JTVM_HOME", raising=False)
    monkeypatch.setenv(variable, NOWHERE)
    with refused(variable):
        runpy.run_path(settings.__file__)


def test_an_unknown_user_of_the_database_is_named(monkeypatch):
    monkeypatch.setenv("JTVM_DB", NOWHERE)
    with refused("JTVM_DB"):
        database_path()


@pytest.mark.parametrize("kind", ["MNIST", "CIFAR10", "ImageFolder", "VOC"])
def test_an_unknown_user_of_a_data_set_is_named(kind):
    with refused("root"):
        getattr(dataset, kind)(NOWHERE)


@pytest.mark.parametrize("flag", ["cache_path", "log_file"])
def test_a_flag_takes_the_home_folder(monkeypatch, tmp_path, flag):
    monkeypatch.setenv("HOME", str(tmp_path))
    with jt.flag_scope(**{flag: "~/mine"}):
        assert getattr(jt.flags, flag) == str(tmp_path / "mine")
        with refused(flag):
            setattr(jt.flags, flag, NOWHERE)
