"""Which two columns of a table hold a pair, where the user has named only the languages.

Reading a split's two sides in step, from tables or from two files that are aligned by line.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TypeVar

import msgspec

from bart_prep.base import report
from bart_prep.base.batch import Ints, TextBatch
from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.paths import Paths, as_list
from bart_prep.base.workers import Workers
from bart_prep.corpus.documents import COMPRESSED, Documents
from bart_prep.corpus.files import InputFile, opened
from bart_prep.corpus.formats import field_names
from bart_prep.corpus.reader import Reader
from bart_prep.corpus.tmx import variants_of
from bart_prep.settings.corpus_settings import ReadSettings
from bart_prep.settings.data_settings import PairSettings


def pair_fields(file: InputFile, settings: PairSettings, reading: ReadSettings) -> dict[str, str]:
    """The `fields` for a reader. Those in doubt stay as they were given, and its error lists the choices."""
    fields, languages = [settings.source_field, settings.target_field], [settings.source_lang, settings.target_lang]
    defaults = fields == [PairSettings.source_field, PairSettings.target_field]
    format, names = field_names(file, replace(reading, text_field=fields[0]))
    if format == "tmx" and defaults:
        return {"--source-lang": languages[0], "--target-lang": languages[1]}
    if format == "text":
        raise DataError(
            f"{file.name} is plain text, not a table. For two files such as train.de and train.en, give their prefix: "
            "train --source-lang de --target-lang en. For a table, name its columns, as in --source-field 1 "
            "--target-field 2 if it has tabs and no header, or its --input-format."
        )
    if defaults and not set(fields) <= set(names):
        fields = _by_language(names, languages) or _by_file_name(file, names, languages) or fields
    elif fields[0] == fields[1]:  # a column that holds a field for each language
        fields = _by_language([name for name in names if name.startswith(f"{fields[0]}.")], languages) or fields
    if fields[0] == fields[1]:
        raise UsageError("--source-field and --target-field name the same column. Name two different ones.")
    return {"--source-field": fields[0], "--target-field": fields[1]}


def _by_language(names: Sequence[str], languages: Sequence[str]) -> list[str]:
    """The columns de and en, or translation.de and translation.en, if no other two fit as well."""
    found = []
    for holder in {name[: name.rfind(".") + 1] for name in names}:
        inside = [name.removeprefix(holder) for name in names if name.startswith(holder)]
        sources, targets = (variants_of(language, inside) for language in languages)
        found += [[holder + source, holder + target] for source in sources for target in targets]
    return found[0] if len(found) == 1 and found[0][0] != found[0][1] else []


def _by_file_name(file: InputFile, names: Sequence[str], languages: Sequence[str]) -> list[str]:
    """Two columns without a header are in the order of a name such as news.de-en.tsv."""
    source, target = (re.escape(language.partition("_")[0]) for language in languages)
    orders = {f"{source}[-_]{target}": ["1", "2"], f"{target}[-_]{source}": ["2", "1"]}
    found = [order for pair, order in orders.items() if re.search(rf"(?<![a-z]){pair}(?![a-z])", file.path.name, re.I)]
    return found[0] if len(found) == 1 and names == ["1", "2"] else []


T = TypeVar("T")


@dataclass(frozen=True)
class PairBatch:
    sources: TextBatch
    targets: TextBatch
    files: tuple[str, str]  # of the sources and of the targets, for messages
    lines: Ints


@dataclass(frozen=True)
class PairFiles:
    """One split's input: any number of tables, or a source file and a target file."""

    files: Sequence[InputFile]
    aligned: bool


@contextmanager
def pair_splits(
    train: Paths, valid: Paths | None, test: Paths | None, settings: PairSettings, output_dir: Path
) -> Iterator[dict[str, PairFiles]]:
    """Train comes last. A folder that is given as `train` also supplies the splits that are not given."""
    languages = settings.source_lang, settings.target_lang
    with ExitStack() as stack:

        def find(named: Paths, *splits: str) -> list[InputFile]:
            aligned = _with_prefix(as_list(named), languages)
            return aligned or list(stack.enter_context(opened(named, output_dir, splits=splits)))

        named = {split: find(paths, split) for split, paths in (("valid", valid), ("test", test)) if paths}
        lacking = [split for split in ("valid", "test") if split not in named]
        found = find(train, "train", *lacking)
        if all(file.split in lacking for file in found):
            found = [msgspec.structs.replace(file, split=None) for file in find(train, "train")]
        splits = {
            split: named.get(split) or [one for one in found if one.split == split] for split in ("valid", "test")
        }
        own, held_out = (
            [file for file in found if file.split not in lacking],
            {one.real for one in chain(*named.values())},
        )
        splits["train"] = [file for file in own if file.real not in held_out] or own
        yield {split: _paired(files, languages) for split, files in splits.items() if files}


def _with_prefix(arguments: Sequence[str], languages: tuple[str, str]) -> list[InputFile]:
    """train.de and train.en, for train; none if the argument is something else."""
    if len(arguments) != 1 or os.path.isfile(prefix := arguments[0]):
        return []
    found = [_first_file(f"{prefix}.{language}") for language in languages]
    if all(found):
        return [InputFile(Path(name), name) for name in found]
    if any(found) and not os.path.isdir(prefix):
        raise DataError(
            f"{prefix}.{languages[found.index('')]} does not exist, though {max(found)} does. "
            "Check --source-lang and --target-lang, which are the two files' suffixes."
        )
    if prefix != "-" and not os.path.exists(prefix) and not set("*?[").intersection(prefix):
        raise DataError(
            f"There is no table {prefix}, and no files {prefix}.{languages[0]} and {prefix}.{languages[1]}. "
            "Check the path; for two files, give their suffixes as --source-lang and --target-lang."
        )
    return []


def _paired(files: list[InputFile], languages: tuple[str, str]) -> PairFiles:
    """Two files are aligned by line if their names differ only in the languages at their ends."""
    stems = [(file.path.parent / file.plain_name.stem, file.plain_name.suffix[1:]) for file in files]
    if len(files) == 2 and stems[0][0] == stems[1][0] and {suffix for _, suffix in stems} == set(languages):
        return PairFiles(files if stems[0][1] == languages[0] else files[::-1], aligned=True)
    return PairFiles(files, aligned=False)


def _first_file(name: str) -> str:
    return next((name + suffix for suffix in ("", *COMPRESSED) if os.path.isfile(name + suffix)), "")


class PairReader:
    """One pass over a split. The tallies and records of its `readers` are known once `map` is exhausted."""

    def __init__(
        self, split: PairFiles, settings: PairSettings, reading: ReadSettings, workers: Workers, advance: report.Advance
    ) -> None:
        self._aligned, self._workers = split.aligned, workers
        if split.aligned:  # a line that looks like JSON or CSV is text too
            as_lines = replace(reading, input_format="text")
            self.readers = [Reader(file, as_lines, workers, advance, keep_lines=True) for file in split.files]
        else:
            self.readers = [
                Reader(file, reading, workers, advance, fields=pair_fields(file, settings, reading))
                for file in split.files
            ]

    def map(self, work: Callable[[PairBatch], T]) -> Iterator[T]:
        """`work(batch)` for each batch in order, computed on the workers."""

        def work_on_rows(rows: Documents) -> T:
            sources, targets = rows.columns
            return work(PairBatch(sources, targets, (rows.file.name, rows.file.name), rows.lines))

        if self._aligned:
            yield from self._workers.map(work, self._line_by_line())
        else:
            for reader in self.readers:
                yield from reader.map(work_on_rows)

    def _line_by_line(self) -> Iterator[PairBatch]:
        left, right = self.readers
        source_blocks, target_blocks = (filter(len, reader.map(lambda lines: lines)) for reader in self.readers)
        sources, targets = next(source_blocks, None), next(target_blocks, None)
        while sources and targets:
            count = min(len(sources), len(targets))
            names = left.source.name, right.source.name
            yield PairBatch(sources.texts[:count], targets.texts[:count], names, sources.lines[:count])
            sources, targets = (
                sources[count:] or next(source_blocks, None),
                targets[count:] or next(target_blocks, None),
            )
        if sources or targets:
            for _ in source_blocks if sources else target_blocks:  # to count the rest
                pass
            raise DataError(
                f"{left.source.name} has {report.plural(left.counts.documents, 'line')} and {right.source.name} has "
                f"{right.counts.documents:,}, so the pairs are out of step. Look for a missing line, or for a line "
                "break inside a text. A table, such as JSON Lines, cannot get out of step."
            )
