import numpy as np
import pytest

import jtvm as jt

SYMBOLS = ["+", "-", "*", "/", "//", "%", "**", "<<", ">>", "&", "|", "^", "@"]


@pytest.mark.parametrize("symbol", SYMBOLS)
def test_an_in_place_operator_changes_the_array(symbol):
    values = np.array([[1, 2], [3, 2]], "float64" if symbol == "/" else "int64")
    ours, theirs = values + 5, values + 5
    for array, other in [(ours, jt.array(values)), (theirs, values)]:
        names = {"a": array, "b": other}
        exec(f"a {symbol}= b", names)
        assert names["a"] is array
    np.testing.assert_array_equal(ours, theirs)


def test_other_operators_still_give_a_var():
    array, var, number = np.ones(2, "float32"), jt.ones(2), np.float32(1)
    for _ in range(20):  # Python specialises the instructions of a loop.
        array += var
        array[1:] += var[0]
        assert isinstance(array + var, jt.Var)
    number += var
    assert (array.tolist(), type(number)) == ([21, 41], jt.Var)
