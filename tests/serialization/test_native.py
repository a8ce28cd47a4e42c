import argparse
import collections
import json
import os
import signal
import stat
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import jtvm as jt
from jtvm import nn
from jtvm.errors import ArgumentError, CheckpointError, DTypeError, SaveError
from jtvm.serialization import native
from tests.serialization.states import assert_same, version_1_state

FORMATS = Path(__file__).parent / "formats"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.pkl"


def test_nested_state_comes_back_exactly(path):
    jt.save(version_1_state(), path)
    with jt.no_grad():
        state = jt.load(str(path))
    assert_same(state, version_1_state())
    assert state["shared"][0] is state["shared"][1][0]


def test_the_file_of_the_first_release_still_opens():
    state = jt.load(FORMATS / "1.safetensors")
    assert_same(state, version_1_state())
    assert state["shared"][0] is state["shared"][1][0]
    assert (FORMATS / f"{native.VERSION}.safetensors").exists()


def test_a_newer_version_is_refused(path):
    safetensors.numpy.save_file({}, path, {"jtvm.version": str(native.VERSION + 1)})
    with pytest.raises(CheckpointError, match=r"state\.pkl: it has format version \d+.*upgrade"):
        jt.load(path)


def test_subclasses_and_other_byte_orders_come_back_as_plain_data(path):
    pair = collections.namedtuple("pair", "a b")(1, 2)
    jt.save([pair, collections.Counter("aa"), argparse.Namespace(a=1), np.ones(2, ">i4")], path)
    pair, counts, arguments, array = jt.load(path)
    assert (pair, counts, arguments.a, array.tolist()) == ((1, 2), {"a": 2}, 1, [1, 1])


def test_a_pending_var_is_saved_in_logical_order_and_loads_on_any_device(path):
    values = np.arange(6, dtype="float32").reshape(2, 3)
    jt.save(jt.array(values).transpose() + 1, path)
    loaded = jt.load(path, map_location="cpu:1")
    assert loaded.device == "cpu:1"
    np.testing.assert_array_equal(loaded.numpy(), values.T + 1)


def test_other_libraries_read_a_saved_model(path):
    model = nn.Sequential(nn.Linear(2, 3))
    model.save(path)
    assert_same(
        dict(sorted(safetensors.numpy.load_file(path).items())),
        dict(sorted(model.state_dict(to="numpy").items())),
    )
    with safetensors.safe_open(path, "numpy") as file:
        assert json.loads(file.metadata()["jtvm.tree"])["type"] == "dict"


def test_every_truncation_and_changed_value_is_an_error(path):
    jt.save({"weight": jt.array([1.0, 2.0]), "epoch": 7}, path)
    whole = path.read_bytes()
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(CheckpointError, match="truncated" if size else "empty"):
            jt.load(path)
    for damaged, words in (whole[:-1] + b"\1", "'weight'"), (whole.replace(b"7]", b"8]"), "struc"):
        path.write_bytes(damaged)
        with pytest.raises(CheckpointError, match=f"checksum of.*{words}"):
            jt.load(path)


def test_what_cannot_be_saved_is_named_and_the_old_file_stays(path):
    jt.save("old", path)
    loop = []
    loop.append(loop)
    with pytest.raises(DTypeError, match=r"'a\.1' is a function"):
        jt.save({"a": [0, lambda: 0]}, path)
    with pytest.raises(DTypeError, match="dtype object"):
        jt.save(np.array([None]), path)
    with pytest.raises(ArgumentError, match="contains itself"):
        jt.save(loop, path)
    with pytest.raises(DTypeError, match="path is a string"):
        jt.save(path, {})
    with pytest.raises(SaveError, match="no folder"):
        jt.save(1, path.parent / "absent" / "state")
    with pytest.raises(SaveError, match="not a regular file"):
        jt.save(1, path.parent)
    assert jt.load(path) == "old"


def test_a_full_disk_leaves_the_old_file_and_nothing_else(path):
    resource = pytest.importorskip("resource")
    jt.save("old", path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(SaveError, match="too large"):
            jt.save(np.ones(2**20), path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert jt.load(path) == "old"
    assert list(path.parent.iterdir()) == [path]


def test_the_data_is_flushed_before_the_name_changes_and_the_folder_after(path, monkeypatch):
    jt.save("old", path)
    seen = []
    monkeypatch.setattr(
        os, "fsync", lambda file: seen.append((stat.S_ISDIR(os.fstat(file).st_mode), jt.load(path)))
    )
    jt.save("new", path)
    assert seen == [(False, "old"), (True, "new")]


def test_an_interrupt_leaves_the_old_file(path, monkeypatch):
    jt.save("old", path)
    monkeypatch.setattr(os, "fsync", lambda _: signal.default_int_handler(signal.SIGINT, None))
    with pytest.raises(KeyboardInterrupt):
        jt.save("new", path)
    assert jt.load(path) == "old"
    assert list(path.parent.iterdir()) == [path]


def test_links_and_permissions_stay(path):
    ordinary, link = path.with_name("ordinary"), path.with_name("latest")
    ordinary.touch()
    jt.save("old", path)
    assert path.stat().st_mode == ordinary.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    jt.save("new", link)
    assert (link.is_symlink(), jt.load(path), path.stat().st_mode & 0o777) == (True, "new", 0o640)


def test_a_module_names_the_keys_that_do_not_fit(path):
    model = nn.Sequential(nn.Linear(2, 3))
    jt.save({"0.weight": np.ones((3, 3)), "extra": np.ones(1)}, path)
    problems = r"'0.weight' has shape \[3, 3\], not \[3, 2\]; 'extra' is unknown"
    with pytest.raises(ArgumentError, match=f"{problems}; '0.bias' is missing"):
        model.load(path, strict=True)
    with pytest.warns(UserWarning, match=f"{problems}; '0.bias' is missing"):
        model.load(path)
    with pytest.warns(UserWarning, match="Sequential: '0.bias' is missing$"):
        model.load_state_dict({"0.weight": np.ones((3, 2))})
    with pytest.raises(DTypeError, match=r"cannot load '0\.bias'"):
        model.load_state_dict({"0.bias": None})


def test_a_module_says_where_its_keys_are():
    model = nn.Sequential(nn.Linear(2, 3))
    with pytest.warns(UserWarning, match=r"no key fits, but those under \['net'\] do"):
        model.load_state_dict({"settings": {"lr": 1}, "net": model.state_dict()})
    wrapped = {f"module.{path}": var for path, var in model.state_dict().items()}
    with pytest.raises(ArgumentError, match=r"remove the prefix 'module\.'"):
        model.load_state_dict(wrapped, strict=True)


def test_a_deque_keeps_its_bound_and_a_range_its_step(path):
    jt.save([collections.deque([jt.ones(1), 2], 3), collections.deque(), range(1, 2**60, 3)], path)
    recent, unbounded, steps = jt.load(path)
    assert (recent[0].item(), recent[1], recent.maxlen) == (1, 2, 3)
    assert (unbounded.maxlen, steps) == (None, range(1, 2**60, 3))


def test_plain_values_that_no_reader_would_take_leave_the_old_file(path):
    jt.save("old", path)
    with pytest.raises(SaveError, match="over 100 MB; save long lists as arrays"):
        jt.save("a" * 10**8, path)
    assert jt.load(path) == "old"
