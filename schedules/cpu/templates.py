"""The choice among the templates that generate code for a CPU."""

from __future__ import annotations

from jtvm.schedules.cpu.along import Scanning, Sorting
from jtvm.schedules.cpu.contraction_template import TiledContraction
from jtvm.schedules.cpu.elementwise_template import Elementwise
from jtvm.schedules.cpu.loop_nest_template import LOOP_NEST, wants_loop_nest
from jtvm.schedules.cpu.rows_template import Rows
from jtvm.schedules.cpu.stencil_template import Stencil
from jtvm.schedules.cpu.transpose_template import Transpose
from jtvm.schedules.cpu.windows_template import Windows
from jtvm.schedules.template import Config, Template

# In the order in which they are offered a kernel.
TEMPLATES: tuple[Template, ...] = (
    Sorting(),
    Scanning(),
    TiledContraction(),
    Elementwise(),
    Windows(),
    Stencil(),
    Transpose(),
    Rows(),
)


def templates_for(options: Config, plain: bool) -> tuple[Template, ...]:
    """With `plain`, or with its knobs, the loop nest comes first."""
    return (LOOP_NEST, *TEMPLATES) if plain or wants_loop_nest(options) else TEMPLATES
