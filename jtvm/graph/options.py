"""Gives nodes their `compile_options`: those that Vars hold, and those made on the way there."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jtvm.graph.liveness import held
from jtvm.graph.node import Hints, Node, count_id
from jtvm.settings import flags, watch_flag

Options = tuple[tuple[str, int], ...]

# An id from when the flag last changed. Later nodes were made under its value.
_changed_at = [0]


def _note_change(value: object) -> None:
    _changed_at[0] = count_id()


watch_flag("compile_options", _note_change)


def options_of(node: Node) -> Options:
    return node.hints.options if node.hints else ()


def current_options() -> Options:
    return tuple(sorted(flags.compile_options.items()))


def note_options(nodes: Sequence[Node]) -> None:
    """Give the flag's options to new nodes, and to what else was made for them under the flag."""
    made = _on_the_way(nodes, lambda node: node.id > _changed_at[0] and not options_of(node))
    _set([*nodes, *made], current_options())


def replace_options(node: Node, options: Options) -> None:
    """Also on the way to the node, so that a Var with an impossible option can be mended."""
    old = options_of(node)
    alike = _on_the_way([node], lambda source: options_of(source) == old) if old else []
    _set([node, *alike], options)


def _on_the_way(nodes: Sequence[Node], is_meant: Callable[[Node], bool]) -> list[Node]:
    """The pending nodes before these that no Var holds."""
    stack, found = list(nodes), set()
    while stack:
        for source in stack.pop().inputs:
            is_new = source.buffer is None and source.id not in held and source not in found
            if is_new and is_meant(source):
                found.add(source)
                stack.append(source)
    return list(found)


def _set(nodes: Sequence[Node], options: Options) -> None:
    for node in nodes:
        hints = (node.hints or Hints())._replace(options=options)
        node.hints = None if hints == Hints() else hints
