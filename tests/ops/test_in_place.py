import numpy as np
import pytest

import jtvm as jt
from jtvm.errors import DTypeError, ShapeError
from jtvm.ops.in_place import InPlaceMethods
from tests.ops.checks import assert_same

DATA = np.array([0.5, 0.25, 0.75], "float32")
ORDER = np.array([2, 0, 1], "int32")
ARGUMENTS = {
    "lerp": (2.0, 0.25),
    **dict.fromkeys(["add", "sub", "mul", "multiply", "div", "cross", "outer"], (DATA[ORDER],)),
    **dict.fromkeys(["pow", "repeat", "repeat_interleave", "roll"], (2,)),
    **dict.fromkeys(["expand", "reshape", "view"], (1, 3)),
    **dict.fromkeys(["gather", "index_select"], (0, ORDER)),
    **dict.fromkeys(["unsqueeze", "logsumexp"], (0,)),
    "clamp": (0.3, 0.6),
    "masked_fill": (ORDER > 0, 7),
    "normalize": (2, 0),
    "to": ("float64",),
    "view_as": (DATA[None],),
}


def test_each_method_assigns_the_result_of_its_namesake():
    changed, expected = {}, {}
    for name in [name[:-1] for name in vars(InPlaceMethods) if not name.startswith("_")]:
        x = changed[name] = jt.array(DATA[None] if name in ("tril", "triu") else DATA)
        expected[name] = getattr(x.clone(), name)(*ARGUMENTS.get(name, ()))
        assert getattr(x, f"{name}_")(*ARGUMENTS.get(name, ())) is x
    for name, x in changed.items():
        assert_same(x, expected[name].numpy(), expected[name].dtype)


@pytest.mark.parametrize(
    "name", ["abs", "add", "clamp", "erf", "erfinv", "multiply", "sigmoid", "sqrt"]
)
def test_the_functions_are_the_methods(name):
    assert getattr(jt, f"{name}_") is getattr(jt.Var, f"{name}_")


def test_earlier_results_keep_the_old_value_and_gradients_pass():
    source = jt.array(DATA)
    x = source.clone()
    before = x + 0
    jt.multiply_(x, 3).add_(1)
    assert_same(before, DATA)
    assert_same(jt.grad(x, source), [3, 3, 3])


def test_an_error_changes_nothing():
    x = jt.array(DATA)
    with pytest.raises(ShapeError):
        x.reshape_(2, 2)
    with pytest.raises(ValueError, match="several results"):
        x.unique_(return_inverse=True)
    with pytest.raises(DTypeError, match="abs_ changes a Var"):
        jt.abs_(DATA)
    assert_same(x, DATA)
