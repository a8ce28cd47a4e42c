"""The layouts in which a GPU's libraries read and write the tensors of a sum of products.

A convolution has its three tensors in one format: channels-last for tensor cores, and otherwise
that of its image. Other results follow their inputs, so nothing is transposed between layers.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from jtvm.compiler.channels import Channels
from jtvm.compiler.fusion import Group
from jtvm.compiler.kernels import step_for
from jtvm.compiler.nest import Nest
from jtvm.compiler.plan import BufferSpec
from jtvm.ir import expr
from jtvm.ir.dtypes import FLOATS, HALVES
from jtvm.ir.kernel import Apply, Fold
from jtvm.schedules.cuda.relay.convolution import Format, order_of
from jtvm.schedules.cuda.relay.gemm import best_fit
from jtvm.schedules.cuda.relay.tensors import AMPERE, input_dtype, plain_load
from jtvm.schedules.cuda.target import CudaTarget
from jtvm.schedules.loops import memory_order
from jtvm.schedules.patterns.calls import Call, call_of, operation_of, reads_channels_first
from jtvm.schedules.patterns.operations import TENSORS, Match
from jtvm.schedules.patterns.products import Products


class LibraryCall:
    """`buffers` has the plan's buffer for each operand of the call's kernel."""

    def __init__(self, call: Call, buffers: Sequence[int], gpu: CudaTarget) -> None:
        self._call, self._buffers, self._kernel = call, buffers, call.terms.kernel
        self._dtype = dtype = input_dtype(call.terms, gpu.arch)
        has_tf32 = dtype == "float32" and gpu.allows_tf32 and gpu.arch >= AMPERE
        self._has_tensor_cores = dtype in HALVES or has_tf32

    def _format(self, match: Match, has_channels_last: bool) -> Format:
        return Format(self._call.terms, match, self._dtype, has_channels_last)

    def _has_channels_last(self, match: Match) -> bool:
        if self._has_tensor_cores:
            return True
        image = TENSORS[operation_of(match).direction][0]
        first, last = (bool(self._format(match, x).places[image]) for x in (False, True))
        return last if first != last else not reads_channels_first(match)

    def misplaced_channels(self) -> Iterator[Channels]:
        """The inputs whose channels are first, and should be last. Other calls may share a copy."""
        match = self._call.convolution
        if match is None or self._call.products or not self._has_channels_last(match):
            return
        first, last = self._format(match, False), self._format(match, True)
        for tensor, source in zip(first.places, match.inputs, strict=False):
            load = plain_load(self._kernel, source.values, self._dtype)
            if load is None or last.places[tensor] or not first.places[tensor]:
                continue
            shape, sides = first.operation.shape_of(tensor), len(first.operation.windows)
            # A copy is of the whole buffer, of which a slice may be a small part.
            if 2 * math.prod(shape) > (self._kernel.operands[load.operand].size or 0):
                stride = math.prod(shape[-sides:])
                yield Channels(self._buffers[load.operand], shape[-sides - 1], stride)

    def result_order(self) -> list[int]:
        """The kept loops, from the outermost to the innermost in memory."""
        terms, products, match = self._call
        if match is not None:
            operation = operation_of(match)
            result = TENSORS[operation.direction][-1]
            axes = order_of(operation, result, self._has_channels_last(match))
            indices = (match.indices[axis] for axis in axes)
            return [n for x in indices for n in memory_order(self._kernel, sorted(x.axes), [x])]
        assert products is not None

        def cost(order: list[int]) -> int:
            offset = expr.position_among(order, terms.extents)
            return best_fit(terms, products, self._dtype, offset).cost

        return min(self._orders_for(products), key=cost)

    def _orders_for(self, products: Products) -> Iterator[list[int]]:
        """The likeliest to suit the result's readers comes first."""
        kernel, (a, b) = self._kernel, (x.loads[0].offset for x in (products.a, products.b))
        rows = memory_order(kernel, products.rows, [a])
        columns = memory_order(kernel, products.columns, [b])
        for offset, own, others in ((b, columns, rows), (a, rows, columns)):
            order = memory_order(kernel, [*products.batch, *products.depth, *own], [offset])
            cut = min(map(order.index, products.depth))
            inner = [n for n in order[cut:] if n not in products.depth]
            # Attention's heads lie side by side in its values, and so they will in its result.
            if order[-1] in own and not set(inner).isdisjoint(products.batch):
                yield [*order[:cut], *others, *inner]
        yield list(kernel.kept)
        yield [*memory_order(kernel, products.batch, [a]), *rows, *columns]


def library_call(nest: Nest, specs: Sequence[BufferSpec], gpu: CudaTarget) -> LibraryCall | None:
    """For a nest whose one store is to the buffer that comes after `specs`."""
    total = nest.values[nest.stores[0].value]
    product = nest.values[total.source] if isinstance(total, Fold) else None
    if not isinstance(product, Apply) or product.op != "multiply" or total.dtype not in FLOATS:
        return None
    result = BufferSpec(total.dtype, nest.volume(nest.kept), None)
    step = step_for(Group(0, nest, {}), [*specs, result], {len(specs)})
    assert step is not None
    call = call_of(step.kernel)
    return LibraryCall(call, step.buffers, gpu) if call else None
