"""Functions whose gradient the user writes."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jtvm.errors import ArgumentError, GradientError
from jtvm.graph import autodiff
from jtvm.graph.elementwise import cast
from jtvm.graph.node import Node
from jtvm.ops.gradients import own_node
from jtvm.var.handle import Handle, wrap
from jtvm.var.operands import as_node


class Function:
    """Subclass it with `execute` and `grad`, and call it as `F.apply(...)` or `F()(...)`.

    `execute(*args)` computes, and may keep on `self` what `grad` needs. `grad(*douts)` gets one
    gradient for each output, None if that is unused, and returns one for each argument, None for
    those that are no Vars. Several outputs come back as a list.
    """

    def execute(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define execute")

    def grad(self, *args: Any, **kwargs: Any) -> Any:
        """The gradient of each argument of `execute`, from that of each output."""
        raise GradientError(f"{type(self).__name__} defines no grad")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Call a new instance, so that each call has state of its own."""
        return cls()(*args, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        for name, value in kwargs.items():
            if isinstance(value, Handle):
                raise ArgumentError(
                    f"{type(self).__name__}: pass the Var {name!r} by position, so that grad can "
                    "return its gradient"
                )
        inputs = _nodes_by_position(args)
        # With Vars of its own, `execute` can neither rebind nor stop the caller's.
        own = [
            wrap(autodiff.alias(arg._node), arg._is_scalar) if isinstance(arg, Handle) else arg
            for arg in args
        ]
        returned = self.execute(*own, **kwargs)
        is_several = isinstance(returned, list | tuple)
        results = list(returned) if is_several else [returned]
        outputs = _nodes_by_position(results)
        backward = _Backward(
            # A copy, because the next call overwrites what this one kept.
            function=copy.copy(self),
            input_dtypes={position: node.dtype for position, node in inputs.items()},
            argument_count=len(args),
            output_positions=tuple(outputs),
            result_count=len(results),
        )
        nodes = autodiff.custom(list(outputs.values()), list(inputs.values()), backward)
        for position, node in zip(outputs, nodes, strict=True):
            results[position] = wrap(node)
        return results if is_several else results[0]


def _nodes_by_position(values: Sequence[Any]) -> dict[int, Node]:
    return {n: value._node for n, value in enumerate(values) if isinstance(value, Handle)}


@dataclass(frozen=True)
class _Backward:
    """One call's `grad`, as a function from nodes to nodes."""

    function: Function
    input_dtypes: dict[int, str]
    argument_count: int
    output_positions: tuple[int, ...]
    result_count: int

    def __call__(self, douts: autodiff.Gradients) -> autodiff.Gradients:
        given: list[Any] = [None] * self.result_count
        for position, dout in zip(self.output_positions, douts, strict=True):
            if dout is not None:
                given[position] = wrap(own_node(dout))
        returned = self.function.grad(*given)
        pieces = list(returned) if isinstance(returned, list | tuple) else [returned]
        # The arguments after the last Var need no None each.
        if len(pieces) <= max(self.input_dtypes) or any(
            piece is not None for piece in pieces[self.argument_count :]
        ):
            raise GradientError(
                f"{type(self.function).__name__}.grad returned {len(pieces)} gradients for "
                f"{self.argument_count} arguments"
            )
        return [
            None if pieces[position] is None else cast(as_node(pieces[position]), dtype)
            for position, dtype in self.input_dtypes.items()
        ]
