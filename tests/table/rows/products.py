import torch
import torch.nn.functional as F

import jtvm as jt
from jtvm import nn
from tests.table.row import NUMBERS, Row, data


def equation(text, *shapes):
    return [text, *(data(*shape) for shape in shapes)]


def calls(*pairs):
    return [[data(*a), data(*b), *rest] for a, b, *rest in pairs]


def of_mixed_dtypes(library, dot):
    def call(images, filters, bias):
        if library is not nn:
            images, filters, bias = images.double(), filters.double(), bias.double()
        matrix = filters[:, 0, 0]
        return (
            library.conv2d(images, filters, bias),
            library.linear(images, matrix, bias),
            dot(images, matrix.t()),
        )

    return call


ROWS = [
    Row(
        "linear",
        nn.linear,
        F.linear,
        [
            [data(2, 3, 5), data(7, 5), data(7)],
            *calls([(5,), (1, 5)], [(0, 3), (2, 3)], [(3, 0), (2, 0)]),
        ],
        NUMBERS,
    ),
    Row(
        "products_of_mixed_dtypes",
        of_mixed_dtypes(nn, jt.dot),
        of_mixed_dtypes(F, torch.matmul),
        [
            [data(2, 3, 4, 3, low=0, high=9, dtype=other), data(5, 3, 2, 3), data(5)]
            for other in ("uint8", "int32", "bool")
        ],
        widens=True,
    ),
    Row(
        "einsum",
        jt.einsum,
        torch.einsum,
        [
            equation("b...ij,...kj->ikb...", (2, 3, 5, 7), (1, 4, 7)),
            equation("iji,jk->ki", (3, 5, 3), (5, 2)),
            equation("ij,jk,kl,lm", (3, 5), (5, 7), (7, 2), (2, 3)),
            equation("ii", (5, 5)),
            equation("ij,jk->ik", (3, 0), (0, 5)),
            equation("ij,j->i", (0, 3), (3,)),
        ],
        NUMBERS,
    ),
    Row(
        "matmul",
        jt.matmul,
        torch.matmul,
        calls([(2, 3, 5), (5, 7)], [(5,), (5,)], [(3, 0), (0, 2)]),
        NUMBERS,
    ),
    Row(
        "dot",
        jt.dot,
        lambda a, b: torch.tensordot(a, b, ([-1], [-min(b.ndim, 2)])),
        calls([(2, 3, 5), (3, 5, 7)], [(5,), (5,)], [(3, 5), (5,)], [(3, 0), (0, 2)]),
        NUMBERS,
    ),
    Row(
        "tensordot",
        nn.tensordot,
        torch.tensordot,
        calls([(3, 5, 7), (7, 2, 3), ([0, 2], [2, 0])], [(2, 3, 5), (3, 5)], [(3,), (0, 2), 0]),
        NUMBERS,
    ),
    Row("outer", jt.outer, torch.outer, calls([(3,), (7,)], [(1,), (1,)], [(0,), (3,)]), NUMBERS),
    Row(
        "kron",
        nn.kron,
        torch.kron,
        calls([(2, 3), (3, 5)], [(3,), (2, 1, 2)], [(0, 2), (2, 3)]),
        NUMBERS,
    ),
    Row(
        "baddbmm",
        jt.baddbmm,
        lambda x, a, b, beta=1, alpha=1: torch.baddbmm(x, a, b, beta=beta, alpha=alpha),
        [
            [data(3, 1), data(2, 3, 5), data(2, 5, 7), 0.5, -2],
            [data(1, 1, 1), data(1, 1, 1), data(1, 1, 1)],
            [data(2, 3, 2), data(2, 3, 0), data(2, 0, 2), 3],
        ],
    ),
    Row(
        "cross",
        jt.cross,
        lambda a, b, dim=-1: torch.linalg.cross(a, b, dim=dim),
        calls([(5, 3), (5, 3)], [(3, 1), (3, 7), 0], [(0, 3), (1, 3)]),
        NUMBERS,
    ),
]
