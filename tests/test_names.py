"""Each of Jittor's public names is there, or the manual says that it is not."""

import importlib
import tomllib
from pathlib import Path

import pytest

import jtvm as jt

TESTS = Path(__file__).parent
NAMES = tomllib.loads((TESTS / "jittor_names.toml").read_text())
# Their constructors set some of the names.
INSTANCES = {
    "jt.Module": jt.Module,
    "jt.optim.Optimizer": lambda: jt.optim.Optimizer([jt.zeros(1)], 0.1),
}


def find(path):
    """None if it is missing."""
    if path == "jt":
        return jt
    parent, _, name = path.rpartition(".")
    try:
        return importlib.import_module("jtvm" + path.removeprefix("jt"))
    except ModuleNotFoundError:
        return getattr(find(parent), name, None)


@pytest.mark.parametrize("path", NAMES)
def test_no_name_is_missing(path):
    owner = INSTANCES[path]() if path in INSTANCES else find(path)
    if path == "jt.mkl_ops" and owner is None:
        pytest.skip("oneDNN is not installed")
    names = NAMES[path].split()
    absent = {n for n in names if not hasattr(owner, n) and find(f"{path}.{n}") is None}
    assert not absent
