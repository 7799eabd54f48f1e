"""HTML pages that need no script and no other file: their tables, and their charts as inline SVG."""

import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path
from string import Template

from bart_prep.base import report
from bart_prep.base.output import Output

_COLOURS = 8  # frame.html has the classes c0 to c7
_MOST_MARKS = 60  # a line with more points gets a mark only at its end
_MOST_POINTS = 800  # about one for each pixel


def escape_text(text: str) -> str:
    """Returns HTML that shows the text, whatever is in it."""
    return escape(report.escape_invisible(text))


def table(headings: Sequence[str], rows: Mapping[str, Sequence[str]]) -> str:
    """Returns a table. `rows` has each row's cells by its label."""
    head = "".join(f'<th scope="col">{escape_text(heading)}</th>' for heading in headings)
    lines = []
    for label, cells in rows.items():
        values = "".join(f"<td>{escape_text(cell)}</td>" for cell in cells)
        lines.append(f'<tr><th scope="row">{escape_text(label)}</th>{values}</tr>')
    body = "\n".join(lines)
    return f'<div class="scroll"><table><thead><tr><td></td>{head}</tr></thead><tbody>\n{body}\n</tbody></table></div>'


def figures(charts: Iterable[tuple[str, str]]) -> str:
    """Returns small charts side by side. Each is given as its caption and its SVG."""
    inside = (f"<figure><figcaption>{escape_text(caption)}</figcaption>{chart}</figure>\n" for caption, chart in charts)
    return f'<div class="figures">\n{"".join(inside)}</div>'


def check_page_path(path: Path, inputs: Iterable[Path]) -> None:
    """Refuses, before the work is done, a path where the page would replace anything but an earlier page."""
    Output.for_file(path).refuse_overwrite([path.name], inputs)


def write_page(path: Path, title: str, parts: Iterable[str]) -> None:
    """Writes a page whose body is these pieces of HTML."""
    frame = Template(Path(__file__).with_name("frame.html").read_text("utf-8"))
    page = frame.substitute(title=title, body="\n".join(parts))
    Output.for_file(path).write_files({path.name: page.encode(errors="backslashreplace")})
    report.say(f"Wrote {path}.")


def colour_class(number: int) -> str:
    """Returns the CSS class that gives a line or a bar its colour."""
    return f"c{number % _COLOURS}"


def bar_chart(
    description: str, percents: Mapping[str, float], labels: Mapping[float, str], colour: str, most: float = 0
) -> str:
    """Returns a chart with a bar for each name. Its scale reaches at least `most`.

    `labels` go under the bars. A label's place counts bars, so 0.5 is the middle of the first.
    """
    left, right, top, bottom = 40, 290, 8, 120
    ticks = round_ticks([0, most, *percents.values()])
    step = (right - left) / max(len(percents), 1)
    scale = (bottom - top) / ticks[-1]
    parts = [grid_line(left, right, bottom - tick * scale, f"{tick:g}%") for tick in ticks]
    parts += [
        f'<rect class="{colour}" x="{left + number * step + 1:.1f}" y="{bottom - percent * scale:.1f}" '
        f'width="{step - 2:.1f}" height="{percent * scale:.1f}"><title>{escape(name)}: {percent:.1f}%</title></rect>'
        for number, (name, percent) in enumerate(percents.items())
    ]
    parts += [text_label(left + place * step, bottom + 16, label) for place, label in labels.items()]
    return svg(304, 142, description, parts)


def line_chart(
    description: str, lines: Mapping[str, Sequence[tuple[int, float]]], across: str, *, from_zero: bool
) -> str:
    """Returns a chart with a line for each name, through finite points from left to right.

    `across` labels the horizontal axis.
    """
    left, right, top, bottom = 70, 870, 12, 220
    values = [value for points in lines.values() for _, value in points]
    xs = _ticks_from_zero(max(5, *(points[-1][0] for points in lines.values())))
    ys = _ticks_from_zero(max(values)) if from_zero else round_ticks(values)

    def place(x: float, y: float) -> tuple[float, float]:
        height = (y - ys[0]) / (ys[-1] - ys[0])
        return round(left + (right - left) * x / xs[-1], 1), round(bottom - (bottom - top) * height, 1)

    parts = [grid_line(left, right, place(0, y)[1], f"{y:,.0f}" if y >= 1000 else f"{y:g}") for y in ys]
    parts += [text_label(place(x, 0)[0], bottom + 18, f"{x:,.0f}") for x in xs]
    for number, (name, points) in enumerate(lines.items()):
        colour = colour_class(number)
        shown = _thin_out(points)
        joined = " ".join("{},{}".format(*place(*point)) for point in shown)
        parts.append(f'<polyline class="{colour}" points="{joined}"/>')
        marked = shown if len(shown) <= _MOST_MARKS else shown[-1:]
        for x, y in marked:
            title = f"<title>{escape(name)} at {x:,}: {y:.4g}</title>"
            parts.append('<circle class="{}" cx="{}" cy="{}" r="3">{}</circle>'.format(colour, *place(x, y), title))
    return svg(900, 265, description, [*parts, text_label((left + right) / 2, bottom + 38, across)])


def _ticks_from_zero(most: float) -> list[float]:
    unit = 10.0 ** math.floor(math.log10(most)) if most > 0 else 1
    return [tick * unit for tick in round_ticks([0, most / unit])]


def _thin_out(points: Sequence[tuple[int, float]]) -> list[tuple[int, float]]:
    """Keeps both ends, and the lowest and the highest point of each stretch, so that a spike stays in sight."""
    step = math.ceil(2 * len(points) / _MOST_POINTS)
    stretches = (points[start : start + step] for start in range(0, len(points), step))
    kept = {pick(stretch, key=lambda point: point[1]) for stretch in stretches for pick in (min, max)}
    return sorted({points[0], *kept, points[-1]})


def round_ticks(values: Sequence[float]) -> list[float]:
    """Returns a few round numbers that enclose the values: 3.1 and 3.8 give 3, 3.2, ... 3.8."""
    span = max(max(values) - min(values), 0.05)
    unit = 10 ** math.floor(math.log10(span / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10, 20) if span / (unit * factor) <= 5)
    first = math.floor(min(values) / step)
    return [round(step * number, 6) for number in range(first, max(math.ceil(max(values) / step), first + 1) + 1)]


def grid_line(left: float, right: float, y: float, label: str) -> str:
    """Returns a horizontal line with its label on the left."""
    return f'<line x1="{left}" x2="{right}" y1="{y:.1f}" y2="{y:.1f}"/>' + text_label(left - 6, y + 4, label, "end")


def text_label(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def svg(width: int, height: int, description: str, parts: Sequence[str]) -> str:
    return f'<svg viewBox="0 0 {width} {height}" role="img" aria-label="{escape(description)}">{"".join(parts)}</svg>'
