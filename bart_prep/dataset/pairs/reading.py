"""Reading a split's two sides in step, from tables or from two files that are aligned by line."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from bart_prep.base import report
from bart_prep.base.batch import Ints, TextBatch
from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.paths import Paths, as_list
from bart_prep.base.workers import Workers
from bart_prep.corpus.read.content import format_of
from bart_prep.corpus.read.documents import Documents
from bart_prep.corpus.read.files import InputFile, opened
from bart_prep.corpus.read.reader import Reader
from bart_prep.settings.pairing import PairSettings
from bart_prep.settings.reading import ReadSettings

T = TypeVar("T")

_SUFFIXES = ("", ".gz", ".bz2", ".xz", ".zst", ".zstd")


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
def pair_files(named: Paths, settings: PairSettings, reading: ReadSettings, output_dir: Path) -> Iterator[PairFiles]:
    arguments, languages = as_list(named), (settings.source_lang, settings.target_lang)
    if len(arguments) == 1 and not os.path.isfile(prefix := arguments[0]):
        found = [_first_file(f"{prefix}.{language}") for language in languages]
        if all(found):
            yield PairFiles([InputFile(Path(name), name) for name in found], aligned=True)
            return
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
    if settings.source_field == settings.target_field:
        raise UsageError("--source-field and --target-field name the same column. Name two different ones.")
    with opened(arguments, output_dir) as files:
        for file in files:
            if format_of(file, replace(reading, text_field=settings.source_field)) == "text":
                raise DataError(
                    f"{file.name} is plain text, not a table. For two files such as train.de and train.en, give "
                    "their prefix: train --source-lang de --target-lang en. For a table, name its --input-format."
                )
        yield PairFiles(files, aligned=False)


def _first_file(name: str) -> str:
    return next((name + suffix for suffix in _SUFFIXES if os.path.isfile(name + suffix)), "")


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
            fields = {"--source-field": settings.source_field, "--target-field": settings.target_field}
            self.readers = [Reader(file, reading, workers, advance, fields=fields) for file in split.files]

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
                f"{left.source.name} has {report.plural(left.tally.documents, 'line')} and {right.source.name} has "
                f"{right.tally.documents:,}, so the pairs are out of step. Look for a missing line, or for a line "
                "break inside a text. A table, such as JSON Lines, cannot get out of step."
            )
