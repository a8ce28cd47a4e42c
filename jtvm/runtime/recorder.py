"""Notes what one thread makes the runtime do, so that `jit` can do it again without a graph.

Each buffer gets a number, its *register*. The recorder refers to no buffer and no node, since that
would keep plans from overwriting them.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from jtvm.backends.buffer import Buffer
from jtvm.errors import JitError
from jtvm.graph.node import Node, count_id
from jtvm.ir.layout import Layout
from jtvm.log import user_line

if TYPE_CHECKING:
    from jtvm.runtime.devices import Device
    from jtvm.runtime.executable import Executable


class Action:
    """Work on buffers that no plan can do. A replay does it again, as it runs an `Executable`."""

    # The size, dtype and layout of each buffer that it fills.
    fresh: Sequence[tuple[int, str, Layout | None]] = ()
    # The inputs that it writes over.
    overwritten: Collection[int] = ()
    temporary_sizes: Sequence[int] = ()
    cycles = 0
    # The Python that it calls, which may close over the user's objects.
    functions: tuple[object, ...] = ()

    def launch(
        self, buffers: Sequence[Buffer], arguments: Sequence[Any], lines: Sequence[str]
    ) -> None:
        """`buffers` are the inputs, and then the fresh ones."""
        raise NotImplementedError

    def _meaning(self) -> tuple[object, ...]:
        """Equal for two actions only if either can stand for the other."""
        raise NotImplementedError

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and self._meaning() == other._meaning()

    def __hash__(self) -> int:
        return hash(type(self))


class Launch(NamedTuple):
    """One run of a plan or an action. `registers` has its inputs, and then what it makes.

    With neither it is a transfer, from the first register to the second.
    """

    executable: Executable | Action | None
    device: Device
    registers: tuple[int, ...]
    arguments: tuple[Any, ...] = ()
    lines: tuple[str, ...] = ()


class Given(NamedTuple):
    """An array that the function made of data on the host."""

    register: int
    dtype: str
    data: bytes
    device: Device | None


class Recorder:
    """The first registers are those of `inputs`. `fault` says why a replay would be wrong."""

    # That of the plan which is about to run.
    device: Device

    def __init__(self, inputs: Sequence[Node], known: Collection[int], stream: Buffer) -> None:
        self.first_id = count_id()
        self.launches: list[Launch] = []
        self.given: list[Given] = []
        # Registers that hold the random stream, and how far each is ahead of the call's start.
        self.streams: list[tuple[int, int]] = []
        self.fault: str | None = None
        self._known = {node.id for node in inputs}.union(known)
        self._layouts: list[Layout | None] = []
        self._position = int(stream.elements()[1])
        for node in inputs:
            self._number(node.buffer)
        self.note_stream(stream)

    @property
    def register_count(self) -> int:
        return len(self._layouts)

    def _number(self, buffer: Buffer | None) -> int:
        self._layouts.append(buffer.layout if buffer else None)
        if buffer is not None and not self.owns(buffer):
            buffer.register = self.first_id, len(self._layouts) - 1
        return len(self._layouts) - 1

    def owns(self, buffer: Buffer) -> bool:
        return buffer.register is not None and buffer.register[0] == self.first_id

    def register_of(self, buffer: Buffer) -> int:
        if buffer.register is None or not self.owns(buffer):
            self.fault = "it uses a Var that is out of its sight"
            return 0
        if buffer.layout != self._layouts[buffer.register[1]]:
            self.fault = "a Var moves to another layout"
        return buffer.register[1]

    def distance_of(self, stream: Buffer) -> int:
        return (int(stream.elements()[1]) - self._position) % 2**64

    def note_stream(self, stream: Buffer) -> None:
        self.streams.append((self._number(stream), self.distance_of(stream)))

    def note_array(self, buffer: Buffer, data: bytes, device: Device | None) -> None:
        self.given.append(Given(self._number(buffer), buffer.dtype, data, device))

    def note_transfer(self, source: Node, copy: Buffer, device: Device) -> None:
        self._check_in_sight([source])
        registers = self.register_of(source.buffer), self._number(copy)
        self.launches.append(Launch(None, device, registers))

    def note_action(
        self, action: Action, inputs: Sequence[Node], fresh: Sequence[Buffer], device: Device
    ) -> None:
        self._check_in_sight(inputs)
        registers = [*(self.register_of(node.buffer) for node in inputs), *map(self._number, fresh)]
        self.launches.append(Launch(action, device, tuple(registers)))

    def _check_in_sight(self, nodes: Sequence[Node]) -> None:
        if any(node.id < self.first_id and node.id not in self._known for node in nodes):
            self.fault = "it uses a Var that is out of its sight"

    def note_plan(
        self,
        executable: Executable | Action,
        pending: Sequence[Node],
        leaves: Sequence[Node],
        buffers: Sequence[Buffer],
        arguments: Sequence[Any],
        lines: Sequence[str],
    ) -> None:
        streams = {register for register, _ in self.streams}
        registers = [self.register_of(leaf.buffer) for leaf in leaves]
        read = (leaf for leaf, n in zip(leaves, registers, strict=True) if n not in streams)
        self._check_in_sight([*pending, *read])
        registers += map(self._number, buffers[len(leaves) :])
        launch = Launch(executable, self.device, tuple(registers), tuple(arguments), tuple(lines))
        self.launches.append(launch)


# By thread. It is empty unless something is being recorded, which is all that the hot paths ask.
recorders: dict[int, Recorder] = {}


def current_recorder() -> Recorder | None:
    return recorders.get(threading.get_ident())


@contextlib.contextmanager
def recording(recorder: Recorder) -> Iterator[None]:
    recorders[threading.get_ident()] = recorder
    try:
        yield
    finally:
        del recorders[threading.get_ident()]


def run_action(action: Action, inputs: Sequence[Node], device: Device) -> list[Buffer]:
    """The buffers that it has filled from the stored inputs."""
    fresh = [Buffer(device.pool, *spec) for spec in action.fresh]
    action.launch([*(node.buffer for node in inputs), *fresh], (), ())
    if recorders and (recorder := current_recorder()):
        recorder.note_action(action, inputs, fresh, device)
    return fresh


def forbid_reading() -> None:
    if recorder := current_recorder():
        recorder.fault = "it reads a value"
        raise JitError(
            f"jit: {user_line()} reads the value of a Var, which a replay cannot do. Return the "
            "Var and read it outside, or choose with jt.where instead of `if`"
        )
