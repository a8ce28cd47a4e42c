import numpy as np
import pytest
from torch.utils import data as T

import jtvm as jt
from jtvm import dataset as D


def pairs(start, stop):
    numbers = np.arange(start, stop, dtype="int32")
    return D.TensorDataset(np.stack([numbers, -numbers], 1), jt.array(numbers))


def test_samples_lengths_and_batches_are_pytorchs():
    found = []
    for library in (D, T):
        whole = library.ConcatDataset([range(3), [], library.Subset(range(10, 20), [7, -1, 2, 2])])
        loader = library.DataLoader(whole, 2)
        batches = [batch.tolist() for batch in loader]
        found.append((list(whole), whole[-3], len(loader), len(loader.dataset), batches))
    assert found[0] == found[1]


def test_batches_are_made_as_the_source_makes_them():
    class Backwards(D.Subset):
        def __getitem__(self, index):
            return super().__getitem__(len(self) - 1 - index)

    whole = D.ConcatDataset([D.Subset(pairs(0, 40), jt.array([30, 1, 2])), pairs(50, 53)])
    assert [y.tolist() for _, y in D.DataLoader(whole, 2)] == [[30, 1], [2, 50], [51, 52]]
    assert [y.tolist() for _, y in D.DataLoader(Backwards(whole, [0, 5]), 2)] == [[52, 30]]
    assert list(D.DataLoader(whole, 4, collate_fn=len)) == [4, 2]


@pytest.mark.parametrize("lengths", [[7, 16], [0.8, 0.2], [0.3, 0.3, 0.4], [1]])
def test_a_split_has_each_sample_once_and_follows_the_seed(lengths):
    def split(seed):
        jt.set_seed(seed)
        return [part.indices for part in D.random_split(pairs(0, 23), lengths)]

    assert list(map(len, split(0))) == list(map(len, T.random_split(range(23), lengths)))
    assert sorted(index for part in split(0) for index in part) == list(range(23))
    assert split(0) == split(0) != split(1)


def test_a_split_takes_a_generator():
    (part,) = D.random_split(range(9), [9], generator=np.random.default_rng(3))
    assert list(part) == np.random.default_rng(3).permutation(9).tolist()


def test_weighted_draws_follow_the_weights_and_the_seed():
    def drawn(seed, *arguments):
        jt.set_seed(seed)
        sampler = D.WeightedRandomSampler(jt.array([1.0, 0.0, 3.0]), *arguments)
        (batch,) = D.DataLoader(range(3), 4000, sampler=sampler)
        return batch.tolist()

    np.testing.assert_allclose(np.bincount(drawn(0, 4000)), [1000, 0, 3000], 0.1)
    assert drawn(0, 50) == drawn(0, 50) != drawn(1, 50)
    assert all(sorted(drawn(seed, 2, False)) == [0, 2] for seed in range(8))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: D.random_split(range(5), [2, 2]), "neither to the 5 samples"),
        (lambda: D.random_split(range(5), [6, -1]), "at least 0"),
        (lambda: D.random_split(range(5), [5], 42), "default_rng"),
        (lambda: D.Subset(range(2), np.array([True, False])), "mask"),
        (lambda: D.ConcatDataset([]), "at least one"),
        (lambda: D.WeightedRandomSampler([1, -1], 2), "not negative"),
        (lambda: D.WeightedRandomSampler([1, 0], 2, False), "1 weights are above 0"),
    ],
)
def test_bad_arguments_are_named(call, words):
    with pytest.raises(RuntimeError, match=words):
        call()
