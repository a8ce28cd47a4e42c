"""Loads the stand-in driver, and lets a test watch it and make it fail."""

import ast
import collections
import ctypes
import functools
from typing import NamedTuple

from tests.cuda.stand_in.building import driver_path

ILLEGAL_ADDRESS = 700


@functools.cache
def native():
    library = ctypes.CDLL(driver_path())
    library.standInReport.restype = ctypes.c_char_p
    return library


def reason_for(status):
    reason = ctypes.c_char_p()
    native().cuGetErrorString(status, ctypes.byref(reason))
    return (reason.value or b"status %d" % status).decode()


class Launch(NamedTuple):
    function: str
    grid: int
    block: int
    device: int
    is_graphed: bool


def _report(key):
    return ast.literal_eval(native().standInReport().decode())[key]


class StandIn:
    """What has happened since the test began, or since `forget`."""

    def __init__(self):
        # What cuBLAS and cuDNN were asked to compute. Replays of a graph do not add to them.
        self.gemms, self.convolutions = [], []
        # NCCL's operations, and the status that it reports for those under way.
        self.collectives, self.nccl_state = [], "Success"

    @property
    def calls(self):
        """By function, as the bindings name them: `calls["cuMemAlloc_v2"]`."""
        return collections.Counter(_report("calls"))

    @property
    def launches(self):
        """The kernels that were queued, directly or by a graph, whether or not they have run."""
        return [Launch(*fields) for fields in _report("launches")]

    @property
    def queued(self):
        """How many kernels, copies and library calls have yet to run."""
        return _report("queued")

    @property
    def waits(self):
        """How many calls have blocked the host until queued work had run."""
        return _report("waits")

    def used_bytes(self, device=0):
        return _report("used")[device]

    def forget(self):
        native().standInForget()
        self.gemms.clear()
        self.convolutions.clear()
        self.collectives.clear()

    def limit_memory(self, total_bytes, device=0):
        native().standInSetLimit(device, ctypes.c_size_t(total_bytes))

    def fail(self, function, status, after=0, times=1):
        """After so many more successes, a function of the driver or a library gives `status`."""
        native().standInFail(function.encode(), status, after, times)

    def fault(self, status=ILLEGAL_ADDRESS, device=0):
        """As after a kernel's fault, the device's calls fail from now on."""
        native().standInSetFault(device, status)

    def repair(self):
        """Ends faults, failures, limits and captures."""
        native().standInRepair()

    def finish(self):
        """Runs all that is queued, and gives the faults that this brings up."""
        faults = []
        self.repair()
        while status := native().standInFinish():
            faults.append(reason_for(status))
            self.repair()
        return faults


stand_in = StandIn()
