"""The dtypes in which a library gets its tensors, and where they lie."""

from __future__ import annotations

from typing import NamedTuple

from jtvm.ir.dtypes import HALVES
from jtvm.ir.expr import TRUE, Expr
from jtvm.ir.kernel import Apply, Kernel, Load, Store, Value, sources_of
from jtvm.schedules.patterns.terms import Terms, extracted, unmasked

# The first architecture whose libraries take bfloat16 and TF32.
AMPERE = 80


class Place(NamedTuple):
    """A tensor starts at this element of an operand."""

    operand: int
    start: Expr


def _source_dtype(values: tuple[Value, ...]) -> str:
    """The dtype that the last value was widened from, or else its own."""
    value = values[unmasked(values, len(values) - 1)[0]]
    is_widened = isinstance(value, Apply) and (value.op, value.dtype) == ("cast", "float32")
    source = values[value.args[0]] if isinstance(value, Apply) and is_widened else value
    return source.dtype if source.dtype in HALVES else value.dtype


def input_dtype(terms: Terms, arch: int) -> str:
    """The narrowest that holds both factors exactly."""
    first, second = (_source_dtype(factor.values) for factor in terms.factors)
    dtype = first if first == second else terms.dtype
    return "float32" if dtype == "bfloat16" and arch < AMPERE else dtype


def _is_cast(item: Value | Store, dtype: str) -> bool:
    return isinstance(item, Apply) and (item.op, item.dtype) == ("cast", dtype)


def result_dtype(terms: Terms, inputs: str) -> str:
    """That of the inputs, unless the kernel reads their sum with more digits."""
    kernel = terms.kernel
    items: list[Value | Store] = [*kernel.values, *kernel.stores]
    readers = (item for item in items if terms.fold in sources_of(item))
    is_rounded = terms.dtype in HALVES or all(_is_cast(item, inputs) for item in readers)
    return inputs if is_rounded else terms.dtype


def narrowed(values: tuple[Value, ...], dtype: str) -> tuple[Value, ...]:
    """Without the cast that ends them, if that widens from `dtype`."""
    last = values[-1]
    if isinstance(last, Apply) and last.op == "cast" and values[last.args[0]].dtype == dtype:
        return extracted(values, last.args[0])
    return values


def plain_load(kernel: Kernel, values: tuple[Value, ...], dtype: str) -> Load | None:
    """The load, if the values are only elements of an operand of this dtype."""
    last = narrowed(values, dtype)[-1]
    if not isinstance(last, Load) or last.guard != TRUE:
        return None
    return last if last.dtype == kernel.operands[last.operand].dtype == dtype else None


def plain_store(terms: Terms, dtype: str) -> Store | None:
    """The store, if the kernel does nothing but write the sum to an operand of this dtype."""
    kernel = terms.kernel
    store, *others = kernel.stores
    value = kernel.values[store.value]
    is_sum = store.value == terms.fold or (
        _is_cast(value, dtype) and sources_of(value) == [terms.fold]
    )
    has_dtype = value.dtype == kernel.operands[store.operand].dtype == dtype
    is_plain = store.guard == TRUE and store.offset.axes == set(kernel.kept) and not others
    return store if is_sum and has_dtype and is_plain else None
