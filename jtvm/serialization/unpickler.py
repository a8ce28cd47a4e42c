"""An unpickler that makes only data, at a cost in proportion to the file's size."""

from __future__ import annotations

import functools
import os
import pickle
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import IO, Any

from jtvm.errors import CheckpointError
from jtvm.serialization import makers
from jtvm.serialization.allowance import Allowance, LimitError
from jtvm.serialization.makers import Names, expect

Instruction = Callable[[Any], None]

_PYTHONS: dict[int, Instruction] = dict(pickle._Unpickler.dispatch)
_BATCH = 1024
_SMALL_READ = 1 << 16
# Python frees a chain of these by recursion in C, and any other container breaks the chain.
_CHAINING = (deque, defaultdict)
_MOST_LINKS = 10_000


def read_exactly(file: IO[bytes], count: int) -> bytes:
    """A count that the file gave is held against the file's size before memory is taken."""
    if count > _SMALL_READ:
        here, end = file.tell(), file.seek(0, os.SEEK_END)
        if count > end - file.seek(here):
            raise EOFError("it ends within a value")
    if len(data := file.read(count)) < count:
        raise EOFError("it ends within a value")
    return data


def _whole_line(file: IO[bytes]) -> bytes:
    """A name that was cut short would otherwise be refused as a stranger's."""
    if not (line := file.readline()).endswith(b"\n"):
        raise EOFError("the pickle ends within a line")
    # Every string of a text pickle would silently end in a carriage return.
    if line.endswith(b"\r\n"):
        raise CheckpointError("it is no pickle, or one whose line ends were changed to Windows'")
    return line


def _skip_frame(self: Unpickler) -> None:
    """Frames are only a hint for buffering."""
    self.read(8)


def _bytearray(self: Unpickler) -> None:
    self.append(bytearray(self.read(int.from_bytes(self.read(8), "little"))))


def _put(self: Unpickler) -> None:
    """Its number is spelled out, and so may have any size."""
    number = int(self.readline())
    self.allowance.take_for_keys([number])
    self.memo[number] = self.stack[-1]  # type: ignore[attr-defined]


def _reduce(self: Unpickler) -> None:
    arguments = self.stack.pop()
    self.append(self.call(self.stack.pop(), arguments))


def _reduce_with_keywords(self: Unpickler) -> None:
    """No class of plain data is saved with keywords, and the others are refused by name."""
    self.stack.pop()
    _reduce(self)


def _build(self: Unpickler) -> None:
    state = self.stack.pop()
    self.set_state(self.stack[-1], state)


def _filling(code: bytes, kinds: Any, count: int | None, keys: slice) -> Instruction:
    """Python's instruction, after a check of its container and of the items that get hashed.

    It takes `count` items, or else those from the last mark on. Without `kinds` it makes the
    container.
    """
    fill = _PYTHONS[code[0]]

    def checked(self: Unpickler) -> None:
        items = self.stack[-count:] if count else self.stack
        if kinds:
            target = self.stack[-count - 1] if count else self.metastack[-1][-1]
            self.check_filling(target, kinds, items)
        self.allowance.take_for_keys(items[keys])
        fill(self)

    return checked


_NONE, _ALL, _EVERY_OTHER = slice(0), slice(None), slice(None, None, 2)
_TRUSTING = {**_PYTHONS, pickle.FRAME[0]: _skip_frame, pickle.BYTEARRAY8[0]: _bytearray}
# Extensions get past `find_class`, and buffers are never in the file.
_LEFT_OUT = pickle.EXT1 + pickle.EXT2 + pickle.EXT4 + pickle.NEXT_BUFFER + pickle.READONLY_BUFFER
GUARDED = {
    **{code: run for code, run in _TRUSTING.items() if code not in _LEFT_OUT},
    pickle.PUT[0]: _put,
    pickle.REDUCE[0]: _reduce,
    pickle.NEWOBJ[0]: _reduce,
    pickle.NEWOBJ_EX[0]: _reduce_with_keywords,
    pickle.BUILD[0]: _build,
    **{
        code[0]: _filling(code, kinds, count, keys)
        for code, kinds, count, keys in (
            (pickle.APPEND, (list, deque), 1, _NONE),
            (pickle.APPENDS, (list, deque), None, _NONE),
            (pickle.SETITEM, dict, 2, _EVERY_OTHER),
            (pickle.SETITEMS, dict, None, _EVERY_OTHER),
            (pickle.ADDITEMS, set, None, _ALL),
            (pickle.DICT, None, None, _EVERY_OTHER),
            (pickle.FROZENSET, None, None, _ALL),
        )
    },
}


class Unpickler(pickle._Unpickler):
    """Python's own, since the one in C has no say in calls, or in the state of an object."""

    def __init__(
        self,
        file: IO[bytes],
        allowance: Allowance,
        names: Names | None = None,
        encoding: str = "latin1",
    ) -> None:
        super().__init__(file, encoding=encoding)
        self.allowance = allowance
        self.instructions = _TRUSTING if allowance.trusted else GUARDED
        self.read = functools.partial(read_exactly, file)
        self.readline = functools.partial(_whole_line, file)
        self.stack: list[Any] = []
        self.metastack: list[list[Any]] = []
        self.append = self.stack.append
        self._names = {**makers.STAND_INS, **({} if allowance.trusted else makers.DATA)}
        self._names |= names or {}
        self._links = 0

    def load(self) -> Any:
        read, instructions = self.read, self.instructions
        while True:
            self.allowance.take_steps(_BATCH)
            for _ in range(_BATCH):
                if (code := read(1)) == pickle.STOP:
                    return self.stack.pop()
                if (run := instructions.get(code[0])) is None:
                    raise pickle.UnpicklingError(f"{code!r} is no instruction for plain data")
                run(self)

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in self._names:
            return self._names[module, name]
        # Any text that starts with a "c" gets this far.
        if not all(part.isidentifier() for part in name.split(".")):
            raise pickle.UnpicklingError(f"{name[:40]!r} is not the name of a class")
        if not self.allowance.trusted:
            raise makers.refusal(repr(f"{module:.100}.{name:.100}")[1:-1])
        try:
            return super().find_class(module, name)
        except AttributeError:
            raise CheckpointError(
                f"it holds {module}.{name}, which this program does not define"
            ) from None

    def call(self, maker: Any, arguments: Any) -> Any:
        self.allowance.take_steps(len(expect(arguments, tuple, "arguments")))
        self.allowance.take_for(arguments)
        self.allowance.take_for_keys(makers.keys_among(maker, arguments))
        if any(maker is path for path in makers.PATHS):  # It makes an object of each part.
            self.allowance.take_steps(sum(map(len, arguments)))
        return makers.make(maker, arguments)

    def set_state(self, target: Any, state: Any) -> None:
        if isinstance(target, SimpleNamespace):
            self.allowance.take_steps(len(state))
        elif not isinstance(target, OrderedDict):
            self.allowance.take_for([state])
        makers.set_state(target, state)

    def check_filling(self, target: Any, kinds: Any, items: Sequence[Any]) -> None:
        expect(target, kinds, "a container")
        if isinstance(target, _CHAINING) and any(isinstance(item, _CHAINING) for item in items):
            self._links += 1
            if self._links > _MOST_LINKS:
                raise LimitError(f"over {_MOST_LINKS} deques or defaultdicts in it hold another")

    def _instantiate(self, maker: Any, arguments: list[Any]) -> None:
        """What the instructions INST and OBJ end in."""
        if self.instructions is GUARDED:
            self.append(self.call(maker, tuple(arguments)))
        else:
            super()._instantiate(maker, arguments)  # type: ignore[misc]
