import numpy as np
import pytest
import torch
from numpy import s_

import jtvm as jt
from jtvm.var import node_of
from tests.ops.checks import assert_same, check_against_torch, sample

DATA = sample(4, 5, 3)
KEYS = [
    s_[1],
    s_[-1, np.int64(2), 0],
    s_[1:3],
    s_[::-1, 4:0:-2],
    s_[-100:100, 3::7, ::2],
    s_[3:1],
    s_[..., 1],
    s_[None, 2, ..., None],
    s_[()],
    s_[True],
    s_[[3, 0, -2]],
    s_[[]],
    s_[:, [[0], [4]], [2, 0, 1]],
    s_[1, [0, 2]],
    s_[np.array([1, 3], "uint8"), 1:, None],
    s_[DATA > 0],
    s_[DATA[:, :, 0] > 0],
    s_[:, [True, False, True, False, False], 1:],
    s_[..., np.array([False, True, True])],
    s_[DATA > 5],
]


def with_vars(key):
    items = key if isinstance(key, tuple) else (key,)
    return tuple(jt.array(i) if isinstance(i, list | np.ndarray) and len(i) else i for i in items)


@pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))
def test_getitem_as_in_numpy(key):
    x = jt.array(DATA)
    assert_same(x[key], DATA[key])
    assert_same(x.getitem(with_vars(key)), DATA[key])


@pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))
def test_setitem_as_in_numpy(key):
    expected, x = DATA.copy(), jt.array(DATA)
    values = sample(*np.shape(DATA[key]), seed=1)
    expected[key] = values
    x[with_vars(key)] = values
    assert_same(x, expected)


@pytest.mark.parametrize("key", [s_[2, 1:4], s_[[0, 0, 3], ::2], s_[:, [1, -1], [0, 2]]])
def test_getitem_has_two_derivatives(key):
    check_against_torch(lambda x: x[key] ** 2, lambda x: x[key] ** 2, DATA, order=2)


@pytest.mark.parametrize("key", [s_[2, 1:4], s_[[0, 3], ::2]])
def test_setitem_broadcasts_and_has_both_gradients(key):
    def assigned(x, value):
        x = x.clone()
        x[key] = value
        return x

    check_against_torch(assigned, assigned, DATA, sample(3))


@pytest.mark.parametrize("keys", [(s_[0, None], s_[:]), (s_[0, 0, None, None], s_[0, None])])
def test_spellings_of_one_map_share_a_plan_whatever_their_arguments(keys):
    data = sample(1, 1, 11)
    for key in keys:
        assert_same(jt.array(data)[key], data[key])
    for key in keys:
        expected, x = data.copy(), jt.array(data)
        expected[key] = x[key] = 7
        assert_same(x, expected)
    for key in keys:
        check_against_torch(lambda x, key=key: x[key] ** 2, lambda x, key=key: x[key] ** 2, data)


def test_axes_of_lists_go_where_the_first_list_stands():
    data = sample(4, 5, 6, 7)
    result = jt.array(data)[:, [0, 1], :, [1, 2]]
    assert_same(result, data[:, [0, 1], :, [1, 2]].transpose(1, 0, 2))
    assert jt.array(data)[0, :, [1, 2]].shape == [5, 2, 7]


def test_one_value_for_a_whole_mask_computes_nothing():
    x, value = jt.array(DATA), jt.array(7.0)
    mask = x > 0
    x[mask] = value
    assert ":s0:" in mask.debug_msg()
    assert_same(x, np.where(DATA > 0, 7, DATA))
    assert jt.grad(x, value).item() == (DATA > 0).sum()


def test_the_value_is_cast_and_the_last_one_wins():
    x = jt.zeros(4, "int32")
    x[0] = 2.9
    x[[1, 1]] = jt.array([5.5, 6.5])
    x[2:] = [[[7, 8]]]
    assert_same(x, [2, 6, 7, 8], "int32")
    wide = jt.zeros(2, "float64")
    wide[:] = [0.1, 0.2]
    assert_same(wide, [0.1, 0.2])


def test_a_slice_is_one_operator_wherever_it_starts():
    data = sample(100, 3)
    big = jt.array(data)
    batches = [big[start : start + 32] for start in (0, 5, 68)]
    assert len({node_of(batch).op for batch in batches}) == 1
    assert node_of(big[0]).op is node_of(big[-1]).op
    assert_same(batches[2], data[68:])


def test_assignment_writes_through_integers():
    grid = jt.zeros((2, 3))
    grid[1][0] = 5
    assert_same(grid, [[0, 0, 0], [5, 0, 0]])
    row = grid[-2]
    grid[0, 0] = 1
    row[1:] = 2
    grid[1][2] += 3
    grid[1][1][0] = 4
    assert_same(grid, [[1, 2, 2], [5, 4, 3]])
    assert_same(row, [0, 2, 2])


def test_assignment_writes_through_every_level():
    cube = jt.zeros((2, 2, 2))
    plane = cube[1]
    plane[0][1] = 5
    cube[0][1][[0]] = 6
    assert_same(plane, [[0, 5], [0, 0]])
    assert_same(cube, [[[0, 0], [6, 0]], [[0, 5], [0, 0]]])


def test_nothing_else_is_changed():
    x = jt.array([[1, 2], [3, 4]])
    relatives = [x.clone().sync(), x.reshape(2, 2).sync(), x + 0]
    x[:1][0] = 9
    assert_same(x.setitem(0, 8), [[8, 8], [3, 4]])
    assert_same(x, [[1, 2], [3, 4]])
    x[0] = 0
    for relative in relatives:
        assert_same(relative, [[1, 2], [3, 4]])


def test_a_row_does_not_keep_its_source_held():
    before = jt.number_of_hold_vars()
    row = jt.zeros((2, 3))[0]
    row[1] = 1
    assert jt.number_of_hold_vars() == before + 1


BAD_KEYS = [
    (lambda: 2, "index 2 is out of range for axis 0"),
    (lambda: s_[:, -4], "index -4 is out of range for axis 1"),
    (lambda: [0, 2], "index 2 is out of range"),
    (lambda: jt.array([0, -3]), "index -3 is out of range"),
    (lambda: jt.array([0, 1]) * 10**9, "index 1000000000 is out of range"),
    (lambda: s_[0, 0, 0], "too many"),
    (lambda: s_[..., ...], "only one"),
    (lambda: jt.array([True, False, True]), r"mask of shape \[3\]"),
    (lambda: jt.array([0.0]), "not float32"),
    (lambda: 0.5, "not 0.5"),
    (lambda: "a", "not 'a'"),
    (lambda: s_[::0], "bad slice"),
    (lambda: s_[:0.5], "bad slice"),
    (lambda: s_[[0, 1], [0, 1, 2]], "cannot be broadcast"),
]


@pytest.mark.parametrize(("key", "text"), BAD_KEYS)
def test_a_bad_subscript_is_an_index_error_and_changes_nothing(key, text):
    x = jt.ones((2, 3))
    with pytest.raises(IndexError, match=text):
        x[key()].numpy()
    with pytest.raises(IndexError, match=text):
        x[key()] = 5
    assert_same(x, np.ones((2, 3)))


def test_a_late_error_names_the_line_and_spares_other_vars():
    x = jt.array([1.0, 2.0])
    bad, good = x[jt.arange(3)] + 1, x + 1
    assert_same(good, [2, 3])
    with pytest.raises(IndexError, match=r"test_subscripts\.py:\d+"):
        bad.numpy()
    assert_same(x * 2, [2, 4])


def test_a_value_of_the_wrong_shape_is_refused():
    x = jt.zeros((2, 3))
    with pytest.raises(ValueError, match=r"shape \[2\] to a selection of shape \[3\]"):
        x[0] = jt.zeros(2)
    with pytest.raises(ValueError, match=r"shape \[2, 3\] to a selection of shape \[3\]"):
        x[0] = x


def test_torch_indices_are_accepted():
    assert_same(jt.array([5, 6, 7])[torch.tensor([2, 0])], [7, 5])
