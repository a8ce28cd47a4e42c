"""Layers with many parameters, which are inputs here so that they get both derivatives."""

import torch

from jtvm import nn
from tests.nn.twins import leaves
from tests.table.row import Row, data, mask


def _ours(name):
    def call(settings, inputs, *arguments):
        layer = getattr(nn, name)(**settings)
        for path, value in zip(_shapes(name, settings), arguments[inputs:], strict=True):
            *owners, attribute = path.split(".")
            setattr(getattr(layer, *owners) if owners else layer, attribute, value)
        return leaves(layer(*arguments[:inputs]))

    return call


def _theirs(name):
    def call(settings, inputs, *arguments):
        parameters = dict(zip(_shapes(name, settings), arguments[inputs:], strict=True))
        layer = getattr(torch.nn, name)(**settings).double()
        return leaves(torch.func.functional_call(layer, parameters, arguments[:inputs]))

    return call


def _shapes(name, settings):
    layer = getattr(torch.nn, name)(**settings)
    return {path: tuple(value.shape) for path, value in layer.named_parameters()}


def _row(name, *calls):
    """Each call is the layer's settings, and then its inputs."""
    complete = [
        [
            settings,
            len(inputs),
            *inputs,
            *(data(*shape, low=-0.7, high=0.7) for shape in _shapes(name, settings).values()),
        ]
        for settings, *inputs in calls
    ]
    return Row(name, _ours(name), _theirs(name), complete)


_SIZES = {"input_size": 3, "hidden_size": 5}
_DEEP = _SIZES | {"num_layers": 2, "bidirectional": True, "batch_first": True}
_HEADS = {"embed_dim": 6, "num_heads": 2}

ROWS = [
    *(
        _row(
            name,
            [_SIZES, data(2, 3, 3)],
            [_DEEP, data(3, 2, 3)],
            [_SIZES | {"bias": False}, data(1, 3)],
            [_SIZES, data(2, 0, 3)],
        )
        for name in ("RNN", "GRU", "LSTM")
    ),
    _row(
        "MultiheadAttention",
        [_HEADS, data(3, 2, 6), data(5, 2, 6), data(5, 2, 6)],
        [
            _HEADS | {"kdim": 3, "vdim": 1, "add_bias_kv": True, "batch_first": True},
            *(data(2, 3, 6), data(2, 5, 3), data(2, 5, 1), mask(2, 5)),
        ],
        [_HEADS | {"bias": False}, data(1, 6), data(1, 6), data(1, 6)],
    ),
]
