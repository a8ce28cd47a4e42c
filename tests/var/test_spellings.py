"""Names and arguments that Jittor's programs use, and that add no behaviour."""

import jtvm as jt
from jtvm import nn


def test_devices_are_reported_missing():
    assert jt.has_cuda is jt.compiler.has_cuda
    assert not any([jt.compiler.has_acl, jt.compiler.has_rocm])


def test_gradient_scopes_take_other_flags():
    with jt.no_grad(log_silent=1):
        assert (jt.flags.no_grad, jt.flags.log_silent) == (1, 1)
        with jt.enable_grad(log_silent=0):
            assert (jt.flags.no_grad, jt.flags.log_silent) == (0, 0)


def test_arguments_have_jittors_names():
    x = jt.ones(2, 2)
    assert jt.flatten(input=x).shape == [4]
    assert x.setitem(slices=0, y=2).shape == [2, 2]
    assert jt.is_var(v=x)
    assert isinstance(x, jt.core.Var)
    jt.set_global_seed(3, different_seed_for_mpi=False)
    jt.dirty_fix_pytorch_runtime_error()


def test_add_module_returns_the_module():
    for module in (nn.Module(), nn.Sequential()):
        assert module.add_module("act", nn.ReLU()) is module
