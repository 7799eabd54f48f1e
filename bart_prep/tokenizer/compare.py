"""The results as a table, with a column for each tokenizer. The terminal and the page show the same rows.

The charts on the page of `compare`. Each tokenizer has its colour.

What the page of `compare` holds.

The `compare` step.
"""

import math
import os
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

from bart_prep.base import report
from bart_prep.base.errors import UsageError
from bart_prep.base.html import (
    bar_chart,
    check_page_path,
    colour_of,
    escape_text,
    figures,
    grid_line,
    svg,
    table,
    text_label,
    ticks_for,
    write_page,
)
from bart_prep.base.paths import PathLike, Paths, as_list
from bart_prep.base.report import escape_invisible, print_columns
from bart_prep.base.workers import Workers
from bart_prep.corpus.files import opened
from bart_prep.settings.corpus_settings import ReadSettings
from bart_prep.settings.tokenizer_settings import CompareSettings
from bart_prep.tokenizer.compare_metrics import (
    LONGEST,
    RARE_BELOW,
    RENYI_ORDER,
    TokenizerMetrics,
    count_text,
    learned_tokens,
    metrics_of,
    shrunk,
    size_of,
)
from bart_prep.tokenizer.interface import Tokenizer
from bart_prep.tokenizer.loading import load_tokenizer


def rows_of(results: Sequence[TokenizerMetrics], settings: CompareSettings) -> dict[str, list[str]]:
    """Each row's cells, by its label."""
    rows = [
        ("Vocabulary size", "vocab_size", ","),
        ("Tokens", "tokens", ","),
        ("Characters per token", "chars_per_token", ".3f"),
        ("Bytes per token", "bytes_per_token", ".3f"),
        ("Tokens per word", "tokens_per_word", ".3f"),
        ("Vocabulary used", "vocab_used_share", ".1%"),
        (f"Rare tokens (1 to {RARE_BELOW - 1} uses)", "rare_tokens", ","),
        ("Unreachable tokens", "unreachable_tokens", ","),
        ("Unknown rate", "unknown_rate", ".3%"),
        ("Round-trip failures", "round_trip_failures", ","),
        ("Multi-word, of the vocabulary", "multiword_vocab_share", ".1%"),
        ("Multi-word, of the tokens", "multiword_token_share", ".1%"),
        (f"Rényi efficiency (order {RENYI_ORDER})", "renyi_efficiency", ".3f"),
        (f"Embedding parameters (width {settings.model_width})", "embedding_parameters", ","),
    ]
    if settings.loss:
        rows += [("Bits per character", "bits_per_char", ".4f"), ("Bits per byte", "bits_per_byte", ".4f")]
    return {label: [_cell(getattr(result, key), style) for result in results] for label, key, style in rows}


def _cell(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)


def summary_of(result: TokenizerMetrics, settings: CompareSettings) -> str:
    amounts = {"document": result.documents, "word": result.words, "character": result.characters, "byte": result.bytes}
    summary = ", ".join(report.plural(amount, noun) for noun, amount in amounts.items())
    unit = "bits (base 2), as fairseq logs it" if settings.loss_base == "2" else "nats (base e)"
    return f"{summary}. Line ends and </s> are not counted." + (f" The loss is in {unit}." if settings.loss else "")


def label_of(result: TokenizerMetrics) -> str:
    return f"{escape_invisible(result.tokenizer)} ({result.vocab_size:,})"


def print_table(results: Sequence[TokenizerMetrics], settings: CompareSettings) -> None:
    print(summary_of(results[0], settings))
    print_columns([result.tokenizer for result in results], rows_of(results, settings))
    for sample in range(len(settings.sample) or 1):
        print()
        for result in results:
            print(f"{label_of(result)}: {'|'.join(map(escape_invisible, result.samples[sample]))}")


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

    parts = [grid_line(left, right, y(tick), f"{tick:g}") for tick in ticks]
    labelled: list[float] = []
    for size in sorted(sizes, key=lambda size: size % 1000 > 0):  # where labels would touch, a round size wins
        if all(abs(x(size) - other) > 56 for other in labelled):
            labelled.append(x(size))
            parts.append(f'<line x1="{x(size)}" x2="{x(size)}" y1="{top}" y2="{bottom}"/>')
            parts.append(text_label(x(size), bottom + 18, f"{size:,}"))
    for name, colour in colours_of(results).items():
        own = sorted((result for result in results if result.tokenizer == name), key=lambda result: result.vocab_size)
        points = " ".join(f"{x(result.vocab_size)},{y(result.chars_per_token)}" for result in own)
        parts.append(f'<polyline class="{colour}" points="{points}"/>')
        parts += [
            f'<circle class="{colour}" cx="{x(result.vocab_size)}" cy="{y(result.chars_per_token)}" r="5">'
            f"<title>{escape(label_of(result))}: {result.chars_per_token:.3f}</title></circle>"
            for result in own
        ]
    parts.append(text_label((left + right) / 2, bottom + 40, "Vocabulary size"))
    parts.append(f'<g transform="rotate(-90)">{text_label(-(top + bottom) / 2, 14, "Characters per token")}</g>')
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


def parts_of(results: Sequence[TokenizerMetrics], settings: CompareSettings) -> Iterator[str]:
    yield f"<p>{escape_text(summary_of(results[0], settings))}</p>"
    yield table([result.tokenizer for result in results], rows_of(results, settings))
    legend = "".join(f'<li class="{colour}">{escape_text(name)}</li>' for name, colour in colours_of(results).items())
    yield f"<h2>Compression by size</h2>\n<ul>{legend}</ul>"
    yield size_curve(results)
    yield "<h2>Token lengths</h2>"
    yield "<p>The share of the text's tokens by their length in bytes, a leading space included.</p>"
    yield figures(zip(map(label_of, results), length_histograms(results), strict=True))
    yield "<h2>Samples</h2>"
    yield r"<p>Each patch of colour is one token. <code>\xe4</code> is one byte of a character.</p>"
    for number in range(len(results[0].samples)):
        yield f"<dl>{''.join(_sample(result, result.samples[number]) for result in results)}</dl>"


def _sample(result: TokenizerMetrics, tokens: Sequence[str]) -> str:
    spans = "".join(f"<span>{escape_text(token)}</span>" for token in tokens)
    return f'<dt>{escape_text(label_of(result))}: {report.plural(len(tokens), "token")}</dt><dd dir="auto">{spans}</dd>'


def compare(
    tokenizers: Paths,
    text: Paths,
    *,
    settings: CompareSettings | None = None,
    reading: ReadSettings | None = None,
    html: PathLike | None = None,
    threads: int | None = None,
) -> list[TokenizerMetrics]:
    """Measures tokenizers on held-out text, and writes a page to `html` if that is given.

    Returns a result for each tokenizer, in order; before it come those for its smaller `settings.sizes`.
    """
    names, settings, reading = as_list(tokenizers), settings or CompareSettings(), reading or ReadSettings()
    if not names:
        raise UsageError("Name at least one tokenizer.")
    if len(settings.loss) not in (0, len(names)):
        raise UsageError(
            f"--loss needs one value for each tokenizer, in order: {len(names)}, not {len(settings.loss)}."
        )
    page, results = None if html is None else Path(html), []
    with Workers(threads) as workers, opened(text) as sources:
        os.environ.setdefault("RAYON_NUM_THREADS", str(workers.threads))
        loaded = [load_tokenizer(name) for name in names]
        sweeps = _smaller_sizes(names, loaded, settings.sizes)
        if page:
            inputs = [*(source.path for source in sources), *(tokenizer.path for tokenizer in loaded)]
            check_page_path(page, inputs)
        passes = len(names) + sum(map(len, sweeps))
        with report.progress("Comparing", passes * sum(source.size for source in sources)) as advance:
            for name, whole, sizes, loss in zip(
                names, loaded, sweeps, settings.loss or [None] * len(names), strict=True
            ):
                for size in [*sizes, None]:
                    tokenizer = whole if size is None else shrunk(whole, size)
                    encode = tokenizer.encoder()
                    counts = count_text(tokenizer, encode, sources, reading, workers, advance)
                    if dropped := tokenizer.take_dropped():
                        report.warn(f"{name} has no token for {dropped:,} characters, and leaves them out.")
                    results.append(metrics_of(name, tokenizer, encode, counts, settings, None if size else loss))
    report.say(f"Read {report.plural(counts.tally.documents, 'document')}.{counts.tally.describe_losses()}")
    if page:
        write_page(page, "Tokenizers compared", parts_of(results, settings))
    return results


def _smaller_sizes(names: Sequence[str], tokenizers: Sequence[Tokenizer], sizes: Sequence[int]) -> list[list[int]]:
    """For each tokenizer, those of the sizes that it can be cut to. Every size must suit some tokenizer."""
    if not sizes:
        return [[] for _ in names]
    sweeps, remarks, unmet = [], [], set(sizes)
    for name, tokenizer in zip(names, tokenizers, strict=True):
        largest = size_of(tokenizer)
        smallest = largest - len(learned_tokens(tokenizer))
        possible = {size for size in sizes if smallest <= size <= largest}
        sweeps.append(sorted(possible - {largest}))
        unmet -= possible
        if possible != set(sizes):
            limits = (
                f"has sizes from {smallest} to {largest}" if smallest < largest else "has no BPE merges to leave out"
            )
            remarks.append(f"{name} {limits}")
    if unmet:
        raise UsageError(f"--sizes: no tokenizer can be cut to {min(unmet)}, since {'; '.join(remarks)}.")
    for remark in remarks:
        report.warn(f"{remark}, so some of --sizes are left out for it.")
    return sweeps
