import numpy as np
import torch

import jtvm as jt
from tests.table.row import EVERY_DTYPE, Row, data

COUNTS = np.array([2, 0, 3, 1, 0], "int32")


def row(name, *calls, theirs=None):
    """Each call is a shape and the further arguments of the method."""
    given = [[data(*shape), *rest] for shape, *rest in calls]
    return Row(
        name, getattr(jt.Var, name), theirs or getattr(torch.Tensor, name), given, EVERY_DTYPE
    )


def pairs(*shapes):
    return [[data(*shape), data(*shape)] for shape in shapes]


ROWS = [
    row("flip", [(3, 5, 7), (0, -1)], [(3, 5), 0, 1], [(1,), 0], [(0, 3), 1]),
    row(
        "roll", [(3, 5, 7), (2, -9), (1, 2)], [(1,), 4, 0], [(0, 3), (1, 1), (0, 1)], [(67,), 5, 0]
    ),
    row("repeat", [(3, 5), 2, 1, 3], [(1,), 4], [(0, 3), (2, 2)], [(3,), 0]),
    row(
        "repeat_interleave",
        [(3, 5), COUNTS, 1],
        [(3, 5), 3, 0],
        [(2, 3), 2],
        [(0, 3), 2, 1],
        [(5,), 0 * COUNTS],
        [(2, 3), COUNTS[:1], -1],
    ),
    row("unbind", [(3, 2, 7), 1], [(2,)], [(0, 2), -1]),
    row("tril", [(3, 5, 7), 1], [(1, 1)], [(0, 3)], [(7, 5), -99]),
    row("triu", [(3, 5, 7), -1], [(1, 1)], [(0, 3)], [(7, 5), 2]),
    row("diag", [(5,), -2], [(5, 7), 1], [(1,)], [(0,), 2], [(3, 3), 5]),
    row("diagonal", [(3, 5, 7), -1, 2, 0], [(1, 1)], [(0, 3)], [(5, 7), 3]),
    row("reshape", [(3, 5, 7), 7, -1], [(1,), 1, 1], [(0, 3), 3, 0]),
    row("permute", [(3, 5, 7), 2, 0, 1], [(1,), 0], [(0, 3), 1, 0]),
    row("expand", [(3, 1, 7), 2, -1, 5, 7], [(1,), 3], [(1, 3), 0, 3]),
    row("squeeze", [(1, 5, 1, 1), [0, -1]], [(1, 3)], [(0, 1), 1], [(1, 3, 1), 0, 2]),
    row("split", [(3, 5, 7), 3, 2], [(1,), 1], [(0, 3), [1, 2], 1]),
    Row(
        "contiguous",
        lambda x: (
            jt.ascontiguousarray(x.t()),
            jt.array(x, x.dtype, copy=False),
            x.t().contiguous(),
        ),
        lambda x: (x.t(), x, x.t()),
        [[data(3, 5)], [data(1)], [data(0, 3)]],
        EVERY_DTYPE,
    ),
    Row(
        "concat+stack",
        lambda *xs: (jt.concat(xs, -1), jt.stack(xs, 1)),
        lambda *xs: (torch.cat(xs, -1), torch.stack(xs, 1)),
        pairs((3, 5), (1,), (0, 3)),
        EVERY_DTYPE,
    ),
    Row(
        "meshgrid",
        lambda order, *xs: jt.meshgrid(*xs, indexing=order),
        lambda order, *xs: torch.meshgrid(*xs, indexing=order),
        [["ij", data(3), data(5)], ["xy", data(3), data(1), data(2)], ["xy", data(0), data(2)]],
        EVERY_DTYPE,
    ),
    Row(
        "linspace",
        lambda start, end, steps: jt.linspace(start, end, steps, start.dtype),
        lambda start, end, steps: start + (end - start) * torch.tensor(np.linspace(0, 1, steps)),
        [[data(1), data(1), steps] for steps in (7, 1, 0)],
    ),
]
