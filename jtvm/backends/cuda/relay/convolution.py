"""Convolutions and their gradients, by cuDNN."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence

from jtvm.backends.cuda.gpu import Gpu
from jtvm.backends.cuda.relay import cudnn_api as api
from jtvm.backends.cuda.relay.addresses import Address, words_read_by
from jtvm.backends.cuda.relay.descriptors import Descriptor
from jtvm.backends.cuda.relay.engines import ExecutionPlan, Search, handle_of
from jtvm.backends.cuda.relay.operation_graph import WORKSPACE_ALIGNMENT, variant_pack
from jtvm.backends.cuda.relay.racing import chosen_plan
from jtvm.errors import DeviceError
from jtvm.schedules.cuda.relay import Numerics
from jtvm.schedules.cuda.relay.convolution import PackedConvolution

# Layers of one shape share a routine.
_MOST_PACKS = 256


class ConvolutionRoutine:
    """`addresses` are those of the two inputs, the result and the workspace."""

    def __init__(
        self,
        gpu: Gpu,
        convolution: PackedConvolution,
        addresses: Sequence[Address],
        numerics: Numerics,
    ) -> None:
        plan = chosen_plan(gpu, convolution, numerics)
        self._plan, self._has_run = plan, False
        self._search = functools.partial(Search, gpu, convolution, numerics)
        self._execute = functools.partial(api.cudnn().cudnnBackendExecute, handle_of(gpu))
        new_pack = functools.partial(variant_pack, convolution.operation.direction)
        self._addresses = addresses if plan.workspace_bytes else addresses[:-1]
        self._pack_for = functools.lru_cache(_MOST_PACKS)(new_pack)
        self.words = words_read_by(self._addresses)
        self.workspace_bytes = plan.workspace_bytes and plan.workspace_bytes + WORKSPACE_ALIGNMENT

    def run(self, words: Sequence[int]) -> None:
        pack = self._pack_for(*[address.at(words) for address in self._addresses])
        try:
            self._execute(self._plan.descriptor.handle, pack.handle)
        except DeviceError:
            other = None if self._has_run else self._run_another(pack)
            if other is None:
                raise
            self._plan = other
        self._has_run = True

    def _run_another(self, pack: Descriptor) -> ExecutionPlan | None:
        """Some engines find only when they first run that they cannot."""
        for plan in self._search().plans():
            if plan.workspace_bytes <= self._plan.workspace_bytes:
                with contextlib.suppress(DeviceError):
                    self._execute(plan.descriptor.handle, pack.handle)
                    return plan
        return None
