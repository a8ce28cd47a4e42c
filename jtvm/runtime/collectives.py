"""Runs collectives, at the call that makes them.

So every rank issues them in the order of its program, and once each, whichever values it reads.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from jtvm.backends.buffer import Buffer
from jtvm.backends.ranks.digests import digest_of
from jtvm.backends.ranks.job import job
from jtvm.backends.ranks.transport import Collective, Transport, transport_for
from jtvm.errors import CollectiveError, JitError
from jtvm.graph.liveness import lock
from jtvm.graph.node import Node
from jtvm.interrupts import interruptible
from jtvm.log import is_verbose
from jtvm.runtime.default_device import device_of_node, get_default_device
from jtvm.runtime.devices import Device
from jtvm.runtime.kernel_log import announce_library_call
from jtvm.runtime.recorder import Action, current_recorder, run_action
from jtvm.runtime.sync import sync_midway
from jtvm.runtime.transfers import copied_to

if TYPE_CHECKING:
    from jtvm.backends.ranks.world import World


def the_world() -> World:
    assert job.world is not None
    return job.world


@contextlib.contextmanager
def carrying(device: Device) -> Iterator[Transport]:
    """For ranks that have met. After an error the others still wait, so nothing can follow it."""
    world = the_world()
    try:
        yield transport_for(world, device.gpu)
    except BaseException:
        world.spoil()
        raise


def announce(transport: Transport, kind: str, dtype: str) -> None:
    if is_verbose():
        announce_library_call(f"{transport.name}_{kind}«Tx:{dtype}")


class _Exchange(Action):
    def __init__(
        self, what: str, collective: Collective, size: int, dtype: str, device: Device
    ) -> None:
        self._what, self._collective = f"{what} on {device.backend.name}", collective
        self._device, self.fresh = device, [(size, dtype, None)]
        # Over all ranks, what is sent cancels what is expected.
        pairs = enumerate(zip(collective.sent, collective.received, strict=False))
        self._balance = sum(
            digest_of(job.rank, peer, sent) % 2**32 - digest_of(peer, job.rank, received) % 2**32
            for peer, (sent, received) in pairs
        )

    def _meaning(self) -> tuple[object, ...]:
        return self._what, self._collective, self.fresh

    @interruptible
    def launch(self, buffers: Sequence[Buffer], *_: object) -> None:
        source, target = buffers
        if source.layout is not None or source.gpu is not target.gpu:
            source = copied_to(source, self._device)
        if the_world().meet(self._what, numbers=[self._balance]).sum():
            raise CollectiveError(
                f"{self._what}: the sizes that the ranks expect are not those that they are sent"
            )
        with carrying(self._device) as transport:
            announce(transport, self._collective.kind, source.dtype)
            transport.run(self._collective, source, target)


def exchange(what: str, collective: Collective, x: Node, size: int) -> Buffer:
    """The `size` row-major elements of the result. `what` is all that the ranks must agree on."""
    with lock:
        sync_midway([x])
        device = device_of_node(x)
        (result,) = run_action(_Exchange(what, collective, size, x.dtype, device), [x], device)
    return result


def gather_values(what: str, value: Any, details: Sequence[object] = ()) -> list[Any]:
    """Each rank's plain value. A function that calls it is never replayed."""
    if recorder := current_recorder():
        recorder.fault = f"it takes part in {what}"
    return _gathered(what, value, digest_of(*details))


def _gathered(what: str, value: Any, detail: int = 0) -> list[Any]:
    with lock:
        the_world().meet(what, detail)
        return the_world().gather(value)


class _Telling(Action):
    def __init__(self, what: str, value: object) -> None:
        self._what, self._value = what, value
        self.heard: list[Any] | None = None

    def _meaning(self) -> tuple[object, ...]:
        return self._what, self.heard

    @interruptible
    def launch(self, *_: object) -> None:
        heard = _gathered(self._what, self._value)
        if self.heard not in (None, heard):
            the_world().spoil()
            raise JitError(
                f"jit: {self._what} was recorded when the ranks had {self.heard}, and now they "
                f"have {heard}. Give it the sizes, so that jit sees them change"
            )
        self.heard = heard


def tell(what: str, value: Any) -> list[Any]:
    """The plain value of each rank. A replay meets the others too, and insists on the same."""
    if job.world is None:
        return [value]
    telling = _Telling(what, value)
    run_action(telling, [], get_default_device())
    assert telling.heard is not None
    return telling.heard
