import argparse
import collections
import gzip
import io
import json
import pickle
import sys
import zipfile
import zlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
import torch

import jtvm as jt
from jtvm.errors import CheckpointError
from tests.parsers.mutations import damaged_bytes, damaged_json, damaged_pickle, instructions
from tests.serialization.states import assert_same

NATIVE = Path(__file__).parents[1] / "serialization" / "formats" / "1.safetensors"
HUGE = 2**40


@pytest.fixture
def load(tmp_path):
    def from_bytes(content, **options):
        (tmp_path / "weights").write_bytes(content)
        return jt.load(tmp_path / "weights", **options)

    return from_bytes


def data():
    return {
        "arrays": [np.arange(6.0).reshape(2, 3).T, np.array(["ab"]), np.float32(2)],
        "var": jt.array([1, 2]),
        "plain": [b"\xff", bytearray(b"a"), {1}, frozenset([(1, 2)]), 1j, range(3), slice(1, None)],
        "nested": collections.defaultdict(int, a=[collections.deque([1], 2)]),
        (1, "key"): [collections.OrderedDict(a=None), collections.Counter("a"), Path("a/b")],
        "settings": SimpleNamespace(lr=0.5),
    }


def torch_file(state=None, zipped=True):
    if state is None:
        base = torch.arange(6.0).reshape(2, 3)
        noted = base[1]
        noted.note = "an attribute"
        state = [base.T, noted, torch.nn.Parameter(base), base[0, :1].expand(4), base.shape]
        state += [base.device, argparse.Namespace(a=1), collections.OrderedDict(a=base.long())]
    torch.save(state, file := io.BytesIO(), _use_new_zipfile_serialization=zipped)
    return file.getvalue()


def members(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(files, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return file.getvalue()


def native_file(tree, tensors=None):
    """With checksums that match."""
    text, tensors = tree.decode() if isinstance(tree, bytes) else json.dumps(tree), tensors or {}
    sums = {name: zlib.crc32(array.tobytes()) for name, array in tensors.items()}
    checksums = json.dumps({"tree": zlib.crc32(text.encode()), "tensors": sums})
    metadata = {"jtvm.version": "1", "jtvm.tree": text, "jtvm.crc32": checksums}
    return safetensors.numpy.save(tensors, metadata)


FILES = {
    "native": NATIVE.read_bytes,
    "safetensors": lambda: safetensors.numpy.save({"a": np.ones((2, 3)), "b": np.ones(0, "int8")}),
    "pickle": lambda: pickle.dumps(data(), 5),
    "zip": torch_file,
    "deflated": lambda: zipped(members(torch_file()), zipfile.ZIP_DEFLATED),
    "legacy": lambda: torch_file(zipped=False),
}


@pytest.mark.parametrize("kind", FILES)
def test_damaged_bytes(fuzz, load, kind):
    whole = FILES[kind]()
    fuzz(lambda rng: rng.choice([damaged_bytes(rng, whole)] * 19 + [whole]), load, CheckpointError)


def test_a_damaged_gzip_stream(fuzz, load):
    whole = gzip.compress(FILES["safetensors"](), mtime=0)
    fuzz(lambda rng: damaged_bytes(rng, whole), load, CheckpointError)


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_damaged_instructions_of_a_pickle(fuzz, load, protocol):
    pickles = [instructions(pickle.dumps([part], protocol)) for part in data().items()]
    fuzz(lambda rng: damaged_pickle(rng, rng.choice(pickles)), load, CheckpointError, 200)


def test_damaged_instructions_in_pytorchs_zip(fuzz, load):
    files = members(torch_file())
    parts = instructions(files["archive/data.pkl"])
    fuzz(
        lambda rng: zipped(files | {"archive/data.pkl": damaged_pickle(rng, parts)}),
        load,
        CheckpointError,
    )


def test_damaged_instructions_in_pytorchs_legacy_form(fuzz, load):
    file = io.BytesIO(whole := torch_file(zipped=False))
    for _ in range(3):
        pickle.load(file)
    facts, parts = whole[: file.tell()], instructions(file.read())
    fuzz(lambda rng: facts + damaged_pickle(rng, parts), load, CheckpointError)


def test_a_damaged_tree_under_sound_checksums(fuzz, load):
    jt.load(NATIVE)  # NumPy knows bfloat16 only after this.
    with safetensors.safe_open(NATIVE, "numpy") as file:
        parts = json.loads(file.metadata()["jtvm.tree"])["items"]
    tensors = safetensors.numpy.load_file(NATIVE)
    fuzz(
        lambda rng: native_file(damaged_json(rng, rng.choice(parts)[1]), tensors),
        load,
        CheckpointError,
    )


@pytest.mark.parametrize("kind", FILES)
def test_a_gzipped_file_reads_like_a_plain_one(load, kind):
    plain, packed = load(FILES[kind]()), load(gzip.compress(FILES[kind]()))
    assert_same(packed, plain)


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("weights_only", [True, False])
def test_all_plain_data_comes_back(load, protocol, weights_only):
    state = data()
    assert_same(load(pickle.dumps(state, protocol), weights_only=weights_only), state)


class Call:
    def __init__(self, *parts):
        self.parts = parts

    def __reduce__(self):
        return self.parts


def doubled(times):
    """Its text, or its hash, is 2**times long."""
    value = ()
    for _ in range(times):
        value = value, value
    return value


def pickled(*parts):
    return pickle.dumps(Call(*parts), 4)


def as_key(value):
    return b"\x80\x04}" + pickle.dumps(value, 3)[2:-1] + b"Ns."


def as_var(value):
    return b"cjittor_core\nVar\n" + pickle.dumps((value,), 3)[2:-1] + b"R."


def chain(maker, link):
    """Each container holds the one before it."""
    return b"\x80\x02" + maker + b"q\0" + b"h\0)R" * 10_002 + link * 10_001 + b"."


POSING = {"__array_interface__": {"data": (8, True), "shape": (9,), "typestr": "<f4"}}
LONG_LIST = list(range(1000))
COLLIDING = [n * sys.hash_info.modulus for n in range(1, 300)]
HOSTILE = {
    "a long bytearray": (lambda: b"\x80\x05\x96" + HUGE.to_bytes(8, "little"), "ends within"),
    "long bytes": (lambda: b"\x80\x04\x8e" + HUGE.to_bytes(8, "little"), "ends within"),
    "bytes of a count": (lambda: pickled(bytes, (HUGE,)), "no bytes is saved"),
    "a codec": (lambda: pickled(bytearray, ("a", "punycode")), "no bytearray is saved"),
    "a list of a range": (lambda: pickled(list, (range(HUGE),)), "no list is saved"),
    "a range as a pair": (lambda: pickled(dict, ([range(HUGE)],)), "no dict is saved"),
    "a range as a Var": (lambda: as_var(range(HUGE)), "range stands for a Var's data"),
    "an address": (lambda: as_var(SimpleNamespace(**POSING)), "poses as an array"),
    "a doubled key": (lambda: as_key(doubled(80)), "too many values"),
    "a doubled argument": (lambda: pickled(set, ([doubled(80)],)), "too many values"),
    "a deep key": (lambda: b"\x80\x02})" + b"\x85" * 10_000 + b"Ns.", "deeper than 100"),
    "copies": (lambda: pickle.dumps([Call(list, (LONG_LIST,)) for _ in range(200)]), "too many"),
    "deques": (lambda: chain(b"ccollections\ndeque\n", b"a"), "hold another"),
    "a method": (
        lambda: pickle.dumps(SimpleNamespace(append=bytes), 3)[:-1] + b"J\0\0\0\x7fa.",
        "stands for a container",
    ),
    "an extension": (lambda: b"\x80\x02\x82\x01.", "no instruction"),
    "an expanded tensor": (lambda: torch_file(torch.ones(1).expand(HUGE)), "grow to over"),
    "a zip of zeros": (
        lambda: zipped(members(torch_file(torch.zeros(1 << 21))), zipfile.ZIP_DEFLATED),
        "grow to over",
    ),
    "a gzip of zeros": (lambda: gzip.compress(b"\x80" + bytes(1 << 23)), "grow to over"),
    "a gzip of instructions": (lambda: gzip.compress(b"]" * 10**5), "too many values"),
    "bzip2": (lambda: zipped(members(torch_file()), zipfile.ZIP_BZIP2), "another method"),
    "a tuple of a range": (
        lambda: native_file({"type": "tuple", "items": {"type": "range", "items": [HUGE]}}),
        "stands for items",
    ),
    "an address in a tree": (
        lambda: native_file({"type": "namespace", "items": [["__array_interface__", 1]]}),
        "poses as an array",
    ),
    "a slice of a list": (lambda: pickle.dumps(slice([1], 2)), "slice in it has a list for a"),
    "colliding keys": (lambda: pickle.dumps(dict.fromkeys(COLLIDING)), "same hash"),
    "colliding elements": (lambda: pickle.dumps(set(COLLIDING), 4), "same hash"),
    "colliding arguments": (lambda: pickled(frozenset, (COLLIDING,)), "same hash"),
    "colliding pairs": (lambda: pickled(dict, ([(n, 0) for n in COLLIDING],)), "same hash"),
    "colliding tuples": (lambda: pickle.dumps({(n,) for n in COLLIDING}), "same hash"),
    "colliding sets": (
        lambda: pickle.dumps([{key} for key in [frozenset(COLLIDING[:100])] * 20]),
        "too many values",
    ),
    "a colliding memo": (lambda: b"]" + b"".join(b"p%d\n" % n for n in COLLIDING), "same hash"),
    "a colliding set in a tree": (
        lambda: native_file({"type": "set", "items": COLLIDING}),
        "same hash",
    ),
    "a colliding dict in a tree": (
        lambda: native_file({"type": "dict", "items": [[n, 0] for n in COLLIDING]}),
        "same hash",
    ),
    "a deep tree": (lambda: native_file(b"[" * 10**5 + b"]" * 10**5), "nests too deeply"),
}


@pytest.mark.parametrize("kind", HOSTILE)
def test_a_small_file_cannot_take_much(bounded, load, kind):
    make, cause = HOSTILE[kind]
    content = make()
    with bounded(), pytest.raises(CheckpointError, match=cause):
        load(content)


@pytest.mark.usefixtures("bounded")
def test_trust_lifts_the_limits(load):
    content = torch_file(torch.ones(1).expand(1 << 21))
    with pytest.raises(CheckpointError, match="pass weights_only=False"):
        load(content)
    assert load(content, weights_only=False).numpy().sum() == 1 << 21


def test_keys_that_come_back_or_collide_by_chance_are_no_fault(load):
    state = [{(-1, -2): n, (-2, -1): 0, 0.5: 0} for n in range(300)], {2**n for n in range(500)}
    assert load(pickle.dumps(state)) == state


def test_trust_allows_colliding_keys_and_any_slice(load):
    state = set(COLLIDING), slice([1], 2)
    assert load(pickle.dumps(state), weights_only=False) == state


def test_views_that_take_turns_do_not_read_their_storages_each_time(bounded, load):
    storages = [torch.arange(1 << 14) + n for n in range(3)]
    content = torch_file([storage[n : n + 1] for n in range(150) for storage in storages])
    with bounded():
        assert [var.item() for var in load(content)[-3:]] == [149, 150, 151]


def test_a_state_that_is_nested_250_deep_comes_back(tmp_path):
    state = 7
    for _ in range(250):
        state = {"a": state}
    jt.save(state, tmp_path / "deep")
    assert jt.load(tmp_path / "deep") == state
