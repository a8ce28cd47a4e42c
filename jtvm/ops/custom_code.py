"""Operators that the user writes in NumPy or in C++."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from jtvm.errors import ArgumentError, CustomOpError, DTypeError, GradientError
from jtvm.graph.host import Arrays, Fill, Signature
from jtvm.ops.host import Backward, on_host
from jtvm.var.arguments import as_shape
from jtvm.var.handle import Handle
from jtvm.var.operands import Operand, as_var
from jtvm.var.promotion import dtype_name

if TYPE_CHECKING:
    from jtvm.var.variable import Var

NumpyFunction = Callable[[Any, dict[str, Any]], object]


def numpy_code(
    shape: Any,
    dtype: Any,
    inputs: Sequence[Operand],
    forward: NumpyFunction,
    backward: Sequence[NumpyFunction | None] | None = None,
) -> Any:
    """A Var that `forward(np, data)` computes when it is needed, or for lists, a list of them.

    It fills `data["outputs"]` from `data["inputs"]`. `backward[k]` fills the gradient of input
    `k`, and also gets `dout`, `f_outputs` and `out_index`.
    """
    signature, given = _signature("numpy_code", shape, dtype), _vars("numpy_code", inputs)
    rules = _one_for_each("numpy_code: backward", backward, given)
    if not callable(forward) or not all(rule is None or callable(rule) for rule in rules):
        raise DTypeError("numpy_code: forward and each backward must be a function (np, data)")

    def gradient_fill(rule: NumpyFunction, back: Backward, _: Signature) -> Fill:
        return partial(_call_backward, rule, len(back.inputs), back.number)

    derivative = partial(_derivative, "numpy_code", "backward", rules, gradient_fill)
    outputs = on_host("numpy_code", partial(_call, forward), signature, given, derivative)
    return outputs if isinstance(dtype, list | tuple) else outputs[0]


def _call(function: NumpyFunction, inputs: Arrays, outputs: Arrays, **more: Any) -> None:
    data = {"inputs": inputs, "outputs": list(outputs), **more}
    returned = function(np, data)
    is_replaced = list(map(id, data["outputs"])) != list(map(id, outputs))
    if is_replaced or _is_only_returned(returned, outputs):
        raise ArgumentError('data["outputs"] must be filled in place, as by np.copyto(out, value)')


def _is_only_returned(returned: object, outputs: Arrays) -> bool:
    """Whether a function gave values back, and left the outputs as the zeros that they were."""
    results = returned if isinstance(returned, list | tuple) else [returned]
    arrays = [result for result in results if isinstance(result, np.ndarray | np.generic)]
    if not arrays or any(output.any() for output in outputs):
        return False
    return any(array.any() for array in arrays)


def _call_backward(
    function: NumpyFunction, count: int, number: int, arrays: Arrays, outputs: Arrays
) -> None:
    inputs, (dout, *results) = arrays[:count], arrays[count:]
    _call(function, inputs, outputs, dout=dout, f_outputs=results, out_index=number)


def code(
    shape: Any,
    dtype: Any,
    inputs: Sequence[Operand] = (),
    cpu_src: str = "",
    cpu_grad_src: Sequence[str | None] | None = None,
    cpu_header: str = "",
    cuda_src: str = "",
    cuda_grad_src: Sequence[str] | None = None,
    cuda_header: str = "",
) -> Any:
    """A Var that the C++ in `cpu_src` computes, or for lists, a list of them.

    `cpu_grad_src[k]` writes the gradient of input `k`. The CUDA sources are not used.
    """
    # Few programs need it, and `subprocess` is slow to import.
    from jtvm.runtime.cpp.function import cpp_function

    signature, given = _signature("code", shape, dtype), _vars("code", inputs)
    rules = _one_for_each("code: cpu_grad_src", cpu_grad_src, given)
    if not all(isinstance(text, str) for text in (cpu_src, cpu_header, *filter(None, rules))):
        raise DTypeError("code: cpu_src, cpu_header and each cpu_grad_src must be a string")
    if not cpu_src:
        raise ArgumentError("code needs cpu_src, which serves every device; cuda_src is not run")

    def gradient_fill(source: str, back: Backward, result: Signature) -> Fill:
        count = len(back.inputs)
        names = {f"pout{n}": f"in{count + 1 + n}" for n in range(len(back.outputs))}
        names |= {"dout": f"in{count}", "pout": names[f"pout{back.number}"]}
        return cpp_function(cpu_header, source, _signature_of(_read_by(back)), result, names)

    fill = cpp_function(cpu_header, cpu_src, _signature_of(given), signature, {})
    derivative = partial(_derivative, "code", "cpu_grad_src", rules, gradient_fill)
    outputs = on_host("code", fill, signature, given, derivative)
    return outputs if isinstance(dtype, list | tuple) else outputs[0]


def _derivative(
    name: str,
    argument: str,
    rules: Sequence[Any],
    gradient_fill: Callable[[Any, Backward, Signature], Fill],
    back: Backward,
) -> list[Var | None]:
    pieces: list[Var | None] = [None] * len(rules)
    for position in [n for n, is_wanted in enumerate(back.wanted) if is_wanted]:
        if not rules[position]:
            raise GradientError(
                f"{name}: input {position} needs a gradient, but has no {argument}; give it one, "
                "or detach that input"
            )
        result = _signature_of([back.inputs[position]])
        fill = gradient_fill(rules[position], back, result)
        (pieces[position],) = on_host(f"the {argument} of {name}", fill, result, _read_by(back))
    return pieces


def _read_by(back: Backward) -> list[Var]:
    return [*back.inputs, back.dout, *back.outputs]


def _signature_of(variables: Sequence[Var]) -> Signature:
    return [(var._node.shape, var._node.dtype) for var in variables]


def _signature(name: str, shape: Any, dtype: Any) -> Signature:
    if not isinstance(dtype, list | tuple):
        return [(as_shape(name, shape), dtype_name(dtype))]
    if any(isinstance(each, Handle) for each in dtype):
        raise DTypeError(f"{name} takes the shapes and dtypes of its outputs, and not Vars to fill")
    if not isinstance(shape, list | tuple) or not dtype or len(shape) != len(dtype):
        raise ArgumentError(f"{name}: {len(dtype)} dtypes need as many shapes, not {shape!r}")
    return [(as_shape(name, each), dtype_name(dtype[n])) for n, each in enumerate(shape)]


def _vars(name: str, inputs: Sequence[Operand]) -> list[Var]:
    if not isinstance(inputs, list | tuple):
        raise DTypeError(f"{name}: inputs is a list of Vars, not a {type(inputs).__name__}")
    first = next((x for x in inputs if isinstance(x, Handle)), None)
    return [as_var(x, first) for x in inputs]


def _one_for_each(what: str, rules: Sequence[Any] | None, inputs: Sequence[Var]) -> list[Any]:
    rules = () if rules is None else rules
    if not isinstance(rules, list | tuple) or len(rules) > len(inputs):
        raise ArgumentError(f"{what} is a list with at most one item for each input")
    return [*rules, *[None] * (len(inputs) - len(rules))]


def compile_custom_op(*args: Any, **kwargs: Any) -> NoReturn:
    """Always an error, which says what to use."""
    raise CustomOpError(
        "compile_custom_op and compile_custom_ops build on Jittor's C++ classes, which jtvm does "
        "not have. Use jt.tensor_expression, or reindex and reindex_reduce, for an operator that "
        "fuses and is tuned, jt.code(cpu_src=...) for C++, or jt.numpy_code for NumPy"
    )


compile_custom_ops = compile_custom_op
