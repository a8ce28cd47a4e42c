import numpy as np
import pytest
import torch

import jtvm as jt
from tests.ops.checks import assert_same, check_against_torch, sample

AS_IN_TORCH = {
    "reshape": lambda x: x.reshape(5, -1),
    "view": lambda x: x.view([-1]),
    "flatten": lambda x: x.flatten(1, 2),
    "squeeze": lambda x: x.squeeze(),
    "squeeze an axis": lambda x: x.squeeze(-3),
    "squeeze a longer axis": lambda x: x.squeeze(0),
    "unsqueeze": lambda x: x.unsqueeze(-1),
    "expand": lambda x: x.expand(2, -1, 4, -1, 2),
    "transpose": lambda x: x.transpose(0, -1),
    "permute": lambda x: x.permute(2, 0, 3, 1),
    "permute and reshape": lambda x: x.permute((3, 1, 0, 2)).reshape(6, 5),
    "split": lambda x: x.split(2, 2)[2],
    "split by sizes": lambda x: x.split([1, 0, 4], dim=-2)[2],
    "chunk": lambda x: x.chunk(2, 2)[1],
}


@pytest.mark.parametrize("name", AS_IN_TORCH)
def test_as_in_torch(name):
    check_against_torch(AS_IN_TORCH[name], AS_IN_TORCH[name], sample(3, 1, 5, 2))


def test_forms_of_transpose():
    data = sample(2, 3, 5)
    x = jt.array(data)
    assert_same(x.transpose(), data.T)
    assert_same(x.transpose([1, 2, 0]), data.transpose(1, 2, 0))
    assert_same(x.t(), data.swapaxes(1, 2))
    assert_same(x[0].permute(0, 1), data[0])
    assert_same(x[0].transpose(0, 1), data[0].T)
    assert_same(x[0, 0].t(), data[0, 0])


def test_one_element_keeps_an_axis():
    assert jt.ones((1, 1)).squeeze().shape == [1]
    assert jt.ones((1, 1)).reshape([]).shape == [1]


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_stack(dim):
    check_against_torch(
        lambda a, b: jt.stack([a, b, a], dim),
        lambda a, b: torch.stack([a, b, a], dim),
        sample(3, 5),
        sample(3, 5, seed=1),
    )


def test_concat():
    check_against_torch(
        lambda *pieces: jt.concat(pieces, -1) ** 2,
        lambda *pieces: torch.cat(pieces, -1) ** 2,
        sample(3, 5),
        sample(3, 0),
        sample(3, 2),
        order=2,
    )
    assert_same(jt.cat([jt.array([1, 2]), [0.5]]), [1, 2, 0.5], "float32")


def test_empty_vars():
    x = jt.zeros((0, 6))
    assert_same(x.reshape(-1, 3), np.zeros((0, 3)))
    assert jt.zeros((0, 4, 6)).reshape(0, 2, -1).shape == [0, 2, 12]
    assert_same(x.t(), np.zeros((6, 0)))
    assert [piece.shape for piece in x.split(4)] == [[0, 6]]


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda x: x.reshape(4, 2), r"cannot reshape \[2, 3\] to \[4, 2\]"),
        (lambda x: x.reshape(4, -1), r"cannot reshape \[2, 3\] to \[4, -1\]"),
        (lambda x: x.reshape(-1, -1), "cannot reshape"),
        (lambda x: x.reshape(-2, -3), "negative size"),
        (lambda x: x.flatten(1, 0), "axis 1 is after axis 0"),
        (lambda x: x.unsqueeze(3), "axis 3 is out of range"),
        (lambda x: x.expand(1, 3), r"\[2, 3\] to \[1, 3\]"),
        (lambda x: x.permute(0, 0), "twice"),
        (lambda x: x.permute(0), "not an order"),
        (lambda x: x.transpose(0, 2), "axis 2 is out of range"),
        (lambda x: x.split([1, 1], 1), r"\[1, 1\] do not make up axis 1"),
        (lambda x: x.split(0), "positive"),
        (lambda x: x.chunk(0), "positive"),
        (lambda x: jt.concat([x, x.t()]), r"\[2, 3\], \[3, 2\]"),
        (lambda x: jt.concat([x, x[0]], 1), r"\[2, 3\], \[3\]"),
        (lambda x: jt.stack([x, x.t()]), r"\[2, 3\], \[3, 2\]"),
        (lambda x: jt.concat([]), "at least one"),
    ],
)
def test_mistakes_raise_at_the_call(call, text):
    with pytest.raises(RuntimeError, match=text):
        call(jt.zeros((2, 3)))
