"""Initial values for parameters. A name that ends in `_` assigns to the Var that it is given."""

from jtvm.init.orthogonal import orthogonal_
from jtvm.ops.initial.fans import calculate_gain, calculate_std
from jtvm.ops.initial.fresh import (
    constant,
    eye,
    gauss,
    invariant_uniform,
    one,
    relu_invariant_gauss,
    uniform,
    xavier_gauss,
    xavier_uniform,
    zero,
)
from jtvm.ops.initial.in_place import (
    constant_,
    eye_,
    fill,
    gauss_,
    invariant_uniform_,
    kaiming_normal_,
    kaiming_uniform_,
    one_,
    random_,
    relu_invariant_gauss_,
    trunc_normal_,
    uniform_,
    xavier_gauss_,
    xavier_uniform_,
    zero_,
)

# PyTorch's spellings.
normal_, ones_, xavier_normal_, zeros_ = gauss_, one_, xavier_gauss_, zero_

__all__ = [
    "calculate_gain",
    "calculate_std",
    "constant",
    "constant_",
    "eye",
    "eye_",
    "fill",
    "gauss",
    "gauss_",
    "invariant_uniform",
    "invariant_uniform_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "one",
    "one_",
    "ones_",
    "orthogonal_",
    "random_",
    "relu_invariant_gauss",
    "relu_invariant_gauss_",
    "trunc_normal_",
    "uniform",
    "uniform_",
    "xavier_gauss",
    "xavier_gauss_",
    "xavier_normal_",
    "xavier_uniform",
    "xavier_uniform_",
    "zero",
    "zero_",
    "zeros_",
]
