import pytest

import jtvm as jt


def vector(dtype):
    return jt.array([1, 1], dtype)


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        ("int32", "float16", "float32"),
        ("int64", "float32", "float64"),
        ("int8", "float16", "float16"),
        ("float16", "bfloat16", "float32"),
        ("float32", "float64", "float64"),
        ("uint8", "uint8", "uint8"),
        ("uint8", "int8", "int16"),
        ("uint8", "int32", "int32"),
        ("int16", "int64", "int64"),
        ("bool", "int8", "int8"),
        ("bool", "bfloat16", "bfloat16"),
        ("bool", "bool", "bool"),
    ],
)
def test_two_tensors(a, b, result):
    assert (vector(a) + vector(b)).dtype == (vector(b) * vector(a)).dtype == result


@pytest.mark.parametrize(
    ("dtype", "number", "result"),
    [
        ("float16", 1.5, "float16"),
        ("int32", 1.5, "float32"),
        ("int64", 2.0, "float64"),
        ("uint8", 1.5, "float32"),
        ("bool", 1.5, "float32"),
        ("int8", 1, "int8"),
        ("uint8", True, "uint8"),
        ("bool", 1, "int32"),
    ],
)
def test_a_scalar_gives_its_kind_but_not_its_width(dtype, number, result):
    for scalar in (number, jt.array(number), jt.array64([number])):
        assert (vector(dtype) * scalar).dtype == (scalar + vector(dtype)).dtype == result


def test_what_counts_as_a_scalar():
    half, total = vector("float16"), vector("float32").sum()
    for scalar in (total, total.float64(), total.broadcast([2]), jt.Var([[1.0]])):
        assert (half + scalar).dtype == "float16"
    for tensor in (jt.zeros(1), jt.ones(2), jt.full((1,), 1), vector("float32")[0]):
        assert (half + tensor).dtype == "float32"
    assert (jt.zeros(2, "float64") + vector("float32")).dtype == "float64"
    assert (jt.float64(1.0) + jt.float32(1.0)).dtype == "float64"
    assert (jt.float16(1.0) * 2.5).dtype == "float16"


@pytest.mark.parametrize("run", [lambda step: step, jt.jit], ids=["plain", "jit"])
def test_a_changed_var_is_a_scalar_only_if_its_new_value_is(run):
    scale = jt.array([2.0])

    @run
    def step(x):
        scaled = x * scale
        scale.assign(scale + 1)
        return scaled

    results = [step(vector("float16")) for _ in range(5)]
    assert [x.dtype for x in results] == ["float16"] + ["float32"] * 4
    assert [x.tolist() for x in results] == [[n, n] for n in range(2, 7)]
    assert (vector("float16") * scale.assign(vector("float32").sum())).dtype == "float16"


@pytest.mark.parametrize(
    ("dtype", "quotient", "floor", "power"),
    [
        ("uint8", "float32", "uint8", "uint8"),
        ("int32", "float32", "int32", "int32"),
        ("int64", "float64", "int64", "int64"),
        ("float16", "float16", "int16", "float32"),
        ("float32", "float32", "int32", "float32"),
    ],
)
def test_operators_with_rules_of_their_own(dtype, quotient, floor, power):
    x = vector(dtype)
    assert [y.dtype for y in (x / x, x // x, x**2, x < x)] == [quotient, floor, power, "bool"]


def test_uint8_stays_unsigned():
    assert (jt.uint8([200]) + 1).item() == 201
    assert (jt.uint8([200, 1]) / 1000).tolist() == pytest.approx([0.2, 0.001])
