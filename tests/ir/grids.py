"""Index expressions evaluated at every point of a shape."""

import numpy as np

from jtvm.ir.evaluate import evaluate


def on_grid(x, shape, arguments=()):
    coordinates = np.indices(shape)

    def variable(atom, _):
        return (coordinates if atom.op == "axis" else arguments)[atom.data[0]]

    return np.broadcast_to(evaluate(x, variable), shape)


def tabulated(function, shape):
    """The same for a function of a tuple of Python integers."""
    return np.array([function(point) for point in np.ndindex(*shape)], "int64").reshape(shape)
