"""What an LSTM and a GRU do between their matrix products. The gates are in PyTorch's order."""

from __future__ import annotations

from jtvm.graph import elementwise as ew
from jtvm.graph.indexing import band, reindex
from jtvm.graph.macros import macro
from jtvm.graph.node import Node
from jtvm.ops.fused.precision import float_operands
from jtvm.var import Var, wrap


def lstm_update(from_input: Var, from_state: Var, cell: Var) -> tuple[Var, Var]:
    """The next hidden state and cell `[N, H]`, from two products `[N, 4H]`."""
    (first, second, old), dtype = float_operands(from_input, from_state, cell)
    gates = ew.add(first, second)
    new = ew.cast(_lstm_cell((gates, old)), dtype)
    # From the cell that is given out, so that its gradient has the hidden state's share.
    return wrap(ew.cast(_lstm_output((gates, ew.cast(new, gates.dtype))), dtype)), wrap(new)


def gru_update(from_input: Var, from_state: Var, hidden: Var) -> Var:
    """The next hidden state `[N, H]`, from two products `[N, 3H]`."""
    nodes, dtype = float_operands(from_input, from_state, hidden)
    return wrap(ew.cast(_gru(nodes), dtype))


def _gate(gates: Node, number: int, state: Node) -> Node:
    width = state.shape[-1]
    return reindex(gates, band(gates.shape, len(gates.shape) - 1, number * width, width))


@macro
def _lstm_cell(gates: Node, cell: Node) -> Node:
    write, keep = (ew.unary("sigmoid", _gate(gates, n, cell)) for n in range(2))
    return ew.add(ew.mul(keep, cell), ew.mul(write, ew.unary("tanh", _gate(gates, 2, cell))))


@macro
def _lstm_output(gates: Node, cell: Node) -> Node:
    return ew.mul(ew.unary("sigmoid", _gate(gates, 3, cell)), ew.unary("tanh", cell))


@macro
def _gru(from_input: Node, from_state: Node, hidden: Node) -> Node:
    pairs = [(_gate(from_input, n, hidden), _gate(from_state, n, hidden)) for n in range(3)]
    reset, keep = (ew.unary("sigmoid", ew.add(*pair)) for pair in pairs[:2])
    fresh = ew.unary("tanh", ew.add(pairs[2][0], ew.mul(reset, pairs[2][1])))
    return ew.add(fresh, ew.mul(keep, ew.sub(hidden, fresh)))
