import math

import torch
import torch.nn.functional as F

import jtvm as jt
from tests.table.row import EVERY_DTYPE, NUMBERS, Row, data

ALONG_ONE_AXIS = [[data(3, 5, 7), 1], [data(1), 0], [data(0, 3), -1], [data(2, 67), -1, True]]
ALONG_SEVERAL = [*ALONG_ONE_AXIS, [data(3, 5, 7), (0, 2)]]


def first_best(x, dim, keepdim=False):
    return [*reversed(x.max(dim, keepdim)), *reversed(x.min(dim, keepdim))]


ROWS = [
    Row("sum", jt.sum, torch.sum, [*ALONG_SEVERAL, [data(3, 0), 1]], EVERY_DTYPE),
    Row(
        "any+all",
        lambda x, *rest: (jt.any(x, *rest), jt.all(x, *rest)),
        lambda x, *rest: (x.bool().any(*rest), x.bool().all(*rest)),
        [*ALONG_SEVERAL, [data(3, 0), 1]],
        ("bool", *NUMBERS),
        order=0,
    ),
    Row("mean", jt.mean, torch.mean, ALONG_SEVERAL),
    Row("prod", jt.prod, torch.prod, ALONG_ONE_AXIS[:3]),
    Row("max", jt.max, torch.amax, ALONG_SEVERAL, NUMBERS),
    Row("min", jt.min, torch.amin, ALONG_SEVERAL, NUMBERS),
    Row(
        "var+std",
        lambda x, dim: (jt.var(x, dim), jt.std(x, dim)),
        lambda x, dim: (x.var(dim, correction=0), x.std(dim)),
        [[data(3, 5, 7), 1], [data(67), 0], [data(3, 5, 7), (0, 2)]],
    ),
    Row(
        "norm",
        jt.norm,
        torch.linalg.vector_norm,
        [
            *([data(3, 5, 7), p, 1] for p in (3, 2, 1, 2.5, math.inf)),
            [data(1), 2, 0],
            [data(0, 3), 3, -1, True],
        ],
    ),
    Row("logsumexp", jt.logsumexp, torch.logsumexp, [*ALONG_SEVERAL, [data(3, 0), 1]]),
    Row(
        "normalize",
        jt.normalize,
        F.normalize,
        [[data(3, 5, 7)], [data(0, 3)], [data(2, 67), 1, -1], [data(5), 3, 0]],
    ),
    Row(
        "arg_reduce",
        lambda x, *rest: [*jt.arg_reduce(x, "max", *rest), *jt.arg_reduce(x, "min", *rest)],
        first_best,
        ALONG_ONE_AXIS,
        ("float32", "float64", "int32"),
    ),
]
