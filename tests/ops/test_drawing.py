"""Statistics of seeded samples. A bound is five standard errors."""

import itertools

import numpy as np
import pytest

import jtvm as jt

COUNT = 20_000


@pytest.fixture(autouse=True)
def _seeded():
    jt.set_seed(3)


def assert_frequencies(samples, chances):
    chances = np.asarray(chances) / np.sum(chances)
    found = np.bincount(samples.ravel(), minlength=len(chances)) / samples.size
    assert np.all(np.abs(found - chances) <= 5 * np.sqrt(chances * (1 - chances) / samples.size))


def test_bernoulli_has_each_elements_chance_and_dtype():
    chances = np.array([0, 2**-12, 0.25, 1], "float16")
    coins = jt.bernoulli(jt.array(chances).broadcast([COUNT, 4]))
    assert coins.dtype == "float16"
    for column, chance in zip(coins.numpy().T, chances.tolist(), strict=True):
        assert_frequencies(column.astype(int), [1 - chance, chance])


def test_randperm_is_a_repeatable_permutation_without_a_trend():
    first, second = jt.randperm(COUNT), jt.randperm(COUNT)
    jt.set_seed(3)
    assert first.dtype == "int32"
    assert jt.randperm(COUNT).tolist() == first.tolist() != second.tolist()
    assert sorted(first.tolist()) == list(range(COUNT))
    assert abs(np.corrcoef(first.numpy(), np.arange(COUNT))[0, 1]) < 5 / COUNT**0.5
    assert jt.randperm(0, "int64").numpy().shape == (0,)
    with pytest.raises(OverflowError, match="299 does not fit uint8"):
        jt.randperm(300, "uint8")


def test_multinomial_with_replacement_follows_each_rows_weights():
    weights = np.arange(42, dtype="float32").reshape(2, 21) % 4
    drawn = jt.multinomial(weights, COUNT, replacement=True)
    assert (drawn.shape, drawn.dtype) == ([2, COUNT], "int32")
    for row, chances in zip(drawn.numpy(), weights, strict=True):
        assert_frequencies(row, chances)


def test_multinomial_without_replacement_draws_one_after_another():
    weights = np.array([0.1, 0, 0.6, 0.3])
    first, second = jt.multinomial(jt.array(weights).broadcast([COUNT, 4]), 2).numpy().T
    pairs = itertools.product(range(4), repeat=2)
    chances = [weights[a] * weights[b] / (1 - weights[a]) * (a != b) for a, b in pairs]
    assert_frequencies(4 * first + second, chances)


@pytest.mark.parametrize("bad", [[0, 0, 0], [2, -1, 1], [1, np.nan, 1], [1, np.inf, 1]])
def test_multinomial_refuses_weights_that_are_no_distribution(bad):
    with pytest.raises(ValueError, match="the weights must be finite"):
        jt.multinomial(jt.float32([[1, 1, 1], bad]), 1).numpy()
    assert jt.multinomial(jt.float32([[0, 0, 2], [5, 0, 0]]), 1).tolist() == [[2], [0]]


def test_multinomial_needs_enough_categories():
    with pytest.raises(ValueError, match="4 of 3 categories without replacement"):
        jt.multinomial([1, 2, 3], 4)


def test_a_replay_draws_anew_and_still_checks_the_weights():
    draw = jt.jit(lambda weights: jt.multinomial(weights, 1))
    assert len({str(draw(jt.array(np.ones((2, 3)))).tolist()) for _ in range(30)}) > 5
    with pytest.raises(ValueError, match="the weights must be finite"):
        draw(jt.array(np.zeros((2, 3)))).numpy()
