"""The report as text. The terminal and the page show the same rows, examples and advice."""

import json
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from bart_prep.base.pages.terminal import print_columns, visible
from bart_prep.base.report import plural, size_text
from bart_prep.corpus.clean.filters import FEW_LETTERS, REPETITIVE, TOO_SHORT
from bart_prep.corpus.inspect.results import CorpusReport, Excerpt, Repeated, SourceReport
from bart_prep.corpus.inspect.signs import SIGNS
from bart_prep.settings.sources import PLAIN

_SAME_KIND = {"short": TOO_SHORT, "few_letters": FEW_LETTERS, "repetitive": REPETITIVE}
_LEAST_SCRIPT_SHARE = 0.005
_TERMINAL_EXAMPLES, _TERMINAL_CHARACTERS = 5, 90


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def about(report: CorpusReport | SourceReport, key: str) -> str:
    """The mark of an estimate, if the key is one."""
    return "~" if key in report.estimates else ""


def summary_of(report: CorpusReport) -> str:
    duplicates = about(report, "duplicate_share") + percent(report.duplicate_share)
    summary = f"{plural(report.documents, 'document')} with {size_text(report.bytes)} of text, of which {duplicates}"
    estimated = any(source.estimates for source in report.sources)
    return f"{summary} repeat an earlier one." + " A figure with ~ is an estimate from a sample." * estimated


def rows_of(report: CorpusReport) -> dict[str, list[str]]:
    """Each row's cells, by its label. There is a column for each source."""
    columns = [_column(source, report) for source in report.sources]
    return {label: [column[label] for column in columns] for label in columns[0]}


def _column(source: SourceReport, report: CorpusReport) -> dict[str, str]:
    def of_any(keys_of: Callable[[SourceReport], Any]) -> list[str]:
        return list(dict.fromkeys(key for one in report.sources for key in keys_of(one)))

    def amount(count: int) -> str:
        return f"{count:,} ({percent(count / source.documents)})" if count else "0"

    cells = {"Files": f"{source.files:,}", "Documents": f"{source.documents:,}", "Text": size_text(source.bytes)}
    cells |= {f"Skipped: {key}": f"{source.skipped.get(key, 0):,}" for key in of_any(lambda one: one.skipped)}
    cells |= {f"Mended: {key}": f"{source.replaced.get(key, 0):,}" for key in of_any(lambda one: one.replaced)}
    cells["Largest document"] = size_text(source.largest_bytes)
    for key, length in source.lengths.items():
        cells[f"Characters, percentile {key[1:]}"] = f"{about(source, 'lengths')}{length:,}"
    for script in of_any(lambda one: (name for name, share in one.scripts.items() if share >= _LEAST_SCRIPT_SHARE)):
        cells[f"Letters in {script}"] = about(source, "scripts") + percent(source.scripts.get(script, 0))
    cells["Duplicates"] = about(source, "duplicate_share") + amount(round(source.duplicate_share * source.documents))
    if len(report.sources) > 1:
        cells["Duplicates across sources"] = about(source, "in_earlier_sources") + amount(source.in_earlier_sources)
    cells |= {SIGNS[name].label: about(source, "signs") + amount(one.documents) for name, one in source.signs.items()}
    for reason in of_any(lambda one: one.dropped):
        finding, label = source.dropped.get(reason), f"Dropped: {_shortened(reason, 30)}"
        cells[f"Dropped: {reason}" if label in cells else label] = amount(finding.documents) if finding else "-"
    return cells


def examples_of(source: SourceReport) -> dict[str, list[tuple[str, str]]]:
    """The examples' places and texts, by heading."""

    def place(one: Excerpt) -> str:
        copies = f"{about(source, 'most_repeated')}{one.copies:,} times, " if isinstance(one, Repeated) else ""
        return f"{copies}{one.file}:{one.line}"

    shown_anyway = {"very_short", *(name for name, reason in _SAME_KIND.items() if reason in source.dropped)}
    signs = {SIGNS[name].label: finding for name, finding in source.signs.items() if name not in shown_anyway}
    findings = signs | {f"Dropped: {reason}": one for reason, one in source.dropped.items()}
    groups: dict[str, Sequence[Excerpt]] = {"Most repeated": source.most_repeated}
    groups |= {label: finding.examples for label, finding in findings.items()}
    return {label: [(place(one), one.text) for one in examples] for label, examples in groups.items() if examples}


def advice_of(report: CorpusReport) -> list[str]:
    """The lines that end the report. A source's own settings have no flags, so they are given as a config's keys."""
    plain = [source.name for source in report.sources] == [PLAIN]
    lines = [note if plain else f"{source.name}: {note}" for source in report.sources for note in source.notes]
    if not report.recommended and not any(source.recommended for source in report.sources):
        return [*lines, "No further flags are recommended."]
    if plain:
        flags = _flags(report.recommended | report.sources[0].recommended)
        return [*lines, "Recommended flags, if the examples above are junk to you:", f"  {flags}"]
    lines.append("Recommended config keys, if the examples above are junk to you:")
    # A source's patterns are always given in its own table, together with those that it already has.
    common = report.recommended | {
        key: value
        for key, value in report.sources[0].recommended.items()
        if key != "drop" and all(source.recommended.get(key) == value for source in report.sources)
    }
    places = {f"Above the first [[source]], or as {_flags(common)}": common}
    for one in report.sources:
        own = {key: value for key, value in one.recommended.items() if key not in common}
        places[f"In the source {one.name}"] = own
    for place, settings in places.items():
        if settings:
            lines += [f"  # {place}", *(f"  {key} = {_toml(value)}" for key, value in settings.items())]
    return lines


def _flags(settings: Mapping[str, Any]) -> str:
    pairs = ((key, one) for key, value in settings.items() for one in (value if isinstance(value, list) else [value]))
    return " ".join(f"--{key.replace('_', '-')} {shlex.quote(str(value))}" for key, value in pairs)


def _toml(value: Any) -> str:
    if isinstance(value, list):  # of patterns, which are easier to read without doubled backslashes
        patterns = (f"'{one}'" if "'" not in one and one.isprintable() else _toml(one) for one in value)
        return f"[{', '.join(patterns)}]"
    return json.dumps(value, ensure_ascii=False)


def _shortened(text: str, characters: int) -> str:
    return text if len(text) <= characters else text[: characters - 1] + "…"


def print_report(report: CorpusReport) -> None:
    print(summary_of(report))
    print_columns([source.name for source in report.sources], rows_of(report))
    for source in report.sources:
        for heading, examples in examples_of(source).items():
            print("\n" + visible(heading + f" ({source.name})" * (len(report.sources) > 1)))
            for place, text in examples[:_TERMINAL_EXAMPLES]:
                print(visible(f"  {place}: {_shortened(text, _TERMINAL_CHARACTERS)}"))
    print("", *map(visible, advice_of(report)), sep="\n")
