"""The results as a table, with a column for each tokenizer. The terminal and the page show the same rows."""

import math
import sys
from collections.abc import Sequence

from bart_prep.base import report
from bart_prep.settings.comparing import CompareSettings
from bart_prep.tokenizer.compare.metrics import RARE_BELOW, RENYI_ORDER, TokenizerMetrics

_WIDEST_HEADING = 24
_GAP = 2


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
    return f"{visible(result.tokenizer)} ({result.vocab_size:,})"


def visible(text: str) -> str:
    """The text with escapes for what would not show, or would steer a terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def print_table(results: Sequence[TokenizerMetrics], settings: CompareSettings) -> None:
    """Columns that a terminal has no room for go into another table below."""
    from rich.cells import cell_len
    from rich.console import Console
    from rich.table import Table

    console = Console(width=None if sys.stdout.isatty() else 100_000, markup=False, emoji=False, highlight=False)
    rows, names = rows_of(results, settings), [visible(result.tokenizer) for result in results]
    headings = [min(cell_len(name), _WIDEST_HEADING) if console.is_terminal else cell_len(name) for name in names]
    width = max(*headings, *(len(cell) for cells in rows.values() for cell in cells))
    room = max(1, (console.width - max(map(len, rows))) // (width + _GAP))
    columns = math.ceil(len(results) / math.ceil(len(results) / room))
    console.print(summary_of(results[0], settings), soft_wrap=True)
    for first in range(0, len(results), columns):
        table = Table("", box=None, pad_edge=False)
        for name in names[first : first + columns]:
            table.add_column(name, justify="right", max_width=width, overflow="fold")
        for label, cells in rows.items():
            table.add_row(label, *cells[first : first + columns])
        console.print()
        console.print(table)
    for sample in range(len(settings.sample) or 1):
        console.print()
        for result in results:
            console.print(f"{label_of(result)}: {'|'.join(map(visible, result.samples[sample]))}", soft_wrap=True)
