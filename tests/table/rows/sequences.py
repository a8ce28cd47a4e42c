import numpy as np
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from jtvm import nn
from tests.table.row import SINGLE_AND_DOUBLE, Row, data, indices, mask

# The second query has no key.
HOLES = np.array([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [0, 1, 1, 0, 1]], bool)


def attention(function):
    def call(query, key, value, options, attn_mask=None):
        with sdpa_kernel(SDPBackend.MATH):
            return function(query, key, value, attn_mask, **options)

    return call


def looked_up(function):
    return lambda ids, table, pad, scaled: function(ids, table, pad, scale_grad_by_freq=scaled)


def on_complex(formula):
    def ours(*pairs):
        result = formula(*map(nn.view_as_complex, pairs))
        return nn.view_as_real(result) if isinstance(result, nn.ComplexNumber) else result

    def theirs(*pairs):
        result = formula(*(torch.complex(*pair.unbind(-1)) for pair in pairs))
        return torch.view_as_real(result.resolve_conj()) if result.is_complex() else result

    return ours, theirs


def fourier(z):
    if isinstance(z, nn.ComplexNumber):
        return z.fft2() + z.ifft2()
    return torch.fft.fft2(z) + torch.fft.ifft2(z)


ROWS = [
    Row(
        "scaled_dot_product_attention",
        attention(nn.scaled_dot_product_attention),
        attention(F.scaled_dot_product_attention),
        [
            [data(2, 3, 4), data(2, 5, 4), data(2, 5, 7), {}, HOLES],
            [data(2, 3, 4), data(2, 5, 4), data(2, 5, 7), {"is_causal": True, "scale": 0.3}],
            [data(3, 4), data(5, 4), data(5, 1), {}, data(1, 5)],
            [data(1, 4, 3, 5), data(1, 2, 3, 5), data(1, 2, 3, 5), {"enable_gqa": True}],
            [data(0, 3, 4), data(0, 5, 4), data(0, 5, 4), {}, mask(3, 5)],
        ],
    ),
    Row(
        "bilinear",
        nn.bilinear,
        F.bilinear,
        [
            [data(2, 3, 5), data(2, 3, 4), data(7, 5, 4), data(7)],
            [data(0, 2), data(0, 3), data(1, 2, 3)],
        ],
    ),
    Row(
        "embedding",
        looked_up(nn.embedding),
        looked_up(F.embedding),
        [
            [indices(3, 5, below=4), data(4, 3), 1, True],
            [indices(7, below=4), data(4, 1), -1, False],
            [indices(0, below=4), data(4, 3), None, True],
        ],
        order=1,
    ),
    Row(
        "complex_arithmetic",
        *on_complex(lambda a, b: (2j - a * b.conj()) / b + 1 / a.exp() - 0.5 * -a / 3 + b.real),
        [[data(3, 5, 2), data(5, 2, low=0.5)], [data(0, 2), data(1, 2)]],
        SINGLE_AND_DOUBLE,
    ),
    Row(
        "complex_products",
        *on_complex(lambda a, b: abs((a @ b.permute(1, 0)).unsqueeze(0).sum(1).reshape(-1)[1:])),
        [[data(3, 5, 2), data(4, 5, 2)]],
        SINGLE_AND_DOUBLE,
    ),
    Row("fft2", *on_complex(fourier), [[data(2, 3, 5, 2)], [data(1, 4, 2)]], SINGLE_AND_DOUBLE),
    Row(
        "polar",
        lambda length, angle: nn.view_as_real(nn.polar(length, angle)),
        lambda length, angle: torch.view_as_real(torch.polar(length, angle)),
        [[data(*shape, low=0.1), data(*shape)] for shape in [(3, 5), (0, 3)]],
        SINGLE_AND_DOUBLE,
    ),
]
