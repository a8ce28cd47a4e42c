import copy
import multiprocessing
import os
import random
import signal

import numpy as np
import pytest

import jtvm as jt
from jtvm import dataset as D
from jtvm.errors import DataError


class Items(D.Dataset):
    def __init__(self, make=lambda index: index, count=10, **settings):
        self.make = make
        self.set_attrs(**{"total_len": count, "batch_size": 4} | settings)

    def __getitem__(self, index):
        return self.make(index)


def noisy(**settings):
    def make(index):
        return np.array([index, random.random(), np.random.rand()])  # noqa: NPY002

    return Items(make, shuffle=True, **settings)


def read(loader):
    return [batch.tolist() for batch in loader]


@pytest.fixture(autouse=True)
def _no_process_is_left():
    before = set(multiprocessing.active_children())
    yield
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.parametrize("workers", [0, 2])
def test_batches_are_stacked_stopped_and_narrow(workers):
    loader = Items(lambda i: (np.full(2, i / 2), {"n": i, "s": str(i), "v": jt.array([i])}))
    assert D.DataLoader(loader, num_workers=workers) is loader.dataset
    *_, (x, more) = batches = list(loader)
    assert len(batches) == len(loader) == 3
    assert (x.tolist(), x.dtype, x.is_stop_grad()) == ([[4, 4], [4.5, 4.5]], "float32", True)
    assert (more["n"].dtype, more["s"], more["v"].tolist()) == ("int32", ["8", "9"], [[8], [9]])
    assert len(read(Items(drop_last=True, num_workers=workers))) == 2
    assert read(Items(count=0, num_workers=workers)) == []


def test_epochs_follow_the_seed_and_not_the_workers():
    def epochs(seed, **settings):
        jt.set_global_seed(seed)
        loader = noisy(**settings).set_attrs(batch_size=1)
        return read(loader), read(loader), random.random()

    first, second, _ = alone = epochs(1)
    assert epochs(1, num_workers=3) == epochs(1, num_workers=1, buffer_size=8) == alone != epochs(2)
    assert [row[0][0] for row in first] != [row[0][0] for row in second]
    assert len({value for (row,) in first + second for value in row[1:]}) == 40


@pytest.mark.parametrize("taken", [0, 1, 3, 4])
def test_resuming_continues_bit_for_bit(taken, tmp_path):
    loader = noisy()
    read(loader)
    batches = iter(loader)
    for _ in range(taken):
        next(batches, None)
    jt.save(loader.state_dict(), tmp_path / "state")
    expected = read(loader if taken == 4 else batches), read(loader)
    jt.set_global_seed(77)
    resumed = noisy(num_workers=2)
    resumed.load_state_dict(jt.load(tmp_path / "state"))
    assert read(copy.deepcopy(resumed)) == read(resumed) == expected[0]
    assert read(resumed) == expected[1]


def test_a_failing_worker_is_an_error():
    with pytest.raises(ZeroDivisionError) as raised:
        read(Items(lambda index: 1 / (index - 5), num_workers=2))
    assert "index - 5" in raised.value.__notes__[0]
    with pytest.raises(DataError, match="worker 0 was killed by signal 9"):
        read(Items(lambda index: os.kill(os.getpid(), signal.SIGKILL), num_workers=2))
    assert read(Items(lambda i: os.kill(os.getpid(), signal.SIGINT) or i, 1, num_workers=1)) == [
        [0]
    ]


def test_workers_end_with_the_loop():
    loader = Items(num_workers=2, endless=True)
    assert [batch[0].item() for _, batch in zip(range(4), loader, strict=False)] == [0, 4, 8, 0]
    batches = iter(loader)
    next(batches)
    with jt.log_capture_scope(log_silent=1) as logs:
        loader.display_worker_status()
    assert "worker 0: 1 of 2" in logs[0]["msg"]
    loader.reset()
    with pytest.raises(DataError, match="terminated"):
        next(batches)


def test_samplers():
    loader = Items()
    D.SubsetRandomSampler(loader, (2, 6))
    assert sorted(*read(loader)) == [2, 3, 4, 5]
    assert sorted(D.RandomSampler(loader)) == list(range(10))
    D.RandomSampler(loader, True, 13)
    assert len(read(loader)) == len(loader) == 4
    D.SkipFirstBatchesSampler(D.BatchSampler(D.SequentialSampler(loader), 3, True), 1)
    assert (read(loader), len(loader)) == ([[3, 4, 5], [6, 7, 8]], 2)


def test_data_in_memory():
    loader = D.TensorDataset(jt.array([1, 2, 3]), np.eye(3)).set_attrs(batch_size=2)
    assert [read(batch) for batch in loader][1] == [[3], [[0, 0, 1]]]
    assert read(D.DataLoader([5, 6, 7], 2, collate_fn=np.cumsum)) == [[5, 11], [7]]


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: Items(batchsize=2), "did you mean 'batch_size'"),
        (lambda: Items(batch_size=0), "at least 1"),
        (lambda: len(D.Dataset()), "has no length"),
        (lambda: read(Items(np.zeros)), r"shapes \[0\] and \[1\]"),
        (lambda: Items().load_state_dict(Items(count=9).state_dict() | {"batch": 1}), "len=9"),
    ],
)
def test_mistakes_are_named(mistake, cause):
    with pytest.raises(RuntimeError, match=cause):
        mistake()


def test_terminate_ends_the_workers_of_a_loop_and_the_next_loop_has_new_ones():
    loader, before = Items(num_workers=2), set(multiprocessing.active_children())
    loader.terminate()
    loop = iter(loader.set_attrs(batch_size=1))
    next(loop)
    assert len(set(multiprocessing.active_children()) - before) == 2
    loader.terminate()
    assert set(multiprocessing.active_children()) <= before
    with pytest.raises(DataError, match="terminated"):
        next(loop)
    assert read(loader) == [[index] for index in range(10)]
