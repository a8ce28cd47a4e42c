"""What a schedule is: the name of a template, and a small dict of knobs."""

from __future__ import annotations

import importlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from jtvm.errors import ArgumentError
from jtvm.ir.kernel import Kernel
from jtvm.ir.sizes import MARK
from jtvm.schedules.loops import collapsed
from jtvm.schedules.search_space import SearchSpace

Config = Mapping[str, int]
# A config in a form that can be hashed: sorted pairs.
Knobs = tuple[tuple[str, int], ...]


class Template(ABC):
    """A family of schedules. Only `emit` imports TVM. A config never changes the answer.

    A `target` is the `CpuTarget` or the `CudaTarget`, whichever device the template is for.
    """

    name: ClassVar[str]
    # The module whose function `emit(program, kernel, config, target)` writes the TIR.
    emitter: ClassVar[str]
    # The module of that `Program`.
    programs: ClassVar[str] = "jtvm.schedules.cpu.program"
    # Raise it when a knob's meaning or speed changes: what was measured before is then not used.
    version: ClassVar[int] = 1
    # Whether a result may lie on top of an operand, as `Kernel` allows.
    can_overwrite: ClassVar[bool] = True

    def __eq__(self, other: object) -> bool:
        """A template has no state, so its copy in another process is the same template."""
        return type(other) is type(self)

    def __hash__(self) -> int:
        return hash(self.name)

    def prepare(self, kernel: Kernel) -> tuple[Kernel, tuple[int, ...]]:
        """The form of the kernel that is compiled, and the values of the arguments that it adds."""
        return collapsed(kernel), ()

    @abstractmethod
    def takes(self, kernel: Kernel) -> bool:
        """Whether the template can schedule the kernel, as the compiler made it."""

    @abstractmethod
    def default(self, kernel: Kernel, target: Any) -> dict[str, int]:
        """A fast config for the prepared kernel, found without measuring."""

    @abstractmethod
    def space(self, kernel: Kernel, target: Any) -> dict[str, Sequence[int]]:
        """The values that each knob can take. Every combination is valid."""

    def search_space(self, kernel: Kernel, target: Any) -> SearchSpace:
        """The part of the space that a search looks at, for the prepared kernel."""
        return SearchSpace(self.space(kernel, target))

    def emit(self, program: Any, kernel: Kernel, config: Config, target: Any) -> None:
        importlib.import_module(self.emitter).emit(program, kernel, config, target)

    def emits_for_threads(self, kernel: Kernel) -> bool:
        """Whether `emit` reads the CPU's number of threads, which then is in the cache's key."""
        return False

    def library_key(self, kernel: Kernel) -> str | None:
        """The call that the prepared kernel is handed to, as logs name it. None if it is not."""
        return None

    def configure(self, kernel: Kernel, target: Any, options: Config) -> dict[str, int]:
        """The default, with the knobs that the user set."""
        config = self.default(kernel, target)
        if options:
            for knob, allowed in self.space(kernel, target).items():
                if knob in options and options[knob] not in allowed:
                    choices = allowed if isinstance(allowed, range) else list(allowed)
                    raise ArgumentError(
                        f"compile_options: {knob}={options[knob]} is impossible for this "
                        f"{self.name} kernel, which takes {choices}"
                    )
                if knob in options:
                    config[knob] = options[knob]
        return config

    def schedule(
        self, kernel: Kernel, target: Any, options: Config
    ) -> tuple[Schedule, tuple[int, ...]]:
        """The kernel's schedule, and the values of the arguments that it adds."""
        prepared, numbers = self.prepare(kernel)
        config = self.configure(prepared, target, options)
        return Schedule(self, prepared, tuple(sorted(config.items()))), numbers


@dataclass(frozen=True)
class Schedule:
    """All that decides the machine code, apart from the target and the compiler's version."""

    template: Template
    kernel: Kernel
    config: Knobs

    def emit(self, target: Any) -> Any:
        """The `Program` of the template's device."""
        program = importlib.import_module(self.template.programs).Program(self.kernel, target)
        self.template.emit(program, self.kernel, dict(self.config), target)
        return program

    def __str__(self) -> str:
        kernel = self.kernel
        loops = [
            f"{'~' * (n in kernel.reduced)}{(MARK not in extent.text and extent.const) or 'n'}"
            for n, extent in enumerate(kernel.extents)
        ]
        steps = " ".join(kernel.primitives()) or "copy"
        knobs = ", ".join(f"{knob}:{value}" for knob, value in self.config)
        return f"{self.template.name}[{','.join(loops)}] ({steps}) {{{knobs}}}"
