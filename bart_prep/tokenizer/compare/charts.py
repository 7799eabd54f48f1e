"""The page's charts, as inline SVG. The classes `c0` to `c7` give each tokenizer its colour."""

import math
from collections.abc import Sequence
from html import escape

from bart_prep.tokenizer.compare.metrics import LONGEST, TokenizerMetrics
from bart_prep.tokenizer.compare.table import label_of

_COLOURS = 8


def colours_of(results: Sequence[TokenizerMetrics]) -> dict[str, str]:
    names = dict.fromkeys(result.tokenizer for result in results)
    return {name: f"c{number % _COLOURS}" for number, name in enumerate(names)}


def size_curve(results: Sequence[TokenizerMetrics]) -> str:
    """Characters per token against the size, which is on a logarithmic axis. One tokenizer's sizes are joined."""
    left, right, top, bottom = 60, 880, 12, 290
    sizes = sorted({result.vocab_size for result in results})
    first, last = math.log(sizes[0]) - 0.15, math.log(sizes[-1]) + 0.15
    ticks = _ticks([result.chars_per_token for result in results])

    def x(size: int) -> float:
        return round(left + (right - left) * (math.log(size) - first) / (last - first), 1)

    def y(value: float) -> float:
        return round(bottom - (bottom - top) * (value - ticks[0]) / (ticks[-1] - ticks[0]), 1)

    parts = [_rule(left, right, y(tick), f"{tick:g}") for tick in ticks]
    labelled: list[float] = []
    for size in sorted(sizes, key=lambda size: size % 1000 > 0):  # where labels would touch, a round size wins
        if all(abs(x(size) - other) > 56 for other in labelled):
            labelled.append(x(size))
            parts.append(f'<line x1="{x(size)}" x2="{x(size)}" y1="{top}" y2="{bottom}"/>')
            parts.append(_text(x(size), bottom + 18, f"{size:,}"))
    for name, colour in colours_of(results).items():
        own = sorted((result for result in results if result.tokenizer == name), key=lambda result: result.vocab_size)
        points = " ".join(f"{x(result.vocab_size)},{y(result.chars_per_token)}" for result in own)
        parts.append(f'<polyline class="{colour}" points="{points}"/>')
        parts += [
            f'<circle class="{colour}" cx="{x(result.vocab_size)}" cy="{y(result.chars_per_token)}" r="5">'
            f"<title>{escape(label_of(result))}: {result.chars_per_token:.3f}</title></circle>"
            for result in own
        ]
    parts.append(_text((left + right) / 2, bottom + 40, "Vocabulary size"))
    parts.append(f'<g transform="rotate(-90)">{_text(-(top + bottom) / 2, 14, "Characters per token")}</g>')
    return _svg(900, 340, "Characters per token by vocabulary size", parts)


def length_histograms(results: Sequence[TokenizerMetrics]) -> list[str]:
    """For each result, the shares of its tokens by length. All have one scale."""
    left, right, top, bottom = 40, 296, 8, 120
    shares = [[100 * count / result.tokens for count in result.token_lengths] for result in results]
    ticks, colours = _ticks([0, *map(max, shares)]), colours_of(results)
    step, scale = (right - left) / LONGEST, (bottom - top) / ticks[-1]
    charts = []
    for result, own in zip(results, shares, strict=True):
        parts = [_rule(left, right, bottom - tick * scale, f"{tick:g}%") for tick in ticks]
        for length, share in enumerate(own, 1):
            x, name = left + (length - 1) * step, f"{length}{'+' if length == LONGEST else ''}"
            parts.append(
                f'<rect class="{colours[result.tokenizer]}" x="{x + 1}" y="{bottom - share * scale:.1f}" '
                f'width="{step - 2}" height="{share * scale:.1f}"><title>{name}: {share:.1f}%</title></rect>'
            )
            if length == 1 or length % 4 == 0:
                parts.append(_text(x + step / 2, bottom + 16, name))
        charts.append(_svg(304, 142, f"Token lengths of {label_of(result)}", parts))
    return charts


def _ticks(values: Sequence[float]) -> list[float]:
    """A few round numbers that enclose the values: 3.1 and 3.8 give 3, 3.2, ... 3.8."""
    span = max(max(values) - min(values), 0.05)
    unit = 10 ** math.floor(math.log10(span / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10, 20) if span / (unit * factor) <= 5)
    first = math.floor(min(values) / step)
    return [round(step * number, 6) for number in range(first, max(math.ceil(max(values) / step), first + 1) + 1)]


def _rule(left: float, right: float, y: float, label: str) -> str:
    return f'<line x1="{left}" x2="{right}" y1="{y:.1f}" y2="{y:.1f}"/>' + _text(left - 6, y + 4, label, "end")


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _svg(width: int, height: int, description: str, parts: Sequence[str]) -> str:
    return f'<svg viewBox="0 0 {width} {height}" role="img" aria-label="{escape(description)}">{"".join(parts)}</svg>'
