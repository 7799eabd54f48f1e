"""From what was found to the settings that are worth switching on.

The report as text. The terminal and the page show the same rows, examples and advice.

What the page of `inspect` holds.
"""

import json
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from bart_prep.base.html import bar_chart, colour_of, escape_text, figures, table
from bart_prep.base.report import escape_invisible, format_size, plural, print_columns
from bart_prep.cleaning.dropped import BEFORE_MARK
from bart_prep.cleaning.filters import FEW_LETTERS, TOO_SHORT
from bart_prep.cleaning.inspect_profile import LENGTH_BARS, SHARE_BARS, SIGNS
from bart_prep.cleaning.inspect_results import CorpusReport, Excerpt, Finding, SourceReport
from bart_prep.settings.corpus_settings import PLAIN, FilterSettings

_LEAST_SHARE, _MOST_SHARE = 0.001, 0.5
_WORTH_A_PASS = 0.01  # the share of near-duplicates or repeated lines from which it pays to look for them
_DENSE_SCRIPTS = ("Han", "Hiragana", "Katakana", "Hangul", "Yi")  # 20 of their characters are a whole sentence


def line_limit(documents: int, given: FilterSettings) -> int:
    """The more documents there are, the more of them share an ordinary line by chance."""
    return given.max_line_repeats or (10 if documents < 1_000_000 else 100)


def dedup_advice(duplicate_share: float, near_share: float, given: str) -> dict[str, Any]:
    if near_share >= _WORTH_A_PASS and given != "near":
        return {"dedup": "near"}
    return {"dedup": "exact"} if duplicate_share and given == "none" else {}


def advice_for(found: SourceReport, given: FilterSettings) -> tuple[dict[str, Any], list[str]]:
    """The settings to change, and notes on what filters cannot mend."""
    recommended: dict[str, Any] = {}
    if found.repeated_line_share >= _WORTH_A_PASS and not given.max_line_repeats:
        recommended["max_line_repeats"] = found.line_limit
    notes = [
        f'The filter "{reason}" drops {finding.share:.0%} of the documents. Check that it should.'
        for reason, finding in found.dropped.items()
        if finding.share > _MOST_SHARE
    ]
    is_dense = sum(found.scripts.get(script, 0) for script in _DENSE_SCRIPTS) > 1 / 3
    for name, sign in SIGNS.items():
        share, setting = found.signs[name].share, getattr(given, sign.key)
        is_set = sign.value in setting if sign.key == "drop" else setting != getattr(FilterSettings, sign.key)
        if share < _LEAST_SHARE or is_set or name == ("short" if is_dense else "very_short"):
            continue
        if share > _MOST_SHARE and sign.key != "fix_text":
            notes.append(f"{sign.label}: {share:.0%} of the documents, too many to drop. {sign.remedy}".strip())
        elif sign.key == "drop":
            recommended.setdefault("drop", list(given.drop)).append(sign.value)
        else:
            recommended[sign.key] = sign.value
    return recommended, notes


_SAME_KIND = {"short": TOO_SHORT, "few_letters": FEW_LETTERS}
_LEAST_SCRIPT_SHARE = 0.005
_TERMINAL_EXAMPLES, _TERMINAL_CHARACTERS = 5, 90


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def about(report: CorpusReport | SourceReport, key: str) -> str:
    """The mark of an estimate, if the key is one."""
    return "~" if key in report.estimates else ""


def summary_of(report: CorpusReport) -> str:
    exact, near = (
        about(report, key) + percent(getattr(report, key)) for key in ("duplicate_share", "near_duplicate_share")
    )
    estimated = report.estimates or any(source.estimates for source in report.sources)
    return (
        f"{plural(report.documents, 'document')} with {format_size(report.bytes)} of text, of which {exact} repeat an "
        f"earlier one, and {near} more are near-duplicates." + " A figure with ~ is an estimate." * bool(estimated)
    )


def rows_of(report: CorpusReport) -> dict[str, list[str]]:
    """Each row's cells, by its label. There is a column for each source."""
    columns = [_column(source, report) for source in report.sources]
    return {label: [column[label] for column in columns] for label in columns[0]}


def _column(source: SourceReport, report: CorpusReport) -> dict[str, str]:
    def of_any(keys_of: Callable[[SourceReport], Any]) -> list[Any]:
        return list(dict.fromkeys(key for one in report.sources for key in keys_of(one)))

    def amount(count: int) -> str:
        return f"{count:,} ({percent(count / source.documents)})" if count else "0"

    cells = {f"Files: {way}": f"{source.read_as.get(way, 0):,}" for way in of_any(lambda one: one.read_as)}
    cells |= {"Documents": f"{source.documents:,}", "Text": format_size(source.bytes)}
    cells |= {f"Skipped: {key}": f"{source.skipped.get(key, 0):,}" for key in of_any(lambda one: one.skipped)}
    cells |= {f"Mended: {key}": f"{source.replaced.get(key, 0):,}" for key in of_any(lambda one: one.replaced)}
    cells["Largest document"] = format_size(source.largest_bytes)
    for key, length in source.lengths.items():
        cells[f"Characters, percentile {key[1:]}"] = f"{about(source, 'lengths')}{length:,}"
    for script in of_any(lambda one: (name for name, share in one.scripts.items() if share >= _LEAST_SCRIPT_SHARE)):
        cells[f"Letters in {script}"] = about(source, "scripts") + percent(source.scripts.get(script, 0))
    cells["Duplicates"] = about(source, "duplicate_share") + amount(round(source.duplicate_share * source.documents))
    if len(report.sources) > 1:
        cells["Duplicates across sources"] = about(source, "in_earlier_sources") + amount(source.in_earlier_sources)
    cells |= {SIGNS[name].label: about(source, "signs") + amount(one.documents) for name, one in source.signs.items()}
    for limit in of_any(lambda one: [one.line_limit] * bool(one.repeated_lines)):
        share = about(source, "repeated_line_share") + percent(source.repeated_line_share)
        cells[f"Lines that over {limit:,} documents share"] = share if limit == source.line_limit else "-"
    for heading in of_any(_cleaned):
        finding, label = _cleaned(source).get(heading), _shortened(heading, 39)
        cells[heading if label in cells else label] = amount(finding.documents) if finding else "-"
    return cells


def _cleaned(source: SourceReport) -> dict[str, Finding]:
    """What the given settings do, by heading."""
    kinds = {"Changed": source.changed, "Dropped": source.dropped}
    return {f"{kind}: {reason}": one for kind, findings in kinds.items() for reason, one in findings.items()}


def examples_of(source: SourceReport) -> dict[str, list[tuple[str, str, str, str]]]:
    """By heading: each example's place, and its text before, in and after the part that matters."""

    def shown(one: Excerpt, count: str = "") -> tuple[str, str, str, str]:
        start, end = one.mark
        before = "…" * (start == BEFORE_MARK) + one.text[:start]
        return f"{count}{one.file}:{one.line}", before, one.text[start:end], one.text[end:]

    lines, copies = about(source, "repeated_lines"), about(source, "most_repeated")
    groups = {
        "Most repeated lines": [shown(one, f"{lines}{one.copies:,} documents, ") for one in source.repeated_lines],
        "Most repeated documents": [shown(one, f"{copies}{one.copies:,} times, ") for one in source.most_repeated],
    }
    given = source.dropped | source.changed
    shown_anyway = {"very_short", *(name for name in SIGNS if _SAME_KIND.get(name, name) in given)}
    signs = {SIGNS[name].label: finding for name, finding in source.signs.items() if name not in shown_anyway}
    groups |= {label: list(map(shown, finding.examples)) for label, finding in (signs | _cleaned(source)).items()}
    return {label: examples for label, examples in groups.items() if examples}


def advice_of(report: CorpusReport) -> list[str]:
    """The lines that open the report. A source's own settings have no flags, so they are given as a config's keys."""
    plain = [source.name for source in report.sources] == [PLAIN]
    notes = [note if plain else f"{source.name}: {note}" for source in report.sources for note in source.notes]
    if not report.recommended and not any(source.recommended for source in report.sources):
        return ["No further flags are recommended.", *notes]
    if plain:
        flags = _flags(report.recommended | report.sources[0].recommended)
        return ["Recommended flags, if the examples below are junk to you:", f"  {flags}", *notes]
    lines = ["Recommended config keys, if the examples below are junk to you:"]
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
    return lines + notes


def _flags(settings: Mapping[str, Any]) -> str:
    pairs = ((key, one) for key, value in settings.items() for one in (value if isinstance(value, list) else [value]))
    words = ([f"--{key.replace('_', '-')}", *[str(value)] * (value is not True)] for key, value in pairs)
    return " ".join(map(shlex.join, words))


def _toml(value: Any) -> str:
    if isinstance(value, list):  # of patterns, which are easier to read without doubled backslashes
        patterns = (f"'{one}'" if "'" not in one and one.isprintable() else _toml(one) for one in value)
        return f"[{', '.join(patterns)}]"
    return json.dumps(value, ensure_ascii=False)


def _shortened(text: str, characters: int) -> str:
    return text if len(text) <= characters else text[: characters - 1] + "…"


def print_report(report: CorpusReport) -> None:
    print(*map(escape_invisible, advice_of(report)), "", summary_of(report), sep="\n")
    print_columns([source.name for source in report.sources], rows_of(report))
    for source in report.sources:
        for heading, examples in examples_of(source).items():
            print("\n" + escape_invisible(heading + f" ({source.name})" * (len(report.sources) > 1)))
            for place, *text in examples[:_TERMINAL_EXAMPLES]:
                print(escape_invisible(f"  {place}: {_shortened(''.join(text), _TERMINAL_CHARACTERS)}"))


_MOST_SCRIPTS = 4


def parts_of(report: CorpusReport) -> Iterator[str]:
    yield "<h2>What to do</h2>\n<pre>" + "\n".join(map(escape_text, advice_of(report))) + "</pre>"
    yield f"<h2>What it holds</h2>\n<p>{escape_text(summary_of(report))}</p>"
    yield table([source.name for source in report.sources], rows_of(report))
    for number, source in enumerate(report.sources):
        yield f"<h2>{escape_text(source.name)}</h2>"
        yield figures(_charts(source, colour_of(number)))
        for heading, examples in examples_of(source).items():
            yield f"<h3>{escape_text(heading)}</h3>\n<dl>{''.join(_example(*one) for one in examples)}</dl>"


def _example(place: str, before: str, marked: str, after: str) -> str:
    mark = f"<mark>{escape_text(marked)}</mark>" * bool(marked)
    return f'<dt>{escape_text(place)}</dt><dd dir="auto">{escape_text(before)}{mark}{escape_text(after)}</dd>'


def _charts(source: SourceReport, colour: str) -> Iterator[tuple[str, str]]:
    def chart(caption: str, names: Sequence[str], shares: Sequence[float], labels: dict[float, str]) -> tuple[str, str]:
        percents = {name: 100 * share for name, share in zip(names, shares, strict=True)}
        caption += " (estimate)" * ("histograms" in source.estimates)
        return caption, bar_chart(caption, percents, labels, colour)

    names = [*(f"{2**bar:,} to {2 ** (bar + 1) - 1:,}" for bar in range(LENGTH_BARS - 1)), "more"]
    labels: dict[float, str] = {bar: f"{2**bar:,}" for bar in range(0, LENGTH_BARS, 4)}
    yield chart("Documents by characters", names, source.histograms["length"], labels)
    names = [f"{bar / SHARE_BARS:g} to {(bar + 1) / SHARE_BARS:g}" for bar in range(SHARE_BARS)]
    labels = {bar: f"{bar / SHARE_BARS:g}" for bar in range(0, SHARE_BARS + 1, 5)}
    yield chart("Documents by letter share", names, source.histograms["letter_share"], labels)
    yield chart("Documents by repeat share", names, source.histograms["repeat_share"], labels)
    names = list(source.scripts)[:_MOST_SCRIPTS]
    labels = {bar + 0.5: name.split()[0] for bar, name in enumerate(names)}
    yield chart("Letters by script", names, [source.scripts[name] for name in names], labels)
