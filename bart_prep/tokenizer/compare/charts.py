"""The charts on the page of `compare`. Each tokenizer has its colour."""

import math
from collections.abc import Sequence
from html import escape

from bart_prep.base.pages.charts import bar_chart, colour_of, rule, svg, text, ticks_for
from bart_prep.tokenizer.compare.metrics import LONGEST, TokenizerMetrics
from bart_prep.tokenizer.compare.table import label_of


def colours_of(results: Sequence[TokenizerMetrics]) -> dict[str, str]:
    names = dict.fromkeys(result.tokenizer for result in results)
    return {name: colour_of(number) for number, name in enumerate(names)}


def size_curve(results: Sequence[TokenizerMetrics]) -> str:
    """Characters per token against the size, which is on a logarithmic axis. One tokenizer's sizes are joined."""
    left, right, top, bottom = 60, 880, 12, 290
    sizes = sorted({result.vocab_size for result in results})
    first, last = math.log(sizes[0]) - 0.15, math.log(sizes[-1]) + 0.15
    ticks = ticks_for([result.chars_per_token for result in results])

    def x(size: int) -> float:
        return round(left + (right - left) * (math.log(size) - first) / (last - first), 1)

    def y(value: float) -> float:
        return round(bottom - (bottom - top) * (value - ticks[0]) / (ticks[-1] - ticks[0]), 1)

    parts = [rule(left, right, y(tick), f"{tick:g}") for tick in ticks]
    labelled: list[float] = []
    for size in sorted(sizes, key=lambda size: size % 1000 > 0):  # where labels would touch, a round size wins
        if all(abs(x(size) - other) > 56 for other in labelled):
            labelled.append(x(size))
            parts.append(f'<line x1="{x(size)}" x2="{x(size)}" y1="{top}" y2="{bottom}"/>')
            parts.append(text(x(size), bottom + 18, f"{size:,}"))
    for name, colour in colours_of(results).items():
        own = sorted((result for result in results if result.tokenizer == name), key=lambda result: result.vocab_size)
        points = " ".join(f"{x(result.vocab_size)},{y(result.chars_per_token)}" for result in own)
        parts.append(f'<polyline class="{colour}" points="{points}"/>')
        parts += [
            f'<circle class="{colour}" cx="{x(result.vocab_size)}" cy="{y(result.chars_per_token)}" r="5">'
            f"<title>{escape(label_of(result))}: {result.chars_per_token:.3f}</title></circle>"
            for result in own
        ]
    parts.append(text((left + right) / 2, bottom + 40, "Vocabulary size"))
    parts.append(f'<g transform="rotate(-90)">{text(-(top + bottom) / 2, 14, "Characters per token")}</g>')
    return svg(900, 340, "Characters per token by vocabulary size", parts)


def length_histograms(results: Sequence[TokenizerMetrics]) -> list[str]:
    """For each result, the shares of its tokens by length. All have one scale."""
    names = [*map(str, range(1, LONGEST)), f"{LONGEST}+"]
    labels = {length - 0.5: names[length - 1] for length in (1, *range(4, LONGEST + 1, 4))}
    percents = [{name: 100 * one.token_lengths[at] / one.tokens for at, name in enumerate(names)} for one in results]
    most, colours = max(max(own.values()) for own in percents), colours_of(results)
    return [
        bar_chart(
            f"Token lengths of {label_of(one)}",
            own,
            labels,
            colours[one.tokenizer],
            most,
        )
        for one, own in zip(results, percents, strict=True)
    ]
