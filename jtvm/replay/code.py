"""What a function's code can refer to, and whose code it is."""

from __future__ import annotations

import dis
import functools
import re
import sys
from types import CodeType
from typing import NamedTuple

# These hold no state that a step depends on, apart from what is looked at by other means.
_LIBRARIES = sys.stdlib_module_names | {"jtvm", "numpy", "tqdm", "tvm"}
_GLOBAL_ACCESSES = {"LOAD_GLOBAL", "STORE_GLOBAL", "LOAD_NAME"}
_VARIABLE = r"LOAD_(FAST|FAST_BORROW|DEREF|GLOBAL) (LOAD_ATTR )*"
_SPELLED_OUT = re.compile(
    rf"{_VARIABLE}LOAD_CONST (LOAD_(CONST|SMALL_INT) |{_VARIABLE})?(PRE)?CALL\b"
)


class Names(NamedTuple):
    """`attributes` includes the strings that could name one."""

    globals: tuple[str, ...]
    attributes: frozenset[str]
    imports: tuple[str, ...]


@functools.lru_cache(4096)
def names_in(code: CodeType) -> Names:
    steps = list(dis.get_instructions(code))
    found = [i.argval for i in steps if i.opname in _GLOBAL_ACCESSES]
    imports = [i.argval for i in steps if i.opname == "IMPORT_NAME"]
    attributes = set(code.co_names)
    if all(_spells_out_name(steps[n + 1 :]) for n, i in enumerate(steps) if i.argval == "getattr"):
        attributes.discard("getattr")
    constants = list(code.co_consts)
    for constant in constants:
        if isinstance(constant, CodeType):
            inner = names_in(constant)
            found += inner.globals
            imports += inner.imports
            attributes |= inner.attributes
        elif isinstance(constant, tuple):
            constants += constant
        elif isinstance(constant, str) and constant.isidentifier():
            attributes.add(constant)
    return Names(tuple(dict.fromkeys(found)), frozenset(attributes), tuple(imports))


def _spells_out_name(steps: list[dis.Instruction]) -> bool:
    """Whether the arguments of a `getattr` are as in `(self.options, "name", default)`."""
    text = " ".join(step.opname for step in steps[:12] if step.opname != "PUSH_NULL")
    return _SPELLED_OUT.match(text) is not None


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


def is_users(module: object) -> bool:
    """Whether the module of this name is the program's, or that of a library built on jtvm."""
    if package_of(module) not in _LIBRARIES:
        return True
    # A script may well be called `test.py` or `trace.py`.
    path = getattr(sys.modules.get(str(module)), "__file__", None)
    is_standard = package_of(module) in sys.stdlib_module_names
    return is_standard and path is not None and not path.startswith(_standard_folder())


@functools.cache
def _standard_folder() -> str:
    return str(dis.__file__).removesuffix("dis.py")
