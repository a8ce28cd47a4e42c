import numpy as np
import torch

from jtvm import distributions
from tests.table.row import SINGLE_AND_DOUBLE, Row, data, indices


def positive(*shape):
    return data(*shape, low=0.3, high=4)


def chances(*shape):
    return data(*shape, low=0.1, high=0.9)


def distribution_row(name, names, calls, their_name=None):
    """A call has a value, and then the parameters of two distributions."""

    def facts(module, kind):
        def compute(value, *parameters):
            halves = parameters[: len(names)], parameters[len(names) :]
            p, q = (getattr(module, kind)(**dict(zip(names, x, strict=True))) for x in halves)
            return p.log_prob(value), p.entropy(), module.kl_divergence(p, q)

        return compute

    ours, theirs = facts(distributions, name), facts(torch.distributions, their_name or name)
    return Row(f"{name}_of_{names[0]}", ours, theirs, calls, SINGLE_AND_DOUBLE)


COUNTS = np.array([[0], [1], [5]], "int32")
ONE_HOT = np.eye(5, dtype="int32")[[4, 0, 2]]

ROWS = [
    distribution_row(
        "Normal",
        ["loc", "scale"],
        [
            [data(3, 5), data(5), positive(1), data(5), positive(5)],
            [data(0, 5), data(5), 0.5, data(1), 2],
        ],
    ),
    distribution_row(
        "Uniform",
        ["low", "high"],
        [
            [
                chances(3, 5),
                data(5, high=0),
                data(1, low=1),
                data(1, low=-4, high=-2),
                data(5, low=2, high=3),
            ]
        ],
    ),
    distribution_row(
        "Categorical",
        ["logits"],
        [
            [indices(2, 3, below=5), data(3, 5), data(5)],
            [indices(7, below=5), data(5), data(5)],
            [indices(3, below=5), data(2, 3, 5), data(2, 3, 5)],
        ],
    ),
    distribution_row(
        "Categorical", ["probs"], [[indices(3, below=5), positive(3, 5), chances(3, 5)]]
    ),
    distribution_row("OneHotCategorical", ["logits"], [[ONE_HOT, data(3, 5), data(5)]]),
    distribution_row("Geometric", ["probs"], [[COUNTS, chances(5), chances(5)]]),
    distribution_row("Geometric", ["logits"], [[COUNTS, data(5), data(1)]]),
    distribution_row(
        "GammaDistribution",
        ["concentration", "rate"],
        [[positive(5), positive(5), positive(1), positive(5), positive(5)]],
        "Gamma",
    ),
]
