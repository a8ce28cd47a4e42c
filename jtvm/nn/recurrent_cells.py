"""One step of an RNN, a GRU or an LSTM. The parameters have PyTorch's names and shapes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from jtvm import init, ops
from jtvm.errors import ArgumentError, DTypeError, ShapeError
from jtvm.nn.arguments import count
from jtvm.nn.module import Module
from jtvm.ops.alike import zeros_beside
from jtvm.ops.fused.activations import relu
from jtvm.ops.fused.linear import linear
from jtvm.ops.fused.recurrence import gru_update, lstm_update
from jtvm.var import Var, as_var

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
# The hidden state, and for an LSTM the cell after it.
State = tuple[Var, ...]


def check_nonlinearity(layer: str, nonlinearity: str | None) -> None:
    if nonlinearity not in ("tanh", "relu"):
        raise ArgumentError(f"{layer}: nonlinearity is 'tanh' or 'relu', not {nonlinearity!r}")


def initial_weight(hidden_size: int, *shape: int) -> Var:
    bound = 1 / math.sqrt(hidden_size)
    return init.uniform(shape, "float32", -bound, bound)


def advanced(
    mode: str, nonlinearity: str | None, from_input: Var, from_state: Var, state: State
) -> State:
    """The next state, given the products of the input and of the hidden state."""
    if mode == "LSTM":
        return lstm_update(from_input, from_state, state[1])
    if mode == "GRU":
        return (gru_update(from_input, from_state, state[0]),)
    total = from_input + from_state
    return (relu(total) if nonlinearity == "relu" else ops.tanh(total),)


def first_state(layer: str, given: Any, shapes: Sequence[list[int]], x: Var) -> State:
    """What the user gave, checked, or else zeros."""
    if given is None:
        return tuple(zeros_beside(x, shape) for shape in shapes)
    parts = [given] if len(shapes) == 1 else given
    if not isinstance(parts, list | tuple) or len(parts) != len(shapes):
        raise DTypeError(f"{layer}: the state is a pair (h, c), not a {type(given).__name__}")
    state = tuple(as_var(part, x) for part in parts)
    for part, shape in zip(state, shapes, strict=True):
        if part.shape != shape:
            raise ShapeError(
                f"{layer}: an input of shape {list(x.shape)} needs a state of shape {shape}, "
                f"not {list(part.shape)}"
            )
    return state


class _Cell(Module):
    mode: str
    nonlinearity: str | None = None

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        self.input_size = count(type(self).__name__, "input_size", input_size)
        size = self.hidden_size = count(type(self).__name__, "hidden_size", hidden_size, least=1)
        self.bias = bool(bias)
        rows = GATES[self.mode] * size
        self.weight_ih = initial_weight(size, rows, self.input_size)
        self.weight_hh = initial_weight(size, rows, size)
        self.bias_ih = initial_weight(size, rows) if bias else None
        self.bias_hh = initial_weight(size, rows) if bias else None

    def execute(self, input: Var, hx: Any = None) -> Any:
        name, x = type(self).__name__, as_var(input, self.weight_ih)
        if x.ndim > 2 or x.shape[-1] != self.input_size:
            raise ShapeError(f"{name} takes [batch, {self.input_size}], not {list(x.shape)}")
        shape = [*x.shape[:-1], self.hidden_size]
        state = first_state(name, hx, [shape] * (2 if self.mode == "LSTM" else 1), x)
        from_input = linear(x, self.weight_ih, self.bias_ih)
        from_state = linear(state[0], self.weight_hh, self.bias_hh)
        state = advanced(self.mode, self.nonlinearity, from_input, from_state, state)
        return state if self.mode == "LSTM" else state[0]


class RNNCell(_Cell):
    """`cell(x, h=None)` is `tanh(x @ weight_ih.T + bias_ih + h @ weight_hh.T + bias_hh)`."""

    mode = "RNN"

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, nonlinearity: str = "tanh"
    ) -> None:
        check_nonlinearity("RNNCell", nonlinearity)
        super().__init__(input_size, hidden_size, bias)
        self.nonlinearity = nonlinearity


class GRUCell(_Cell):
    """`cell(x, h=None)` gives the next `h`. The gates are reset, update and new."""

    mode = "GRU"


class LSTMCell(_Cell):
    """`cell(x, (h, c))` gives the next `(h, c)`. The gates are input, forget, cell and output."""

    mode = "LSTM"
