"""Turns each node that has a stage into a nest that stores it, and gives it a buffer."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from jtvm.compiler import channels, layouts
from jtvm.compiler.along import nest_along
from jtvm.compiler.contractions import along, find_contraction
from jtvm.compiler.lowering import Lowering, cached_offset
from jtvm.compiler.nest import Nest, Refinement
from jtvm.compiler.plan import BufferSpec, Request
from jtvm.compiler.rereading import FEWEST_READERS, RereadMatrices
from jtvm.compiler.simplify import UNWRITTEN
from jtvm.compiler.translate import Translation, owner_of
from jtvm.compiler.views import colliding_axes, size_of
from jtvm.graph.along import AlongAxis
from jtvm.graph.indexing import Reindex, Scatter
from jtvm.graph.node import Node
from jtvm.graph.shapes import Reduce
from jtvm.ir import expr
from jtvm.ir.expr import TRUE
from jtvm.ir.kernel import Fold, Load, Store
from jtvm.ir.layout import Layout

if TYPE_CHECKING:
    from jtvm.compiler.library_calls import LibraryCall


class Stages:
    """`buffer_of` and `specs` grow as nodes are lowered, which must be in order."""

    def __init__(self, request: Request, translation: Translation, readers: Counter[Node]) -> None:
        self._translation = translation
        self._readers = readers
        self._vector_bytes = request.vector_bytes
        self._passes = request.passes
        self._gpu = request.gpu
        self._generates = not translation.graph.policy.calls_libraries
        # The constant leaves that no nest has read yet.
        self._movable = set(request.constants if request.passes.layouts else ())
        self._constants: dict[str, int] = {}
        self.buffer_of = {leaf: n for n, leaf in enumerate(translation.leaves)}
        self.specs = [
            BufferSpec(leaf.dtype, size_of(leaf), layout)
            for leaf, layout in zip(request.leaves, request.layouts, strict=True)
        ]
        self._matrices = RereadMatrices(self.specs)
        # Buffers that a later scatter wrote into, so that they no longer hold their first node.
        self.overwritten: set[Node] = set()
        # For each buffer that begins as a leaf's copy, for a scatter to write into: the leaf's.
        self.copied_leaves: dict[int, int] = {}
        # For a buffer and its digits in another order, the buffer that has the copy.
        self._copies: dict[tuple[int, tuple[channels.Digit, ...]], int] = {}

    def lower(self, node: Node) -> Iterator[Nest]:
        if node.op is UNWRITTEN:
            if size_of(node) == 0:
                self._new_buffer(node, None)
        elif isinstance(node.op, Scatter):
            yield from self._scatter(node, node.op)
        elif isinstance(node.op, AlongAxis):
            nest, layout = nest_along(node, len(self.specs), self._lowering, self._passes.layouts)
            self._new_buffer(node, layout)
            self._movable -= {load.operand for load in nest.loads()}
            yield nest
        else:
            yield from self._dense(node, node)

    def _new_buffer(self, node: Node, layout: Layout | None) -> int:
        self.buffer_of[node] = len(self.specs)
        self.specs.append(BufferSpec(node.dtype, size_of(node), layout))
        return self.buffer_of[node]

    def _lowering(self, nest: Nest, copies: Mapping[int, int] | None = None) -> Lowering:
        buffers = self.buffer_of
        if copies:
            buffers = {node: copies.get(buffer, buffer) for node, buffer in buffers.items()}
        return Lowering(nest, buffers, self.specs, self._translation.arguments, self._constants)

    def _dense(
        self, node: Node, owner: Node, copies: Mapping[int, int] | None = None
    ) -> Iterator[Nest]:
        """A nest that writes every element of `node` into a new buffer for `owner`, after those
        that copy its operands. It reads the `copies` in the place of their buffers.
        """
        op = node.op if node not in self.buffer_of else None
        source = node.inputs[0] if isinstance(op, Reduce) else node
        nest = Nest(source.shape, op.axes if isinstance(op, Reduce) else ())
        value = self._lowering(nest, copies).value(source, expr.axes_of(source.shape))
        if isinstance(op, Reduce):
            value = nest.add(Fold(node.dtype, op.combine, value))
        nest.stores.append(Store(len(self.specs), value, expr.ZERO))
        loops = Refinement(nest.extents, nest.expressions())
        nest = nest if loops.is_identity else nest.refined(loops)
        value = nest.stores[0].value

        call = self._library_call(nest)
        nest.is_call = call is not None
        if self._passes.contractions:
            nest.contraction = find_contraction(nest, value, self._vector_bytes, self._movable)
            if self._generates and (packed := layouts.packed(nest, self._movable, self.specs)):
                operand, layout = packed
                self._movable.remove(operand)
                self.specs[operand] = dataclasses.replace(self.specs[operand], layout=layout)
                yield from self._dense(node, owner, copies)
                return
        if copies is None and self._passes.layouts and nest.reduced:
            copies = yield from self._channels_last(self._misplaced(nest, call, source))
            if copies:
                yield from self._dense(node, owner, copies)
                return
        self._movable -= {load.operand for load in nest.loads()}
        padded: Mapping[Node, tuple[int, ...]] = self._translation.graph.padded
        if call and self._passes.layouts:
            order = call.result_order()
            nest.contraction = nest.contraction and along(nest, nest.contraction, order[-1])
        elif nest.contraction:
            order = layouts.contraction_order(nest)
        elif not self._passes.layouts or self._is_transposed_leaf(node, nest):
            order = nest.kept
        elif node in padded:
            windows = [n for old in padded[node] for n in loops.axes[old].axes]
            order = layouts.channels_last(nest, windows, has_batch=node.shape[0] > 1)
        else:
            order = layouts.followed_order(nest, nest.kept)
        layout, offset = layouts.dense(nest, order)
        nest.stores = [Store(self._new_buffer(owner, layout), value, offset)]
        if self._rereads_columns(node, nest) and (copy := self._matrices.redirect(nest)):
            yield copy
        yield nest

    def _library_call(self, nest: Nest) -> LibraryCall | None:
        if self._gpu is None or not self._passes.contractions:
            return None
        # A program with no GPU does not pay for the import.
        from jtvm.compiler.library_calls import library_call

        return library_call(nest, self.specs, self._gpu)

    def _rereads_columns(self, node: Node, nest: Nest) -> bool:
        """Equal views are one node, so its readers are the products that have it as a factor."""
        if not (nest.contraction and self._passes.layouts and self._generates):
            return False
        columns = nest.values[nest.contraction.columns]
        return isinstance(columns, Load) and any(
            self._readers[factor] >= FEWEST_READERS
            and self.buffer_of.get(owner_of(source)) == columns.operand
            for factor in node.inputs[0].inputs
            for source in factor.inputs[:1]
        )

    def _is_transposed_leaf(self, node: Node, nest: Nest) -> bool:
        """Such a view is stored only to be read. In its source's order it would be moved twice."""
        if not isinstance(node.op, Reindex) or len(nest.values) != 1:
            return False
        (source, *extras), mapping = node.inputs, node.op.map
        is_whole = mapping.valid == TRUE and size_of(source) == size_of(node)
        return source.op is None and not extras and is_whole

    def _misplaced(
        self, nest: Nest, call: LibraryCall | None, source: Node
    ) -> Iterable[channels.Channels]:
        if call:
            return call.misplaced_channels()
        is_direct = self._generates and not nest.contraction
        return channels.under_windows(nest, has_batch=source.shape[0] > 1) if is_direct else ()

    def _channels_last(
        self, wanted: Iterable[channels.Channels]
    ) -> Generator[Nest, None, dict[int, int]]:
        """Yields the copies that a nest over windows still lacks, and returns all that it reads."""
        copies: dict[int, int] = {}
        for buffer, extent, stride in wanted:
            spec = self.specs[buffer]
            digits = channels.moved_innermost(spec, extent, stride)
            if digits is None or buffer in copies:
                continue
            moved = dataclasses.replace(spec, layout=channels.layout_of(digits))
            if buffer in self._movable:
                self.specs[buffer], copies[buffer] = moved, buffer
                self._movable.remove(buffer)
                continue
            if (buffer, digits) not in self._copies:
                self._copies[buffer, digits] = len(self.specs)
                self.specs.append(moved)
                yield channels.copying(digits, spec.dtype, buffer, len(self.specs) - 1)
            copies[buffer] = self._copies[buffer, digits]
        return copies

    def _scatter(self, node: Node, op: Scatter) -> Iterator[Nest]:
        base, values, extras = node.inputs[0], node.inputs[1], node.inputs[2:]
        is_spare = base.op is not None and self._readers[base] == 1 and base not in node.inputs[1:]
        if base.op is UNWRITTEN:
            self._new_buffer(node, self._layout_of_whole(values, node))
        elif is_spare and base in self.buffer_of and base not in self._translation.graph.pinned:
            self.buffer_of[node] = self.buffer_of[base]
            self.overwritten.add(base)
        else:
            yield from self._dense(base, node)
            if base.op is None:
                self.copied_leaves[self.buffer_of[node]] = self.buffer_of[base]

        buffer, indices = self.buffer_of[node], expr.axes_of(values.shape)
        nest = Nest(values.shape, colliding_axes(op.map))
        lowering = self._lowering(nest)
        places = [lowering.index(x, indices, extras, TRUE) for x in op.map.indices]
        offset = cached_offset(self.specs[buffer].layout, node.shape).substitute(places)
        guard = lowering.index(op.map.valid, indices, extras, TRUE)
        nest.stores.append(
            Store(buffer, lowering.value(values, indices), offset, guard, op.combine)
        )
        self._movable -= {load.operand for load in nest.loads()}
        yield nest.refined(Refinement(nest.extents, nest.expressions()))

    def _layout_of_whole(self, piece: Node, whole: Node) -> Layout | None:
        """A concatenation has its axes in the order of its first piece's."""
        if not self._passes.layouts:
            return None
        probe = Nest(piece.shape, ())
        self._lowering(probe).value(piece, expr.axes_of(piece.shape))
        order = layouts.followed_order(probe, probe.kept)
        return layouts.dense(Nest(whole.shape, ()), order)[0]
