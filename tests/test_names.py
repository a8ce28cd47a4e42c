"""Each of Jittor's public names is there, or the manual says that it is not."""

import importlib
import re
import tomllib
from pathlib import Path

import pytest

import jtvm as jt

TESTS = Path(__file__).parent
NAMES = tomllib.loads((TESTS / "jittor_names.toml").read_text())
MISSING = {
    "jt": "in_mpi mpi mpi_ops rank single_process_scope world_size",
    "jt.Module": "mpi_param_broadcast",
    "jt.Var": "mpi_all_reduce mpi_broadcast mpi_reduce",
    "jt.mpi": NAMES["jt.mpi"],
    "jt.mpi_ops": NAMES["jt.mpi_ops"],
}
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
def test_only_the_listed_names_are_missing(path):
    owner = INSTANCES[path]() if path in INSTANCES else find(path)
    if path == "jt.mkl_ops" and owner is None:
        pytest.skip("oneDNN is not installed")
    names = NAMES[path].split()
    absent = {n for n in names if not hasattr(owner, n) and find(f"{path}.{n}") is None}
    assert absent == set(MISSING.get(path, "").split())


def test_the_manual_lists_what_is_missing():
    section = (TESTS.parent / "docs/compatibility.md").read_text().split("## Missing\n")[1]
    listed = set(re.findall(r"(\w+)`", section.split("\n## ")[0]))
    assert {name for names in MISSING.values() for name in names.split()} <= listed
