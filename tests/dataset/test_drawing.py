"""Samplers and loaders, as users of PyTorch write them."""

import copy
import itertools
import sys
import warnings

import numpy as np
import pytest

import jtvm as jt
from jtvm import dataset as D
from jtvm.dataset import drawing

ROWS = np.arange(12).reshape(6, 2)
PAIRS = [[5, 4], [3, 2], [1, 0]]


def read(loader):
    return [batch.tolist() for (batch,) in loader]


def refilled():
    batch = []
    for pair in PAIRS:
        batch[:] = pair
        yield batch


@pytest.mark.parametrize(
    ("setting", "make"),
    [
        ("batch_sampler", refilled),
        ("sampler", refilled),
        ("sampler", lambda: jt.array(PAIRS).flatten()),
        ("sampler", lambda: iter(jt.array(PAIRS).flatten())),
        ("sampler", lambda: iter(np.array(PAIRS))),
        ("batch_sampler", lambda: iter(jt.array(PAIRS))),
        ("batch_sampler", lambda: D.BatchSampler(jt.array(PAIRS).flatten(), 2)),
    ],
)
def test_indices_of_any_kind_give_the_same_batches(setting, make):
    assert read(D.DataLoader(D.VarDataset(ROWS), 2, **{setting: make()})) == ROWS[PAIRS].tolist()


@pytest.mark.parametrize("batches", [[[0], []], [0, 1]])
def test_what_is_no_batch_is_refused(batches):
    with pytest.raises(ValueError, match="list of at least one index"):
        read(D.DataLoader(D.VarDataset(ROWS), batch_sampler=batches))


def test_an_endless_sampler_is_an_error_and_a_long_one_is_not(monkeypatch):
    class Forever(D.Sampler):
        def __iter__(self):
            return itertools.cycle(range(6))

        def __len__(self):
            return sys.maxsize

    monkeypatch.setattr(drawing, "_MOST_UNEXPLAINED", 10)
    for sampler in (Forever(), itertools.repeat(0), itertools.repeat([0, 1])):
        with pytest.raises(ValueError, match="endless=True"):
            read(D.DataLoader(D.VarDataset(ROWS), sampler=sampler))
    assert len(read(D.DataLoader(D.VarDataset(ROWS), 1, sampler=[0] * 40))) == 40


def test_a_second_loader_of_one_dataset_warns_unless_it_is_a_copy():
    first = D.DataLoader(D.VarDataset(ROWS), 2, sampler=[0, 1], prefetch_factor=None)
    with warnings.catch_warnings(action="error"):
        D.DataLoader(first, 2)
        second = D.DataLoader(copy.copy(first), sampler=[4, 5])
    assert read(first) + read(second) == ROWS[[[0, 1], [4, 5]]].tolist()
    with pytest.warns(UserWarning, match="changes sampler of the loader"):
        D.DataLoader(first, 2, sampler=[4, 5])


def test_wide_integers_name_a_way_to_keep_them():
    loader = D.DataLoader([(2**40,)])
    with pytest.raises(OverflowError, match="auto_convert_64_to_32"):
        read(loader)
    with jt.flag_scope(auto_convert_64_to_32=0):
        assert read(loader) == [[2**40]]
