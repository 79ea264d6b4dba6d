#!/usr/bin/env python3
"""Draw the speed-ups in docs/performance.md as an SVG, on standard output."""

import math
import re
from pathlib import Path

ROW = re.compile(
    r"^\| ((?:call|op|step)/\S+) \|[^|]+\|[^|]+\| \**([\d.]+)[^|]*\| ([\d.]+) \|", re.MULTILINE
)
LEFT, RIGHT, TOP, PITCH = 150, 690, 58, 17
LOWEST, HIGHEST = 0.8, 32
STYLE = """
text { font: 12px system-ui, sans-serif; fill: #1c2330 } .faint { fill: #5d6778 }
.met { fill: #2563c9 } .missed { fill: #c96a12 } .target { stroke: #1c2330; stroke-width: 2 }
.grid { stroke: #dde1e8 }
"""


def get_x(speed_up: float) -> float:
    return round(LEFT + (RIGHT - LEFT) * math.log(speed_up / LOWEST, HIGHEST / LOWEST), 1)


def format_vertical_line(kind: str, x: float, top: float, bottom: float) -> str:
    return f'<line class="{kind}" x1="{x}" x2="{x}" y1="{top}" y2="{bottom}"/>'


def main() -> None:
    page = (Path(__file__).parent.parent / "docs/performance.md").read_text()
    rows = [(name, float(gain), float(target)) for name, gain, target in ROW.findall(page)]
    bottom = TOP + PITCH * len(rows)
    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{bottom + 10}">')
    print(f'<style>{STYLE}</style><rect width="100%" height="100%" rx="6" fill="#fff"/>')
    print(
        '<text x="12" y="22">Speed-up over the faster LibTorch. A tick marks the target, and '
        '<tspan class="missed">orange</tspan> a row that misses it.</text>'
    )
    for tick in (1, 2, 4, 8, 16):
        print(format_vertical_line("grid", get_x(tick), TOP - 6, bottom))
        print(f'<text class="faint" x="{get_x(tick) - 6:g}" y="{TOP - 10}">{tick}x</text>')
    for index, (name, gain, target) in enumerate(rows):
        y = TOP + PITCH * index
        start, end = sorted((get_x(1), get_x(gain)))
        kind = "met" if gain >= target else "missed"
        print(f'<text x="12" y="{y + 11}">{name}</text>')
        print(f'<rect class="{kind}" x="{start}" y="{y + 1}" width="{end - start:g}" height="12"/>')
        print(format_vertical_line("target", get_x(target), y, y + 14))
        label_x = max(end, get_x(target)) + 6
        print(f'<text class="{kind}" x="{label_x:g}" y="{y + 11}">{gain:.3g}</text>')
    print("</svg>")


if __name__ == "__main__":
    main()
