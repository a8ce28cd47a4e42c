"""Libraries that run a kernel's matrix product or convolution in place of generated code."""

from __future__ import annotations

import array
import dataclasses

from jtvm.backends.binary import Binary
from jtvm.backends.cpu.launch import library_failure
from jtvm.backends.cpu.loader import Loaded
from jtvm.backends.relay.library import Library, Operation
from jtvm.backends.relay.onednn import OneDnn
from jtvm.errors import DeviceError
from jtvm.ir.kernel import Kernel
from jtvm.schedules.cpu.script import table_of
from jtvm.schedules.cpu.staging import staging_of
from jtvm.schedules.patterns import match_of

# The first that takes an operation runs it.
LIBRARIES: tuple[Library, ...] = (OneDnn(),)


def is_installed() -> bool:
    return any(library.absence() is None for library in LIBRARIES)


def _library_for(operation: Operation) -> Library | str:
    """A library, or why there is none."""
    reasons = []
    for library in LIBRARIES:
        reason = library.absence() or library.refusal(operation)
        if reason is None:
            return library
        reasons.append(reason)
    return "; ".join(reasons)


def refusal(kernel: Kernel) -> str | None:
    """Why no library can run the kernel here. None if one can."""
    match = match_of(kernel)
    if match is None:
        return "the kernel is neither a product of two matrices nor a convolution"
    library = _library_for(match.operation)
    return library if isinstance(library, str) else None


class Relayed(Loaded):
    """The code of a kernel under the `relay` template, with a library's routine for it to call."""

    def __init__(self, kernel: Kernel, binary: Binary) -> None:
        staging = staging_of(kernel)
        library = _library_for(staging.operation)
        if isinstance(library, str):
            raise DeviceError(f"cannot relay a kernel: {library}")
        self._routine = library.routine(staging.operation, [p.order for p in staging.places])
        workspace_bytes = binary.workspace_bytes + self._routine.workspace_bytes
        super().__init__(dataclasses.replace(binary, workspace_bytes=workspace_bytes))
        failure_address = library_failure.buffer_info()[0]
        self._script = array.array("q", table_of(self._routine.calls, failure_address))
        self.last_arguments = (self._script.buffer_info()[0],)
