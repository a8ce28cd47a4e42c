import argparse
import collections
import fractions
import gzip
import hashlib
import pickle
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch

import jtvm as jt
from jtvm.errors import ArgumentError, CheckpointError
from jtvm.ir.dtypes import DTYPES
from tests.serialization.states import assert_same, extremes


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights"


def jittor_file(array):
    """`{"w": Var}`, with the names that Jittor and NumPy 1 write."""
    data = pickle.dumps(array, 3)[2:-1].replace(b"numpy._core", b"numpy.core")
    content = b"\x80\x04}\x8c\x01w\x8c\x06jittor\x8c\x0fjittor_core.Var\x93" + data + b"\x85Rs."
    return content + hashlib.sha1(content).digest() + b"HCAJSLHD"


def save_zip(state, path):
    torch.save(state, path)


def save_legacy(state, path):
    torch.save(state, path, _use_new_zipfile_serialization=False)


def save_pickle(state, path):
    path.write_bytes(pickle.dumps(state))


def assert_holds(var, tensor):
    assert f"torch.{var.dtype}" == str(tensor.dtype)
    assert var.shape == (tuple(tensor.shape) or (1,))
    assert var.numpy().astype(object).tolist() == tensor.reshape(tuple(var.shape)).tolist()


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "bool"])
def test_jittors_vars_keep_their_width(path, dtype):
    path.write_bytes(jittor_file(extremes(dtype)))
    assert_same(jt.load(path)["w"].numpy(), extremes(dtype))


def test_jittors_checksum_is_checked(path):
    path.write_bytes(jittor_file(np.array([65], "uint8")).replace(b"\x01A", b"\x01B"))
    with pytest.raises(ValueError, match="checksum does not match"):
        jt.load(path)


@pytest.mark.parametrize("protocol", range(6))
def test_plain_pickles_of_data(path, protocol):
    state = {
        "arrays": [np.arange(6.0).reshape(2, 3).T, np.ones((2, 3, 4)).transpose(1, 0, 2)],
        "more": [np.array(["ab"]), np.zeros((0, 2)), extremes("bfloat16"), np.float32(2)],
        "vars": [jt.array64(extremes("int64")), jt.array64(extremes("bfloat16")).stop_grad()],
        "plain": [b"\xff", b"", {1}, 1j, collections.OrderedDict(a=None), collections.Counter("a")],
    }
    path.write_bytes(pickle.dumps(state, protocol))
    assert_same(jt.load(path), state)
    path.write_bytes(pickle.dumps([np.array([1, 2], ">i4")], protocol))
    assert jt.load(path)[0].tolist() == [1, 2]


@pytest.mark.parametrize("save", [save_zip, save_legacy, safetensors.torch.save_file])
def test_pytorchs_dtypes(path, save):
    state = {name: torch.tensor([[0, 1, 100]]).to(getattr(torch, name)) for name in DTYPES}
    state |= {"empty": torch.zeros(0, 3), "scalar": torch.tensor(2**40 + 1)}
    save(state, path)
    loaded = jt.load(path)
    assert loaded.keys() == state.keys()
    for name, tensor in state.items():
        assert_holds(loaded[name], tensor)


@pytest.mark.parametrize("save", [save_zip, save_legacy])
def test_pytorchs_views_of_one_storage_and_its_other_values(path, save):
    base = torch.arange(24.0).reshape(2, 3, 4)
    views = [base, base.permute(2, 0, 1), base[1, :, 1::2], base[0, 0].expand(3, 4), base[1, 2, 3]]
    views += [torch._neg_view(base[1]), base[:0], base[1]]
    views[-1].note = "an attribute"
    frozen = torch.nn.Parameter(base[1], requires_grad=False)
    others = [base.shape, base.dtype, torch.device("cuda:1"), "é", torch.__version__]
    save([views, frozen, others, argparse.Namespace(lr=2), torch.tensor([1j]).conj()], path)
    loaded, parameter, others, arguments, conjugate = jt.load(path)
    for var, view in zip(loaded, views, strict=True):
        assert_holds(var, view)
    assert parameter.is_stop_grad()
    assert others == [[2, 3, 4], "float32", "cuda:1", "é", str(torch.__version__)]
    assert (arguments.lr, conjugate.tolist()) == (2, [-1j])


def test_a_module_loads_pytorchs_state_without_pytorch(path, run_python):
    model = torch.nn.Sequential(torch.nn.BatchNorm1d(2, dtype=torch.bfloat16))
    torch.nn.init.constant_(model[0].weight, 3)
    torch.save(model.state_dict(), path)
    safetensors.torch.save_file(model.state_dict(), path.with_suffix(".st"))
    program = f"""
        import sys
        sys.modules["torch"] = None
        import jtvm as jt
        assert "safetensors" not in sys.modules
        print(jt.load({str(path.with_suffix(".st"))!r})["0.weight"].dtype)
        model = jt.nn.Sequential(jt.nn.BatchNorm1d(2))
        model.load({str(path)!r}, strict=True)
        print(model[0].weight.tolist())
    """
    assert run_python(program).stdout == "bfloat16\n[3.0, 3.0]\n"


def test_a_tensor_outside_its_storage_is_an_error(path):
    torch.save(torch.ones(4), path.with_suffix(".pt"))
    with zipfile.ZipFile(path.with_suffix(".pt")) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name)[: -4 if name.endswith("data/0") else None])
    with pytest.raises(CheckpointError, match="outside its storage"):
        jt.load(path)


def save_jittor(state, path):
    path.write_bytes(jittor_file(state["w"].numpy()))


@pytest.mark.parametrize("save", [save_zip, save_legacy, save_jittor, safetensors.torch.save_file])
def test_truncated_files_say_so(path, save):
    save({"w": torch.ones(5)}, path)
    whole = path.read_bytes()
    for size in [*range(1, len(whole), 7), len(whole) - 1]:
        if save is save_jittor and size == len(whole) - 28:
            continue  # A whole plain pickle.
        path.write_bytes(whole[:size])
        with pytest.raises(CheckpointError, match="weights: it is truncated"):
            jt.load(path)


class Greeting:
    def __reduce__(self):
        return print, ("ran",)


@pytest.mark.parametrize("save", [save_zip, save_legacy, save_pickle])
def test_code_runs_only_if_the_caller_asks(path, save, capsys):
    save([Greeting(), fractions.Fraction(1, 3), np.ones(2)], path)
    for options in {}, {"weights_only": None}:
        with pytest.raises(CheckpointError, match=r"\.print.*weights_only=False"):
            jt.load(path, **options)
    assert capsys.readouterr().out == ""
    assert jt.load(path, weights_only=False)[1] == fractions.Fraction(1, 3)
    assert capsys.readouterr().out == "ran\n"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (pickle.dumps(np.array([None])), "an array of dtype 'O8'"),
        (b"\x80\x02ccollections\nCounter\n}b.", "attributes for a type"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!DOCTYPE html>", "web page"),
        (gzip.compress(b"weights"), "gzip"),
        (b"class,count\ncat,2\n", "not the name of a class"),
        (pickle.dumps({"lr": 1}, 0).replace(b"\n", b"\r\n"), "line ends were changed"),
        (b"epoch,loss\n", "no file of jtvm"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named(path, content, words):
    path.write_bytes(content)
    with pytest.raises(CheckpointError, match=words):
        jt.load(path)


@pytest.mark.parametrize(
    ("make", "save", "words"),
    [
        (
            lambda: torch.quantize_per_tensor(torch.ones(2), 1, 0, torch.qint8),
            save_zip,
            "quantised",
        ),
        (lambda: torch.eye(2).to_sparse(), save_zip, "sparse"),
        (lambda: torch.ones(2).to(torch.float8_e5m2), save_zip, "float8_e5m2"),
        (lambda: torch.ones(2).to(torch.float8_e5m2), safetensors.torch.save_file, "F8_E5M2"),
    ],
)
@pytest.mark.filterwarnings("ignore:torch.quantize_per_tensor")
def test_tensors_that_no_var_can_hold_are_named(path, make, save, words):
    save({"w": make()}, path)
    with pytest.raises(CheckpointError, match=f" {words}"):
        jt.load(path)


def test_a_missing_file_and_an_address(path):
    with pytest.raises(FileNotFoundError):
        jt.load(path)
    with pytest.raises(ArgumentError, match="file on this machine"):
        jt.load("jittorhub://resnet18.pkl")


@pytest.mark.parametrize("weights_only", [True, False])
def test_a_path_that_windows_wrote(path, weights_only):
    path.write_bytes(b"cpathlib\nWindowsPath\n(Vruns\\u005cone\nVbest.pt\ntR.")
    assert jt.load(path, weights_only=weights_only).parts == ("runs", "one", "best.pt")


def test_a_trusted_file_whose_class_is_gone_is_not_called_damaged(path):
    path.write_bytes(b"c__main__\nLostNetwork\n)R.")
    with pytest.raises(CheckpointError, match=r"holds __main__\.LostNetwork, which this program"):
        jt.load(path, weights_only=False)
