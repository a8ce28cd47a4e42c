"""Turns the body that the user wrote, with its `@` macros, into a C++ file."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from jtvm.errors import CompileError, DTypeError

ENTRY = "jtvm_entry"

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_TYPES = {"float32": "float", "float64": "double"} | {name: f"{name}_t" for name in _INTEGERS}
_INCLUDES = ("algorithm", "cmath", "cstdint", "cstring", "stdexcept", "string")

_ALIAS = re.compile(r"@alias\s*\(\s*(\w+)\s*,\s*(\w+)\s*\)")
_LITERAL = r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\])'"""
_TOKEN = re.compile(rf"{_LITERAL}|@\w+\s*\(|@PRECALC\b|.", re.DOTALL)

# The message outlives the call, for the caller to read.
_ENTRY_POINT = f"""
extern "C" const char* {ENTRY}(void** data, const int64_t* sizes) {{
  static thread_local std::string message;
  try {{ jittor::jtvm_body(data, sizes); return nullptr; }}
  catch (const std::exception& error) {{ message = error.what(); }}
  catch (...) {{ message = "an exception that is no std::exception"; }}
  return message.c_str();
}}
"""

# The rank and the dtype of each tensor. Sizes are arguments, so other sizes compile nothing.
Kinds = Sequence[tuple[int, str]]


def cpp_file(
    header: str, body: str, inputs: Kinds, outputs: Kinds, names: Mapping[str, str]
) -> str:
    """Its entry takes the addresses of the inputs and outputs, and all their sizes in a row."""
    kinds = [*inputs, *outputs]
    own = [f"in{n}" for n in range(len(inputs))] + [f"out{n}" for n in range(len(outputs))]
    places = {name: n for n, name in enumerate(own)}
    for alias, name in [("out", "out0"), *names.items(), *_ALIAS.findall(f"{header}\n{body}")]:
        # A header is shared with the gradients, which have other tensors.
        if name in places:
            places[alias] = places[name]
    ranks = {name: kinds[place][0] for name, place in places.items()}
    return "\n".join(
        [
            *(f"#include <{name}>" for name in _INCLUDES),
            *(f"using {name} = {spelling};" for name, spelling in _TYPES.items()),
            "using index_t = int;",
            '#line 1 "cpu_header"',
            _ALIAS.sub("", header),
            '#line 1 "jtvm"',
            "namespace jittor {",
            "static void jtvm_body(void** jtvm_data, const int64_t* jtvm_sizes) {",
            *(_declarations(name, place, kinds) for name, place in places.items()),
            "{",
            '#line 1 "source"',
            _expanded(_ALIAS.sub("", body), ranks),
            "}}}",
            _ENTRY_POINT,
        ]
    )


def _declarations(name: str, place: int, kinds: Kinds) -> str:
    rank, dtype = kinds[place]
    if dtype not in _TYPES and dtype != "bool":
        raise DTypeError(f"code: C++ has no {dtype}; cast to float32")
    first = sum(earlier for earlier, _ in kinds[:place])
    lines = [
        f"using {name}_type = {dtype};",
        f"auto* {name}_p = static_cast<{dtype}*>(jtvm_data[{place}]);",
    ]
    stride = "1"
    for axis in reversed(range(rank)):
        lines.append(f"const index_t {name}_shape{axis} = jtvm_sizes[{first + axis}];")
        lines.append(f"const int64_t {name}_stride{axis} = {stride};")
        stride = f"{name}_stride{axis} * {name}_shape{axis}"
    return " ".join(lines)


def _expanded(body: str, ranks: Mapping[str, int]) -> str:
    """`@x(i, j)` becomes `x_p[(i) * x_stride0 + (j) * x_stride1]`."""
    pieces: list[str] = []
    # For each open bracket: the tensor that it indexes, or "", and the axis that it has got to.
    brackets: list[tuple[str, int]] = []
    for token in _TOKEN.findall(body):
        name, axis = brackets[-1] if brackets else ("", 0)
        piece = token
        if token == "@PRECALC":
            piece = ""
        elif token[0] == "@":
            name = token[1:-1].strip()
            if name not in ranks:
                known = ", ".join(f"@{each}(...)" for each in ranks)
                raise CompileError(f"code: @{name} is unknown; the macros are {known}")
            brackets.append((name, 0))
            piece = f"{name}_p[("
        elif token in ("(", "[", "{"):
            brackets.append(("", 0))
        elif token == "," and name:
            brackets[-1] = (name, axis + 1)
            piece = f") * {name}_stride{axis} + ("
        elif token in (")", "]", "}") and brackets:
            brackets.pop()
            if name and axis + 1 != ranks[name]:
                raise CompileError(f"code: @{name} takes {ranks[name]} indices, not {axis + 1}")
            piece = ")]" if name else token
        pieces.append(piece)
    return "".join(pieces)
