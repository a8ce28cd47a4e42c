"""RNN, GRU and LSTM over whole sequences, stacked and in both directions."""

from __future__ import annotations

from typing import Any

from jtvm import ops
from jtvm.errors import ArgumentError, ShapeError
from jtvm.nn.arguments import count
from jtvm.nn.dropout_layer import check_probability, dropout
from jtvm.nn.module import Module
from jtvm.nn.recurrent_cells import (
    GATES,
    State,
    advanced,
    check_nonlinearity,
    first_state,
    initial_weight,
)
from jtvm.ops.fused.linear import linear
from jtvm.var import Var, as_var


class RNNBase(Module):
    """`layer(input, hx=None)` gives the last layer's outputs, and the final states of all.

    `input` is `[T, N, input_size]`, `[N, T, input_size]` with `batch_first`, or `[T, input_size]`.
    A state is `[num_layers * directions, N, hidden_size]`, and an LSTM has the pair `(h, c)`.
    The parameters are `weight_ih_l0`, `weight_hh_l0`, `bias_ih_l0`, `bias_hh_l0_reverse` and so
    on, and start uniform in `±1 / sqrt(hidden_size)`.
    """

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0,
        bidirectional: bool = False,
        proj_size: int = 0,
        nonlinearity: str | None = None,
    ) -> None:
        name = type(self).__name__
        if mode not in GATES:
            raise ArgumentError(f"{name}: mode is 'RNN', 'GRU' or 'LSTM', not {mode!r}")
        check_nonlinearity(name, nonlinearity or "tanh")
        check_probability(dropout)
        self.mode, self.nonlinearity = mode, nonlinearity
        self.input_size = count(name, "input_size", input_size)
        self.hidden_size = count(name, "hidden_size", hidden_size, least=1)
        self.num_layers = count(name, "num_layers", num_layers, least=1)
        self.proj_size = count(name, "proj_size", proj_size)
        if proj_size and (mode != "LSTM" or proj_size >= hidden_size):
            raise ArgumentError(f"{name}: proj_size is for an LSTM with a larger hidden_size")
        self.bias, self.batch_first = bool(bias), bool(batch_first)
        self.dropout, self.bidirectional = dropout, bool(bidirectional)
        for layer in range(self.num_layers):
            for suffix in self._suffixes(layer):
                for kind, shape in self._shapes(layer).items():
                    setattr(self, f"{kind}_{suffix}", initial_weight(self.hidden_size, *shape))

    def _suffixes(self, layer: int) -> list[str]:
        return [f"l{layer}", f"l{layer}_reverse"][: 1 + self.bidirectional]

    def _shapes(self, layer: int) -> dict[str, tuple[int, ...]]:
        rows, width = GATES[self.mode] * self.hidden_size, self.proj_size or self.hidden_size
        columns = width * (1 + self.bidirectional) if layer else self.input_size
        shapes: dict[str, tuple[int, ...]] = {"weight_ih": (rows, columns)}
        shapes["weight_hh"] = (rows, width)
        if self.bias:
            shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)}
        if self.proj_size:
            shapes["weight_hr"] = (self.proj_size, self.hidden_size)
        return shapes

    def flatten_parameters(self) -> None:
        """PyTorch's call. It has nothing to do, since the compiler lays the weights out."""

    def execute(self, input: Var, hx: Any = None) -> tuple[Var, Any]:
        name, x = type(self).__name__, as_var(input, self.weight_ih_l0)  # type: ignore[attr-defined]
        is_swapped = self.batch_first and x.ndim == 3
        if x.ndim not in (2, 3) or x.shape[-1] != self.input_size or not x.shape[int(is_swapped)]:
            axes = "batch, steps" if self.batch_first else "steps, batch"
            raise ShapeError(
                f"{name} takes [{axes}, {self.input_size}] with at least one step, "
                f"not {list(x.shape)}"
            )
        sequence = x.transpose(0, 1) if is_swapped else x
        outer = [self.num_layers * (1 + self.bidirectional), *sequence.shape[1:-1]]
        widths = [self.proj_size or self.hidden_size, self.hidden_size][: 1 + (self.mode == "LSTM")]
        first = first_state(name, hx, [[*outer, width] for width in widths], x)

        finals: list[State] = []
        for layer in range(self.num_layers):
            if layer:
                sequence = dropout(sequence, self.dropout, self.is_train)
            directions = []
            for suffix in self._suffixes(layer):
                outputs, state = self._run(sequence, tuple(s[len(finals)] for s in first), suffix)
                directions.append(outputs)
                finals.append(state)
            sequence = ops.concat(directions, -1) if self.bidirectional else directions[0]
        last = tuple(ops.stack(parts) for parts in zip(*finals, strict=True))
        return sequence.transpose(0, 1) if is_swapped else sequence, self._public(last)

    def _public(self, state: State) -> Any:
        return state if self.mode == "LSTM" else state[0]

    def _private(self, hidden: Any) -> State:
        return tuple(hidden) if self.mode == "LSTM" else (hidden,)

    def _run(self, sequence: Var, state: State, suffix: str) -> tuple[Var, State]:
        """One layer in one direction. The inputs of all steps take one product."""
        has_own_cell = type(self).call_rnn_cell is not RNNBase.call_rnn_cell
        rows = sequence if has_own_cell else self._from_input(sequence, suffix)
        order = slice(None, None, -1 if suffix.endswith("reverse") else 1)
        outputs = []
        for step in range(len(rows))[order]:
            if has_own_cell:
                output, hidden = self.call_rnn_cell(rows[step], self._public(state), suffix)
                state = self._private(hidden)
            else:
                state = self._step(rows[step], state, suffix)
                output = state[0]
            outputs.append(output)
        return ops.stack(outputs[order]), state

    def _from_input(self, x: Var, suffix: str) -> Var:
        bias = getattr(self, f"bias_ih_{suffix}", None)
        # Only a GRU's reset gate comes between the two biases.
        if bias is not None and self.mode != "GRU":
            bias = bias + getattr(self, f"bias_hh_{suffix}")
        return linear(x, getattr(self, f"weight_ih_{suffix}"), bias)

    def _step(self, from_input: Var, state: State, suffix: str) -> State:
        bias = getattr(self, f"bias_hh_{suffix}", None) if self.mode == "GRU" else None
        from_state = linear(state[0], getattr(self, f"weight_hh_{suffix}"), bias)
        state = advanced(self.mode, self.nonlinearity, from_input, from_state, state)
        if self.proj_size:
            return linear(state[0], getattr(self, f"weight_hr_{suffix}")), state[1]
        return state

    def call_rnn_cell(self, input: Var, hidden: Any, suffix: str) -> tuple[Var, Any]:
        """One step's output and state, by the parameters that end in `suffix`. For overriding."""
        state = self._step(self._from_input(input, suffix), self._private(hidden), suffix)
        return state[0], self._public(state)


class RNN(RNNBase):
    """Layers of `RNNCell`. See `RNNBase` for the shapes."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0,
        bidirectional: bool = False,
    ) -> None:
        sizes = input_size, hidden_size, num_layers
        super().__init__("RNN", *sizes, bias, batch_first, dropout, bidirectional, 0, nonlinearity)


class GRU(RNNBase):
    """Layers of `GRUCell`. See `RNNBase` for the shapes."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0,
        bidirectional: bool = False,
    ) -> None:
        sizes = input_size, hidden_size, num_layers
        super().__init__("GRU", *sizes, bias, batch_first, dropout, bidirectional)


class LSTM(RNNBase):
    """Layers of `LSTMCell`. With `proj_size`, `weight_hr_l0`... narrow `h` to that width."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0,
        bidirectional: bool = False,
        proj_size: int = 0,
    ) -> None:
        sizes = input_size, hidden_size, num_layers
        super().__init__("LSTM", *sizes, bias, batch_first, dropout, bidirectional, proj_size)
