import numpy as np
import pytest

import jtvm as jt
from jtvm import nn
from jtvm.errors import ArgumentError, ShapeError
from tests.kernels import run, stored, whole_numbers
from tests.ops.checks import assert_same


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij", [(2, 3)]),
        ("ba", [(2, 3)]),
        ("aB", [(2, 3)]),
        ("...ii -> ...i", [(2, 3, 3)]),
        ("i...->...", [(2, 3, 1)]),
        ("ij,ij->ji", [(1, 3), (2, 1)]),
        ("ij,jk->", [(2, 1), (3, 2)]),
        ("a,b,ab,b,ba,a->b", [(2,), (3,), (2, 3), (3,), (3, 2), (2,)]),
    ],
)
def test_equations_mean_what_they_do_in_numpy(equation, shapes):
    arrays = [whole_numbers(*shape, seed=n) for n, shape in enumerate(shapes)]
    assert_same(jt.einsum(equation, *arrays), np.einsum(equation, *arrays))


def test_a_number_needs_no_letter_and_operands_may_come_in_a_list():
    assert_same(jt.einsum(",i->i", [jt.array(2.0), jt.array([1, 2])]), [2, 4], "float32")


def test_the_result_is_a_new_var():
    x = jt.ones(3)
    jt.einsum("i", x).stop_grad()
    assert x.requires_grad


@pytest.mark.cpu_only
def test_a_product_of_two_is_the_kernel_of_matmul():
    a, b = stored(whole_numbers(2, 16, 24)), stored(whole_numbers(2, 24, 32))
    assert run(jt.einsum("bij,bjk->bik", a, b)).templates == run(a @ b).templates


@pytest.mark.cpu_only
def test_a_chain_is_multiplied_in_the_cheap_order():
    tall, wide, vector = arrays = [whole_numbers(*shape) for shape in [(300, 5), (5, 300), (300,)]]
    operands = list(map(stored, arrays))
    result = jt.einsum("ij,jk,k->i", *operands)
    assert run(result).runs <= 2
    assert_same(result, tall @ (wide @ vector))


@pytest.mark.parametrize(
    ("left", "right", "dtype"),
    [("int8", "int32", "int32"), ("int32", "float16", "float32"), ("bool", "bool", "bool")],
)
def test_dot_promotes_its_operands(left, right, dtype):
    a, b = whole_numbers(2, 3).astype(left), whole_numbers(2, 3, 2).astype(right)
    assert_same(jt.array(a).dot(jt.array(b)), np.dot(a, b), dtype)


def test_mixed_precision_lowers_sums_of_products_alone():
    x = jt.ones(2, 2)
    with jt.autocast(dtype="bfloat16"):
        results = [
            jt.einsum("ij,jk", x, x),
            jt.dot(x, x),
            jt.einsum("ij->i", x),
            jt.outer(x[0], x[0]),
        ]
    assert [y.dtype for y in results] == ["bfloat16", "bfloat16", "float32", "float32"]


def test_the_sum_of_one_operand_has_the_dtype_of_sum():
    assert_same(jt.einsum("ij->i", jt.int8([[100, 100]])), [200], "int32")


def test_dot_with_a_number_scales():
    assert_same(jt.dot(2, jt.array([1, 2])), [2, 4])


def test_baddbmm_does_not_read_what_it_scales_by_zero():
    a = jt.ones(1, 2, 2)
    assert_same(jt.baddbmm(jt.full([2], np.nan), a, a, beta=0), np.full((1, 2, 2), 2))


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x: jt.einsum("ij,jk", x), ArgumentError, "takes 2 operands"),
        (lambda x: jt.einsum("i", x), ShapeError, r"\[2, 3\]"),
        (lambda x: jt.einsum("ijk...", x), ShapeError, r"\[2, 3\]"),
        (lambda x: jt.einsum("i1", x), ArgumentError, "not letters"),
        (lambda x: jt.einsum("ij->k", x), ArgumentError, "in no operand"),
        (lambda x: jt.einsum("ij->ii", x), ArgumentError, "twice"),
        (lambda x: jt.einsum("ii", x), ShapeError, "'i' has the sizes 2 and 3"),
        (lambda x: jt.einsum("ij,jk", x, x), ShapeError, "'j' has the sizes 3 and 2"),
        (lambda x: jt.dot(x, x), ShapeError, "dot: axes"),
        (lambda x: nn.tensordot(x, x, 3), ShapeError, "out of range"),
        (lambda x: jt.outer(x, x), ShapeError, "two vectors"),
        (lambda x: jt.cross(x, x, 0), ShapeError, "3 elements"),
        (lambda x: jt.baddbmm(x, x[None], x.t()[None]), ShapeError, "baddbmm"),
    ],
)
def test_errors_name_their_cause(call, error, text):
    with pytest.raises(error, match=text):
        call(jt.ones(2, 3))
