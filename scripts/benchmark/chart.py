"""Draw the training benchmark's speeds as an SVG bar chart, from the file that --json wrote."""

import argparse
import json
import math
import sys
from html import escape
from pathlib import Path
from typing import Any

from scripts.benchmark.contenders import COMPILED, EAGER, JAX, JIT, JTVM, PEERS
from scripts.benchmark.workloads import WORKLOADS

# Each framework's label and colour, in the order of the bars.
SERIES = {
    JIT: ("jtvm with jt.jit", "#0b5cad"),
    JTVM: ("jtvm", "#74b2ee"),
    EAGER: ("PyTorch eager", "#e08a3c"),
    COMPILED: ("torch.compile", "#9c4f1a"),
    JAX: ("JAX", "#8b949e"),
}
WIDTH, HEIGHT = 720, 300
LEFT, RIGHT, TOP, BOTTOM = 40, 710, 70, 270
WIDEST_BAR = 24


def relative_speeds(record: dict[str, Any]) -> dict[str, dict[str, float]]:
    """By workload, the speed of each framework in its better layout. The fastest peer's is 1."""
    speeds = {}
    for name in filter(record.__contains__, WORKLOADS):
        seconds: dict[str, float] = {}
        for result in record[name]:
            framework, median = result["contender"]["framework"], result["step"]["median"]
            if result["agreement"] and not result["agreement"]["agrees"]:
                raise ValueError(f"{framework} disagrees on {name}, so its time means nothing")
            seconds[framework] = min(median, seconds.get(framework, median))
        if peers := [seconds[peer] for peer in PEERS if peer in seconds]:
            speeds[name] = {framework: min(peers) / own for framework, own in seconds.items()}
    if not speeds:
        raise ValueError("it has no training workload that a peer ran")
    return speeds


def _text(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    size = f'width="{width:.1f}" height="{height:.1f}"'
    return f'<rect x="{x:.1f}" y="{y:.1f}" {size} fill="{colour}"/>'


def draw(speeds: dict[str, dict[str, float]]) -> str:
    shown = [name for name in SERIES if any(name in bars for bars in speeds.values())]
    highest = math.ceil(max(max(bars.values()) for bars in speeds.values()))
    unit, group = (BOTTOM - TOP) / highest, (RIGHT - LEFT) / len(speeds)
    bar = min(group / (len(shown) + 1), WIDEST_BAR)
    title = "Training steps per second, relative to the fastest peer"
    parts = [f"<title>{title}</title>", _box(0, 0, WIDTH, HEIGHT, "#fff")]
    parts.append(_text(LEFT, 20, title, "start"))
    for place, name in enumerate(shown):
        (label, colour), start = SERIES[name], LEFT + 130 * place
        parts += [_box(start, 32, 10, 10, colour), _text(start + 15, 41, label, "start")]
    for level in sorted({1, *range(0, highest + 1, math.ceil(highest / 6))}):
        y = BOTTOM - level * unit
        parts.append(_box(LEFT, y, RIGHT - LEFT, 1, "#555" if level == 1 else "#ddd"))
        parts.append(_text(LEFT - 6, y + 4, f"{level}x", "end"))
    for place, (workload_name, bars) in enumerate(speeds.items()):
        centre = LEFT + (place + 0.5) * group
        parts.append(_text(centre, BOTTOM + 18, workload_name))
        for name in filter(bars.__contains__, shown):
            x, height = centre + (shown.index(name) - len(shown) / 2) * bar, bars[name] * unit
            parts.append(_box(x, BOTTOM - height, bar - 1, height, SERIES[name][1]))
            if name == JIT:
                parts.append(_text(x + bar - 1, BOTTOM - height - 4, f"{bars[name]:.2f}", "end"))
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" '
        f'viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="12" fill="#222">'
    )
    return "\n".join([opening, *parts, "</svg>", ""])


def main() -> int:
    parser = argparse.ArgumentParser("python -m scripts.benchmark.chart", description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("svg", type=Path)
    arguments = parser.parse_args()
    try:
        arguments.svg.write_text(draw(relative_speeds(json.loads(arguments.results.read_text()))))
    except (OSError, ValueError) as error:
        sys.exit(f"cannot draw {arguments.results}: {error}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
