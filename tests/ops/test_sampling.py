import numpy as np
import pytest

import jtvm as jt

COUNT = 20_001


def test_a_seed_repeats_a_run_whatever_the_order_of_syncs():
    jt.set_seed(3)
    a, b = jt.rand(7), jt.rand(7)
    second, first = b.sync(False, False).numpy(), a.numpy()
    jt.seed(3)
    assert jt.get_seed() == 3
    np.testing.assert_array_equal(jt.rand(7).numpy(), first)
    np.testing.assert_array_equal(jt.rand(7).numpy(), second)
    assert not np.array_equal(first, second)
    jt.set_seed(4)
    assert not np.array_equal(jt.rand(7).numpy(), first)


def test_the_global_seed_also_sets_numpy():
    draws = []
    for _ in range(2):
        jt.set_global_seed(5)
        draws.append((np.random.rand(), jt.rand(1).item()))  # noqa: NPY002
    assert draws[0] == draws[1]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_distributions(dtype):
    jt.set_seed(0)
    uniform, normal = jt.random([COUNT], dtype), jt.randn(COUNT, dtype=dtype)
    assert uniform.dtype == normal.dtype == dtype
    uniform, normal = (x.numpy().astype("float64") for x in (uniform, normal))
    assert 0 <= uniform.min() < 0.01
    assert 0.99 < uniform.max() < 1
    assert uniform.mean() == pytest.approx(0.5, abs=0.01)
    assert (normal.mean(), normal.std()) == pytest.approx((0, 1), abs=0.03)


def test_normal_takes_numbers_and_vars():
    jt.set_seed(0)
    values = jt.normal(5, 2, size=(COUNT,)).numpy()
    assert (values.mean(), values.std()) == pytest.approx((5, 2), abs=0.06)
    mean = jt.array([10.0, -10.0])
    drawn = jt.normal(mean, 0.01)
    np.testing.assert_allclose(drawn.numpy(), [10, -10], atol=0.1)
    assert jt.grad(drawn, mean).tolist() == [1, 1]


def test_randint_covers_its_range_and_no_more():
    jt.set_seed(0)
    values = jt.randint(-3, 4, shape=(COUNT,))
    assert values.dtype == "int32"
    found, counts = np.unique(values.numpy(), return_counts=True)
    assert found.tolist() == list(range(-3, 4))
    assert counts.min() > 0.9 * COUNT / 7
    assert set(jt.randint(2, shape=(COUNT,)).tolist()) == {0, 1}
    assert jt.randint(2**40, 2**40 + 1, dtype="int64").item() == 2**40


def test_shapes_and_marks():
    assert jt.rand(2, 0, 3).numpy().shape == (2, 0, 3)
    assert jt.randn_like(jt.zeros((2, 3), "float64")).peek() == "float64[2,3,]"
    assert jt.rand_like(jt.zeros(2, "int32")).peek() == "float32[2,]"
    assert jt.randint_like(jt.zeros(2, "int8"), 5).peek() == "int8[2,]"
    assert jt.rand(2).requires_grad
    assert not jt.rand(2, requires_grad=False).requires_grad


def test_mistakes_raise_at_the_call():
    with pytest.raises(TypeError, match="not int32"):
        jt.random([2], "int32")
    with pytest.raises(ValueError, match="'poisson'"):
        jt.random([2], type="poisson")
    with pytest.raises(ValueError, match="from 3 up to 3"):
        jt.randint(3, 3)
    with pytest.raises(OverflowError, match="int8"):
        jt.randint(0, 300, dtype="int8")
    with pytest.raises(ValueError, match="-1"):
        jt.normal(0, -1)
