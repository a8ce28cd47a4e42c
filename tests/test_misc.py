import jtvm as jt
from jtvm import misc


def test_each_name_is_the_function_of_jtvm():
    assert {"arange", "split", "meshgrid"} < set(misc.__all__)
    assert all(getattr(misc, name) is getattr(jt, name) for name in misc.__all__)
