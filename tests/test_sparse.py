import pytest

import jtvm as jt
from jtvm.sparse import SparseVar, sparse_array, spmm


def test_a_product_never_makes_the_matrix_dense():
    size = 1_000_000
    matrix = SparseVar([[5, size - 1], [size - 1, 2]], [2.0, 3.0], jt.NanoVector([size, size]))
    product = spmm(matrix, jt.arange(size).float32().reshape(size, 1)).numpy()
    assert (product[5, 0], product[-1, 0], product.sum()) == (2 * size - 2, 6, 2 * size + 4)
    assert (matrix._values().tolist(), matrix._indices().shape) == ([2, 3], [2, 2])


def test_bad_input_is_named():
    with pytest.raises(ValueError, match=r"takes indices \[2, n\]"):
        sparse_array([[0, 1]], [1, 2], (2, 2))
    matrix = sparse_array([[0, 1], [0, 2]], [1, 2], (2, 2))
    with pytest.raises(IndexError, match="index 2 is out of range"):
        matrix.to_dense().sync()
    with pytest.raises(ValueError, match=r"\[2, 2\] by \[3, 1\]"):
        spmm(matrix, jt.ones(3, 1))
