"""Which device a Var is on, and moving it."""

import copy
import pickle

import numpy as np
import pytest

import jtvm as jt
from jtvm import init, nn

DATA = np.arange(6, dtype="float32").reshape(2, 3)

CREATORS = {
    "array": lambda **k: jt.array(DATA, **k),
    "array of a Var": lambda **k: jt.array(jt.ones(2), **k),
    "array64": lambda **k: jt.array64(DATA, **k),
    "Var": lambda **k: jt.Var(DATA, **k),
    "full": lambda **k: jt.full([2], 3, **k),
    "full of a Var": lambda **k: jt.full([2], jt.ones(1), **k),
    "full_like": lambda **k: jt.full_like(jt.ones(2), 3, **k),
    "arange": lambda **k: jt.arange(1, 4, **k),
    "index": lambda **k: jt.index([2, 3], **k)[1],
    "random": lambda **k: jt.random([2], **k),
    "normal": lambda **k: jt.normal(0, 1, [2], **k),
    "normal of a Var": lambda **k: jt.normal(jt.ones(2), 1, **k),
    "init.eye": lambda **k: init.eye(2, **k),
    "init.xavier_gauss": lambda **k: init.xavier_gauss([2, 2], **k),
    "randint": lambda **k: jt.randint(3, **k),
    "randint_like": lambda **k: jt.randint_like(jt.ones(2), 3, **k),
    **{
        n: lambda n=n, **k: getattr(jt, n)(2, **k)
        for n in ("zeros", "ones", "empty", "rand", "randn")
    },
    **{
        f"{n}_like": lambda n=n, **k: getattr(jt, f"{n}_like")(jt.ones(2), **k)
        for n in ("zeros", "ones", "rand", "randn")
    },
}

# Each makes data of its own, or has a result that does not depend on the values of `x`.
FOLLOWERS = {
    "zeros_like": jt.zeros_like,
    "full_like": lambda x: jt.full_like(x, [1, 2, 3]),
    "randn_like": jt.randn_like,
    "randint_like": lambda x: jt.randint_like(x, 5),
    "index": lambda x: x.index()[0],
    "array": jt.array,
    "deepcopy": copy.deepcopy,
    "array operand": lambda x: DATA + x,
    "list subscript": lambda x: x[[1, 0]],
    "mask": lambda x: x[x > 1],
    "nonzero": jt.nonzero,
    "where": lambda x: jt.where(x)[0],
    "zeroth power": lambda x: x**0,
    "isnan of integers": lambda x: x.int32().isnan(),
    "isfinite of integers": lambda x: x.int32().isfinite(),
    "argmax": lambda x: x.argmax(1)[0],
    "argsort": lambda x: x.argsort(1)[0],
    "concat": lambda x: jt.concat([DATA, x]),
    "dropout": lambda x: nn.dropout(x, 0.5, True),
    "embedding": lambda x: nn.embedding([1, 0], x),
    "labels": lambda x: nn.cross_entropy_loss(x, [0, 1]),
    "constant gradient": lambda x: jt.grad(x.sum(), x),
    "zero gradient": lambda x: jt.grad(jt.ones(1), x),
    "assign": lambda x: x.assign(DATA),
    "init": init.xavier_uniform_,
    "eye": init.eye_,
}


@pytest.mark.parametrize("name", CREATORS)
def test_creation_takes_a_device(name):
    assert CREATORS[name]().device is jt.get_device("cpu:0")
    assert CREATORS[name](device=("cpu", 1)).device is jt.get_device("cpu:1")
    with jt.using_device("cpu:2"):
        assert CREATORS[name]().device is jt.get_device("cpu:2")


@pytest.mark.parametrize("name", FOLLOWERS)
def test_a_result_is_on_the_device_of_its_input(name):
    assert FOLLOWERS[name](jt.array(DATA, device="cpu:1")).device is jt.get_device("cpu:1")


@pytest.mark.parametrize(
    "operator",
    [jt.add, jt.matmul, lambda a, b: jt.concat([a, b]), lambda a, b: a[b.int32()], nn.mse_loss],
)
def test_mixing_devices_names_both(operator):
    with pytest.raises(RuntimeError, match=r"on cpu:[01] and on cpu:[01].*\.to\(") as caught:
        operator(jt.ones(2, 2), jt.ones(2, 2, device="cpu:1"))
    assert "cpu:0" in str(caught.value)
    assert "cpu:1" in str(caught.value)


def test_data_is_broadcast_on_the_device_of_the_var_that_gives_the_shape():
    x = jt.ones(2, 3, device="cpu:1")
    assert (x * jt.broadcast([1.0, 2.0, 3.0], x)).tolist() == [[1, 2, 3]] * 2


def test_mixing_contexts_names_them():
    context, x = jt.Context(), jt.ones(2)
    with jt.context_scope(context), pytest.raises(RuntimeError) as caught:
        x += jt.ones(2)
    assert f"cpu:0 of {jt.get_default_context()} and on cpu:0 of {context}" in str(caught.value)
    assert x.tolist() == [1, 1]


def test_a_named_device_mixes_with_the_same_unnamed_one():
    assert (jt.ones(2) + jt.ones(2, device="cpu")).tolist() == [2, 2]


def test_to_takes_a_device_a_dtype_or_a_var():
    x, other = jt.array(DATA, device="cpu:1"), jt.ones(1, dtype="int8", device="cpu:2")
    assert x.to("cpu:1", non_blocking=True) is x.to("float32") is x.to() is x
    moved = [
        x.to("cpu", 2, jt.int8),
        x.to(np.int8, other.device),
        x.to(dtype="int8", device=("native", 2)),
        x.to(other),
    ]
    for y in moved:
        assert (y.device, y.dtype, y.tolist()) == (other.device, "int8", DATA.tolist())
    assert x.cpu().device is jt.get_device("cpu:0")
    with pytest.raises(TypeError, match="not 'cpux'"):
        x.to("cpux")
    with pytest.raises(ValueError, match="at most one device"):
        x.to("cpu", device="cpu")
    with pytest.raises(ValueError, match="takes a GPU"):
        x.cuda("cpu")


def test_a_moved_var_has_memory_of_its_own():
    x = jt.array(DATA)
    y = x.to("cpu:1")
    x.data[...] = 0
    assert y.tolist() == DATA.tolist()


def test_gradients_of_two_orders_go_back():
    x = jt.array(DATA)
    y = ((x * x).to("cpu:1") * x.to("cpu:1")).to("cpu:2")
    first = jt.grad(y.sum(), x)
    second = jt.grad(first.sum(), x)
    assert first.device is second.device is x.device
    np.testing.assert_array_equal(
        jt.fetch_sync([y, first, second]), [DATA**3, 3 * DATA**2, 6 * DATA]
    )


def test_a_long_chain_of_pending_transfers():
    x = jt.zeros(2)
    for n in range(1200):
        x = (x + 1).to("cpu", n % 2)
    with pytest.raises(RuntimeError, match="several devices"):
        jt.explain(x)
    assert x.tolist() == [1200, 1200]
    jt.graph_check()


def test_a_pickle_loads_on_the_default_device():
    x = pickle.loads(pickle.dumps(jt.array(DATA, device="cpu:1")))
    assert (x.device, x.tolist()) == (jt.get_device("cpu:0"), DATA.tolist())
