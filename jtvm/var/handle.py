"""Holding a node: how one becomes a Var, how a Var moves on to another, and the Var's marks."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, overload

from jtvm.errors import DTypeError
from jtvm.graph import liveness
from jtvm.graph.autodiff import alias
from jtvm.graph.liveness import held, hold, release, this_thread
from jtvm.graph.node import Hints, Node, Tape
from jtvm.graph.options import current_options, note_options, options_of, replace_options
from jtvm.graph.placement import Placement
from jtvm.graph.shapes import detach
from jtvm.graph.walk import is_inflated
from jtvm.interrupts import uninterrupted
from jtvm.ir.dtypes import FLOATS, Shape
from jtvm.runtime.backlog import backlog
from jtvm.runtime.default_device import default_placement
from jtvm.runtime.sync import flush, sync
from jtvm.settings import flag_scope, flags

if TYPE_CHECKING:
    from jtvm.var.variable import Var

_allocate = object.__new__


class Origin(NamedTuple):
    """A Var that another was taken from with the integers of `path`, while it had `shape`."""

    var: weakref.ref[Handle]
    shape: Shape
    path: tuple[int, ...]


class _Kept(Hints):
    """To the compiler it is `stop_fuse`. It is no mark of the user's, so no successor takes it."""

    __slots__ = ()


class InParts:
    """A tensor of which each rank has one Var, as modules and optimizers know it."""

    local: Var

    def _as_parameter(self) -> Var:
        raise NotImplementedError

    def _as_loss(self) -> Var:
        raise NotImplementedError

    def _elementwise(self, function: Callable[..., Var], *operands: Any) -> Any:
        raise NotImplementedError

    def _product(self, left: Any, right: Any) -> Any:
        raise NotImplementedError

    def _linear(self, x: Any, weight: Any, bias: Any) -> Any:
        raise NotImplementedError


def sharded_among(error: DTypeError, *operands: object) -> InParts:
    """The operand to hand an operator to, after its `error`. A test before would cost Vars time."""
    for operand in operands:
        if isinstance(operand, InParts):
            return operand
    raise error


def part_by_part(error: DTypeError, function: Callable[..., Var], *operands: object) -> Var:
    """An elementwise function that has raised `error`, on the parts of sharded operands."""
    result: Var = sharded_among(error, *operands)._elementwise(function, *operands)
    return result


class Handle:
    """The part of `Var` that the operators are written against. `Var` adds them as methods."""

    __slots__ = ("__dict__", "__weakref__", "_is_scalar", "_node", "_origins")

    _node: Node
    # A scalar gives its kind to a promotion, but not its width.
    _is_scalar: bool
    # Where an assignment to a subscript of this Var writes through to.
    _origins: tuple[Origin, ...]
    # Whether it is carried from step to step: a target of `grad`, or a Var that `update` changed.
    _is_state = False
    # Whether it is stopped only until its module's next `train()`.
    _is_paused = False
    # Whether it is this rank's own part of a parameter, which is neither broadcast nor averaged.
    _is_sharded = False
    _gradient_hooks: tuple[Callable[[Var], object], ...] = ()

    # `Var` is made of the functions that call `wrap`, so this module cannot import it.
    _var_class: ClassVar[type[Var]]

    def __init_subclass__(cls) -> None:
        if cls.__module__ == "jtvm.var.variable":
            Handle._var_class = cls  # type: ignore[assignment]

    def __del__(self) -> None:
        try:  # noqa: SIM105  # `suppress` would cost more than all the rest
            release(self._node)
        except (AttributeError, TypeError):
            pass  # The constructor failed, or the interpreter is taking its modules apart.

    @overload
    def name(self) -> str: ...
    @overload
    def name(self, name: str) -> Self: ...
    def name(self, name: str | None = None) -> Self | str:
        """Set the name that graph dumps and warnings show, or read it."""
        node = self._node
        if name is None:
            return node.name
        if not isinstance(name, str):
            raise DTypeError(f"the name of a Var is a string, not {name!r}")
        node.name = name
        if node.tape is not None:
            node.tape.name = name
        return self

    def stop_grad(self) -> Self:
        """Let no gradient pass this Var."""
        liveness.stop(self._node)
        if self._is_paused:
            self._is_paused = False
        return self

    def start_grad(self) -> Self:
        """Begin a fresh history at this Var, and let gradients reach it."""
        if self._node.dtype in FLOATS:
            node = detach(self._node)
            copy_marks(self._node, node)
            node.tape = Tape(node)
            exchange(self, node)
        return self

    def is_stop_grad(self) -> bool:
        """Whether no gradient reaches this Var. It is true of every Var that is no float."""
        tape = self._node.tape
        return tape is None or tape.stopped

    @property
    def requires_grad(self) -> bool:
        return not self.is_stop_grad()

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if not wanted:
            self.stop_grad()
        elif self.is_stop_grad():
            self.start_grad()

    def stop_fuse(self) -> Self:
        """Make this Var a boundary between kernels: it is stored whenever it is computed."""
        self._node.hints = Hints(True, (self._node.hints or Hints()).options)
        return self

    def is_stop_fuse(self) -> bool:
        hints = self._node.hints
        return type(hints) is Hints and hints.stop_fuse

    @property
    def compile_options(self) -> dict[str, int]:
        """The options that this Var was made under."""
        return dict(options_of(self._node))

    @compile_options.setter
    def compile_options(self, options: Mapping[str, int]) -> None:
        with flag_scope(compile_options=options):
            replace_options(self._node, current_options())


def wrap(node: Node, is_scalar: bool = False, blank: Var | None = None) -> Var:
    """A Var for the node, or for an alias of it if another Var holds it.

    `blank` is a Var whose constructor is running. Every operator ends here, so `hold` is inlined.
    """
    var = _allocate(Handle._var_class) if blank is None else blank
    if node.id in held:
        node = alias(node)
    if node.device is None:
        node.device = default_placement()
    if node.tape is None and not flags.no_grad and node.dtype in FLOATS:
        node.tape = Tape(node)
    if flags.compile_options:
        note_options([node])
    var._node = node
    var._is_scalar = is_scalar
    var._origins = ()
    if node.buffer is None:
        node.unswept = unswept = this_thread.unswept
        unswept[node.id] = node
    held[node.id] = node
    if backlog.add_var() or not flags.lazy_execution:
        _catch_up(node)
    return var


def wrap_on(placement: Placement | None, node: Node, is_scalar: bool = False) -> Var:
    """`wrap`, for a node that was made just now. If it has no device yet, it gets this one."""
    node.device = node.device or placement
    return wrap(node, is_scalar)


def adopt(node: Node, is_scalar: bool) -> Var:
    """A Var for a stored node that no Var holds, with the node's tape just as it is."""
    var = _allocate(Handle._var_class)
    var._node, var._is_scalar, var._origins = node, is_scalar, ()
    held[node.id] = node
    return var


def node_of(var: Var) -> Node:
    return var._node


def rebind(var: Handle, node: Node) -> None:
    """Point the Var at a node that was made for it. It keeps its name and marks."""
    old = var._node
    if node.id in held:
        node = alias(node)
    copy_marks(old, node)
    if node.device is not old.device:
        keep_placement(old, node)
    if old.dtype in FLOATS and var.is_stop_grad():
        node.tape = None
    elif node.tape is not None:
        node.tape.name = node.name
    elif node.dtype in FLOATS:
        node.tape = Tape(node)
    if flags.compile_options:
        note_options([node])
    exchange(var, node)
    # A reference from here would make the old node look needed.
    del old
    if backlog.add_var() or not flags.lazy_execution:
        _catch_up(node)


@uninterrupted
def exchange(var: Handle, node: Node) -> None:
    """Hold `node`, just as it is, in place of the Var's present one."""
    old, var._node = var._node, node
    hold(node)
    release(old)


def copy_marks(source: Node, node: Node) -> None:
    """Give `node` the name and the stop-fuse mark of `source`."""
    node.name = source.name
    if source.hints is not None and source.hints.stop_fuse and type(source.hints) is Hints:
        node.hints = Hints(stop_fuse=True)


def keep_placement(old: Node, node: Node) -> None:
    """Unless the value is on another device, a Var that followed `use_cuda` goes on doing so."""
    if not (old.device and node.device) or old.device.resolved() is node.device.resolved():
        node.device = old.device


def keep(node: Node) -> None:
    """Have the node stored when it is computed.

    State that was fused away would be computed again at each step, from an ever longer chain.
    """
    hints = node.hints or Hints()
    if not hints.stop_fuse:
        node.hints = _Kept(True, hints.options)


def _catch_up(node: Node) -> None:
    """Run what may stay pending no longer."""
    if flags.lazy_execution:
        flush()
    elif not backlog.paused and not is_inflated(node):
        sync([node], weak=False)
