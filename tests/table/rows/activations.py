import numpy as np
import torch
import torch.nn.functional as F

import jtvm as jt
from jtvm import nn
from tests.table.row import NUMBERS, Row, data, unary_inputs

WIDE = unary_inputs(low=-8, high=8)


def with_settings(*settings):
    return [[*call, *settings] for call in WIDE]


def prelu_layer(x, weight):
    layer = nn.PReLU(len(weight))
    layer.weight = weight
    return layer(x)


ROWS = [
    Row("gelu+silu", lambda x: (nn.gelu(x), nn.silu(x)), lambda x: (F.gelu(x), F.silu(x)), WIDE),
    Row("softmax", nn.softmax, F.softmax, [[data(3, 5, 7), 1], *with_settings(-1)]),
    Row("relu6", nn.ReLU6(), F.relu6, WIDE, NUMBERS),
    Row("hardtanh", lambda x, *bounds: nn.Hardtanh(*bounds)(x), F.hardtanh, with_settings(-2, 3)),
    Row("leaky_relu", lambda x, s: nn.LeakyReLU(s)(x), F.leaky_relu, with_settings(0.2)),
    Row(
        "prelu",
        prelu_layer,
        F.prelu,
        [[data(2, 3, 5), data(3)], [data(7), data(1)], [data(0, 3), data(3)]],
    ),
    Row("elu", lambda x, alpha: nn.ELU(alpha)(x), F.elu, with_settings(0.7)),
    Row("softplus", lambda x, *s: nn.Softplus(*s)(x), F.softplus, with_settings(2, 9)),
    Row("mish", nn.Mish(), F.mish, WIDE),
    Row("log_sigmoid", nn.LogSigmoid(), F.logsigmoid, [*WIDE, [data(9, low=-200, high=200)]]),
    Row("hardsigmoid", nn.Hardsigmoid(), lambda x: F.relu6(x + 3) / 6, WIDE),
    Row("hardswish", nn.Hardswish(), lambda x: x * F.relu6(x + 3) / 6, WIDE),
    Row("gelu_tanh", nn.GELU("tanh"), torch.nn.GELU("tanh"), WIDE),
    Row("nn.sign", nn.sign, torch.sign, [*WIDE, [data(9, shaping=np.round)]], NUMBERS),
    Row("Var.relu", jt.Var.relu, torch.relu, WIDE, NUMBERS),
    Row("LogSoftmax", nn.LogSoftmax(-1), torch.nn.LogSoftmax(-1), WIDE),
]
