"""Rewrites around sums of products, which keep a contraction plain to see and cheap to run."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple, cast

from jtvm.compiler import views
from jtvm.compiler.inversion import Inverse
from jtvm.compiler.views import plain_view, typical_size
from jtvm.graph import elementwise as ew
from jtvm.graph.elementwise import Elementwise
from jtvm.graph.indexing import IndexMap, index_map
from jtvm.graph.node import Node
from jtvm.graph.shapes import Reduce, Reshape, without
from jtvm.graph.sources import Constant, Index
from jtvm.ir import expr
from jtvm.ir.dtypes import FLOATS, HALVES, Shape, is_plain_zero
from jtvm.ir.expr import FALSE, TRUE, Expr
from jtvm.ir.sizes import is_unbounded, typical
from jtvm.schedules.cpu.windows_template import MOST_TAPS

if TYPE_CHECKING:
    from jtvm.compiler.simplify import Graph

MULTIPLY = ew.BINARY["multiply"]


class SumOfProducts(NamedTuple):
    """A product of two views, and the axes that it is summed over, of which there may be none."""

    product: Node
    axes: tuple[int, ...]

    @property
    def maps(self) -> list[IndexMap]:
        return [view.map for factor in self.product.inputs if (view := plain_view(factor))]

    @property
    def is_contraction(self) -> bool:
        """Whether each factor has an axis of the result to itself, or at least a digit of one.

        An axis that the other factor only divides, as groups do, is split when it is lowered.
        """
        return all(
            views.used_axes(own) - views.linear_axes(other) - set(self.axes)
            for own, other in (self.maps, self.maps[::-1])
        )

    @property
    def is_stencil(self) -> bool:
        """Whether it reads windows that are not summed, or that have too many taps to unroll."""
        for mapping in self.maps:
            windows = [index.axes for index in mapping.indices if views.slides(index)]
            taps = math.prod(min(typical(mapping.domain[n]) for n in axes) for axes in windows)
            if windows and (taps > MOST_TAPS or all(w.isdisjoint(self.axes) for w in windows)):
                return True
        return False


def _is_product(graph: Graph, node: Node) -> bool:
    is_of_views = node.op is MULTIPLY and all(map(plain_view, node.inputs))
    return is_of_views and node not in graph.pinned


def as_sum_of_products(graph: Graph, node: Node) -> SumOfProducts | None:
    """Axes of size one aside, the node's axes are those of the product that are not summed."""
    if isinstance(node.op, Reshape) and node not in graph.pinned:
        if [n for n in node.shape if n != 1] != [n for n in node.op.source if n != 1]:
            return None
        node = node.inputs[0]
    axes: tuple[int, ...] = ()
    if isinstance(node.op, Reduce) and node.op.combine == "add" and node not in graph.pinned:
        axes, node = node.op.axes, node.inputs[0]
    return SumOfProducts(node, axes) if _is_product(graph, node) else None


def contracted(graph: Graph, x: Node, axes: tuple[int, ...]) -> Node | None:
    """The sum of `x` over `axes`, if that is a contraction or a stencil, however spelled."""
    if isinstance(x.op, Elementwise) and not _is_product(graph, x):
        return None if x in graph.pinned else _through_wrapper(graph, x, x.op, axes)
    if isinstance(x.op, Reshape) and x not in graph.pinned and _is_product(graph, x.inputs[0]):
        mapping = views.of_reshape(x.op.source, x.shape)
        reshaped = tuple(graph.composed(factor, mapping) for factor in x.inputs[0].inputs)
        x = graph.elementwise(MULTIPLY, reshaped, x.dtype)
    inner = as_sum_of_products(graph, x)
    if inner is None:
        return None
    product = inner.product
    left = (n for n, extent in enumerate(product.shape) if n not in inner.axes and extent != 1)
    moved = {n: next(left) for n, extent in enumerate(x.shape) if extent != 1}
    whole = SumOfProducts(product, tuple(sorted([*inner.axes, *(moved[n] for n in axes)])))
    a, b = (factor.inputs[0] for factor in product.inputs)
    # A partial sum that is no larger than the operands may as well be stored.
    if inner.axes and typical_size(x) <= typical_size(a) + typical_size(b):
        return None
    is_stencil = not (whole.is_contraction or graph.policy.calls_libraries) and whole.is_stencil
    if not whole.is_contraction and (inner.axes or not is_stencil):
        return None
    factors = product.inputs
    if not graph.policy.calls_libraries:
        factors = tuple(_unguarded(graph, factor, not is_stencil) for factor in factors)
    total = graph.fold("add", graph.elementwise(MULTIPLY, factors, x.dtype), whole.axes)
    return graph.reshape(total, without(x.shape, axes))


def _through_wrapper(graph: Graph, x: Node, op: Elementwise, axes: tuple[int, ...]) -> Node | None:
    """A constant factor moves behind the sum, and a widening cast before the product."""
    terms = [source for source in x.inputs if not isinstance(source.op, Constant)]
    if len(terms) != 1 or terms[0].dtype not in FLOATS or not _may_hold_product(graph, terms[0]):
        return None
    (term,) = terms
    if op.name == "cast" and x.dtype == "float32" and term.dtype in HALVES:
        if not _is_product(graph, term):
            return None
        widened = tuple(_widened(graph, factor) for factor in term.inputs)
        product = graph.elementwise(MULTIPLY, widened, x.dtype)
        return contracted(graph, product, axes) if _is_product(graph, product) else None
    is_linear = op.name in ("multiply", "negative") or (op.name, x.inputs[0]) == ("divide", term)
    # Without its factor, a sum of half floats could overflow.
    total = contracted(graph, term, axes) if is_linear and x.dtype not in HALVES else None
    if total is None:
        return None
    operands = tuple(total if s is term else graph.constant_as(s, total.shape) for s in x.inputs)
    return graph.elementwise(op, operands, x.dtype)


def _may_hold_product(graph: Graph, node: Node) -> bool:
    """Looks only a few operators deep, which bounds the recursion."""
    for _ in range(4):
        terms = [source for source in node.inputs if not isinstance(source.op, Constant)]
        if not isinstance(node.op, Elementwise) or len(terms) != 1:
            break
        (node,) = terms
    return _is_product(graph, node)


def _widened(graph: Graph, factor: Node) -> Node:
    view = plain_view(factor)
    assert view is not None
    if not is_plain_zero(view.fill):
        return graph.cast(factor, "float32")
    return graph.view(graph.cast(factor.inputs[0], "float32"), view.map)


def _unguarded(graph: Graph, factor: Node, channels_last: bool) -> Node:
    """The factor as a view of a padded copy, which the innermost loops can read with no guard."""
    view, (source,) = plain_view(factor), factor.inputs
    assert view is not None
    indices, target = view.map.indices, view.map.target
    if view.map.valid in (TRUE, FALSE) or view.map.valid != expr.inside(indices, target):
        return factor
    if factor in graph.pinned or any(is_unbounded(x.high - x.low) for x in indices):
        return factor
    # Unless windows overlap, the guards cost no more as the factor is packed than in a copy.
    if not any(map(views.slides, indices)):
        return factor
    shape = cast(Shape, tuple(x.high - x.low + 1 for x in indices))
    if typical(math.prod(shape)) > typical_size(factor):
        return factor
    starts = [cast(int, x.low) for x in indices]
    shifted = tuple(axis + start for axis, start in zip(expr.axes_of(shape), starts, strict=True))
    padded = graph.view(source, index_map(shape, target, shifted), view.fill)
    graph.pinned.add(padded)
    if channels_last:
        graph.padded[padded] = tuple(n for n, index in enumerate(indices) if len(index.axes) > 1)
    inside = tuple(x - start for x, start in zip(indices, starts, strict=True))
    return graph.view(padded, index_map(factor.shape, shape, inside))


def gathered_sum(graph: Graph, values: Node, inverse: Inverse) -> Node | None:
    """If `values` is a sum of products, its scatter before the crop, by gathering each factor.

    Under the taps of a window, a contraction or a depthwise convolution relies on one factor being
    zero, as in padding. All else that is not valid is masked, since the other factor may be NaN.
    """
    gather, kept = inverse.gather, inverse.kept
    inner = as_sum_of_products(graph, values)
    if inner is None or any(view and view.fill for view in map(plain_view, inner.product.inputs)):
        return None
    product, axes = inner
    domain = (*gather.domain, *(product.shape[n] for n in axes))
    outer = (x for x, extent in zip(gather.indices, gather.target, strict=True) if extent != 1)
    summed = iter(expr.axes_of(domain)[len(gather.domain) :])
    indices = tuple(
        next(summed) if n in axes else expr.ZERO if extent == 1 else next(outer)
        for n, extent in enumerate(product.shape)
    )
    maps = [views.through(indices, domain, mapping) for mapping in inner.maps]
    sources = [factor.inputs[0] for factor in product.inputs]
    covered = {condition for mapping in maps for condition in expr.conjuncts(mapping.valid)}
    for condition in set(expr.conjuncts(gather.valid)) - covered:
        # It goes to the factor that it concerns, or else to the smaller one.
        costs = [len(condition.axes - views.used_axes(mapping)) for mapping in maps]
        n = min(range(2), key=lambda n: (costs[n], typical_size(sources[n])))
        allowed = expr.all_of([maps[n].valid, condition])
        maps[n] = index_map(domain, maps[n].target, maps[n].indices, allowed)
    terms = graph.elementwise(MULTIPLY, tuple(map(graph.view, sources, maps)), product.dtype)
    folded = tuple(range(kept, len(domain)))
    channels = (views.used_axes(maps[0]) & views.used_axes(maps[1])) - set(folded)
    is_depthwise = bool(channels) and any(map(views.slides, gather.indices))
    # Where both factors are zero, so is their product.
    first, second = (set(expr.conjuncts(mapping.valid)) for mapping in maps)
    conditions = [c for c in expr.conjuncts(gather.valid) if c not in first & second]
    of_results = [condition for condition in conditions if condition.axes.isdisjoint(folded)]
    has_filter = not all(any(map(views.slides, mapping.indices)) for mapping in maps)
    is_padded = (
        ((inverse.has_windows and has_filter) or of_results == conditions)
        and _is_product(graph, terms)
        and (is_depthwise or SumOfProducts(terms, folded).is_contraction)
    )
    if not is_padded:
        return graph.reduce("add", _masked(graph, terms, gather.valid), folded, domain[:kept])
    total = graph.reduce("add", terms, folded, domain[:kept])
    return _masked(graph, total, expr.all_of(of_results))


def _masked(graph: Graph, x: Node, condition: Expr) -> Node:
    if condition == TRUE:
        return x
    valid = graph.index(Index(x.shape, "bool", condition), ())
    return graph.elementwise(ew.SELECT, (valid, x, graph.literal(0, x.shape, x.dtype)), x.dtype)
