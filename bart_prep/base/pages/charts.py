"""The parts of a chart, as inline SVG. The classes `c0` to `c7` are the colours."""

import math
from collections.abc import Mapping, Sequence
from html import escape

_COLOURS = 8


def colour_of(number: int) -> str:
    return f"c{number % _COLOURS}"


def bar_chart(
    description: str, percents: Mapping[str, float], labels: Mapping[float, str], colour: str, most: float = 0
) -> str:
    """A bar for each name. A label's place counts bars, so 0.5 is the middle of the first. The scale reaches `most`."""
    left, right, top, bottom = 40, 290, 8, 120
    ticks = ticks_for([0, most, *percents.values()])
    step, scale = (right - left) / max(len(percents), 1), (bottom - top) / ticks[-1]
    parts = [rule(left, right, bottom - tick * scale, f"{tick:g}%") for tick in ticks]
    parts += [
        f'<rect class="{colour}" x="{left + number * step + 1:.1f}" y="{bottom - percent * scale:.1f}" '
        f'width="{step - 2:.1f}" height="{percent * scale:.1f}"><title>{escape(name)}: {percent:.1f}%</title></rect>'
        for number, (name, percent) in enumerate(percents.items())
    ]
    parts += [text(left + place * step, bottom + 16, label) for place, label in labels.items()]
    return svg(304, 142, description, parts)


def ticks_for(values: Sequence[float]) -> list[float]:
    """A few round numbers that enclose the values: 3.1 and 3.8 give 3, 3.2, ... 3.8."""
    span = max(max(values) - min(values), 0.05)
    unit = 10 ** math.floor(math.log10(span / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10, 20) if span / (unit * factor) <= 5)
    first = math.floor(min(values) / step)
    return [round(step * number, 6) for number in range(first, max(math.ceil(max(values) / step), first + 1) + 1)]


def rule(left: float, right: float, y: float, label: str) -> str:
    return f'<line x1="{left}" x2="{right}" y1="{y:.1f}" y2="{y:.1f}"/>' + text(left - 6, y + 4, label, "end")


def text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def svg(width: int, height: int, description: str, parts: Sequence[str]) -> str:
    return f'<svg viewBox="0 0 {width} {height}" role="img" aria-label="{escape(description)}">{"".join(parts)}</svg>'
