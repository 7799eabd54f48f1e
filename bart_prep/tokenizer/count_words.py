"""Word counts on disk.

A table of N words is N, then N counts and N + 1 offsets (all 64-bit, little-endian), and then the words' bytes.

The `count-words` command: survey the corpus if it is larger than the sample, count the words, and add them up.

Tasks share out the parts of the corpus. Each keeps its results, with manifests, in a hidden folder until the end.
"""

import math
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from bart_prep.base import report
from bart_prep.base.batch import Bytes, TextBatch, offsets_of
from bart_prep.base.checksums import Checksum
from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.manifest import DamagedFileError, FileRecord, Manifest, digest_of
from bart_prep.base.output import Draft, Output, lock_folder, make_private_folder
from bart_prep.base.paths import PathLike, Paths, as_list
from bart_prep.base.phases import run_as_task
from bart_prep.base.ranges import SharedFile
from bart_prep.base.steps import Graph, Step, Unit, retry_after_damaged_file
from bart_prep.base.tasks import ALONE, Task
from bart_prep.base.workers import Workers
from bart_prep.bpe.word_counting import WordCounts, add_up
from bart_prep.corpus.files import InputFile
from bart_prep.corpus.parts import Index, Part, records_of, refuse_lost_files
from bart_prep.corpus.read_counts import ReadCounts, total_counts
from bart_prep.corpus.sampling import LOTS, Sample, Within, cutoff_for, needs_survey
from bart_prep.corpus.sources import Corpus
from bart_prep.settings.corpus_settings import ReadSettings
from bart_prep.settings.declaration import options_of, recorded_settings, settings_from
from bart_prep.settings.format_1 import completed
from bart_prep.settings.tokenizer_settings import CountSettings, TrainSettings
from bart_prep.shuffle.sorted_runs import stable_order
from bart_prep.tokenizer.trainers import count_sample

TABLE = "word-counts.bin"
_MOST_TEXT = 2**52  # bytes that a table may stand for: 4 PB, so that no sum of counts overflows
_LAST_UTF8_BYTE = 0xF4


def counts_output(folder: Path) -> Output:
    return Output.in_folder(folder, "word-counts")


def write_table(file: SharedFile, table: WordCounts, *, ordered: bool = False) -> None:
    """`ordered` makes the bytes independent of how threads and tasks shared the counting."""
    rows = stable_order(table.words.hashes(0).view(np.int64)) if ordered else slice(None)
    words = table.words[rows]
    for column in ([len(table)], table.counts[rows], offsets_of(words.lengths)):
        file.write(np.ascontiguousarray(column, "<i8"))
    file.write(words.join())


def read_checked(folder: Path, manifest: Manifest) -> Bytes:
    """The bytes of the manifest's one file. A kernel follows the offsets in it, so its time is no proof."""
    path, checksum = folder / manifest.outputs[0].path, Checksum()
    content = np.fromfile(path, np.uint8)
    checksum.update(content.data)
    if not manifest.outputs[0].has_checksum(path, checksum.hexdigest()):
        raise DamagedFileError(path)
    return content


def _damaged(path: Path) -> DataError:
    return DataError(f"{path} is damaged. Remove it, and run `bart-prep count-words` again.")


def _table_in(content: Bytes, path: Path) -> WordCounts:
    """A checksum shows only that the file is what its writer wrote, so every number is checked too."""
    size = int.from_bytes(content[:8].tobytes(), "little")
    if 16 * (size + 1) > len(content):
        raise _damaged(path)
    numbers, text = content[8 : 16 * (size + 1)].view(np.int64), content[16 * (size + 1) :]
    counts, offsets = numbers[:size], numbers[size:]
    if offsets[0] != 0 or offsets[-1] != len(text) or (offsets[1:] <= offsets[:-1]).any() or (counts < 1).any():
        raise _damaged(path)
    if np.dot(np.diff(offsets), counts.astype(float)) > _MOST_TEXT or (size and text.max() > _LAST_UTF8_BYTE):
        raise _damaged(path)
    return WordCounts.of(TextBatch.from_offsets(text, offsets), counts)


def added_up(saved: Sequence[tuple[Path, Manifest]], workers: Workers) -> WordCounts:
    """Adds the tables in a few at a time, so that the memory is set by the sum and not by how many there are."""
    tables: list[WordCounts] = []
    for folder, manifest in saved:
        tables.append(_table_in(read_checked(folder, manifest), folder / manifest.outputs[0].path))
        if sum(map(len, tables[1:])) > len(tables[0]):
            tables = [add_up(tables, workers)]
    return add_up(tables, workers)


@dataclass(frozen=True)
class SavedCounts:
    """One or more folders from `count-words`, to train from."""

    folders: Sequence[tuple[Path, Manifest]]

    @classmethod
    def at(cls, paths: Paths) -> "SavedCounts":
        folders: list[tuple[Path, Manifest]] = []
        for folder in map(Path, as_list(paths)):
            output = counts_output(folder)
            manifest = output.manifest()
            if manifest is None or not output.is_intact(manifest):
                problem = "unfinished or damaged" if manifest or any(folder.glob(".bart-prep-*")) else "no"
                raise DataError(f"{folder} holds {problem} word counts. Run: bart-prep count-words CORPUS -o {folder}")
            for other, known in folders:
                for file in _contents(manifest).intersection(_contents(known)):
                    name = next(one.path for one in manifest.inputs if (one.size, one.checksum) == file)
                    raise UsageError(f"{other} and {folder} both counted {Path(name).name}. Give only one of them.")
            folders.append((folder, manifest))
        return cls(folders)

    @property
    def settings(self) -> dict[str, Any]:
        """Those that the words were read and counted with."""
        return _counted_with(self.folders[0][1])

    def require_fit(self, sources: Sequence[InputFile], reading: ReadSettings, settings: TrainSettings) -> None:
        """Refuses whatever would not give the tokenizer that the sample gives. There need be no sources."""
        if settings.backend != "builtin":
            raise UsageError(f"--word-counts needs --backend builtin, since {settings.backend} reads the text itself.")
        if settings.multiword_share and not sources:
            raise UsageError("--multiword-share learns from the text, so name the corpus as well as --word-counts.")
        wanted = vars(reading) | vars(settings)
        for folder, manifest in self.folders:
            for option in options_of(CountSettings, ReadSettings):
                counted = _counted_with(manifest).get(option.name, option.default)
                if option.affects_output and counted != wanted[option.name]:
                    raise UsageError(
                        f"{folder} was counted with {option.flag} {counted}, not {wanted[option.name]}. "
                        "Train with the settings of the counts, or count again."
                    )
        files = [(folder, file) for folder, manifest in self.folders for file in manifest.inputs]
        same = (file.matches(one.path, folder) for (folder, file), one in zip(files, sources, strict=True))
        if sources and (len(sources) != len(files) or not all(same)):
            raise DataError(f"{self.folders[0][0]} holds the counts of another corpus. Count again, or leave it out.")

    def records(self, new_folder: Path) -> list[FileRecord]:
        """Of the corpus, as it was when it was counted."""
        return [file.rebased(folder, new_folder) for folder, manifest in self.folders for file in manifest.inputs]

    def tally(self) -> dict[str, Any]:
        counts = [words for _, manifest in self.folders if (words := manifest.result(Sampled))]
        if len(counts) < len(self.folders):
            raise DataError("A manifest of the word counts is damaged. Count the words again.")
        return total_counts(counts).as_fields() | {"sampled_bytes": sum(one.sampled_bytes for one in counts)}


def _counted_with(manifest: Manifest) -> dict[str, Any]:
    settings = completed(manifest.settings, manifest.version)
    return {one.name: settings[one.name] for one in options_of(CountSettings, ReadSettings) if one.name in settings}


def _contents(manifest: Manifest) -> set[tuple[int, str]]:
    return {(file.size, file.checksum) for file in manifest.inputs if file.size}


R = TypeVar("R")

WORK = ".bart-prep-counting"
_PARTS = 256  # about; each has a table of its own, and one process adds them up


def count_words(
    corpus: Paths,
    output_dir: PathLike,
    *,
    settings: CountSettings | None = None,
    reading: ReadSettings | None = None,
    threads: int | None = None,
) -> Path:
    """Counts the words of a corpus, or of a sample of it, for `train_tokenizer`. Returns the folder of the counts."""
    folder = Path(output_dir)
    count_as_task(Corpus(corpus, reading or ReadSettings(), folder), folder, settings or CountSettings(), threads)
    return folder


def count_as_task(
    corpus: Corpus,
    folder: Path,
    settings: CountSettings,
    threads: int | None,
    task: Task = ALONE,
    phase: str | None = None,
    slice_size: int | None = None,
) -> None:
    """A task's part of one phase; with no phase, of all the work."""
    alone = task == ALONE and phase is None
    if not alone:
        corpus.require_files()
    index = Index(corpus, folder / WORK, None if alone else slice_size)
    with Workers(threads) as workers, lock_folder(folder, shared=task != ALONE), corpus:
        if alone:
            retry_after_damaged_file(lambda: Graph(AddUp(index, folder, settings)).run(workers))
        else:
            run_as_task(Graph(AddUp(index, folder, settings)), index.folder, workers, task, phase)


class Sampled(ReadCounts):
    sampled_bytes: int


class Words(Sampled):
    words: int


class _Pass(Step[Part, R]):
    """Over the parts of the corpus. A process that works alone takes it all as one."""

    shareable = temporary = True
    max_parallel_units = 4

    def __init__(self, index: Index, folder: Path, settings: CountSettings) -> None:
        self.index, self.corpus, self.folder, self.settings = index, index.corpus, folder, settings

    def parts(self, **own: Any) -> list[Part]:
        enough = self.corpus.size / _PARTS if self.index.slice_size else math.inf
        parts = self.index.parts(self.name, self.folder / WORK, enough)
        return [replace(part, settings=part.settings | recorded_settings(self.settings) | own) for part in parts]

    def prepare(self, units: Sequence[Part], workers: Workers) -> None:
        counts_output(self.folder).refuse_overwrite([TABLE], self.corpus.paths())
        make_private_folder(self.folder / WORK)
        self.index.complete(units, workers)

    def discard_work(self) -> None:
        if not self.index.slice_size:
            shutil.rmtree(self.folder / WORK, ignore_errors=True)

    def sample(self, part: Part, workers: Workers, advance: report.Advance, cutoff: int = LOTS) -> Sample:
        within = Within(self.index, part, advance, cutoff)
        return Sample(part.files, self.corpus.reading, self.settings, workers, within)


class Surveyed(msgspec.Struct):
    pass


class SurveyText(_Pass[Surveyed]):
    name, progress_label, result_type = "survey", "Measuring the corpus", Surveyed

    def plan_units(self) -> list[Part]:
        return self.parts() if needs_survey(self.corpus.files, self.corpus.reading, self.settings) else []

    def write(
        self, unit: Part, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[Surveyed, list[FileRecord]]:
        sample = self.sample(unit, workers, advance)
        draft.open(unit.output.kind).write(sample.survey())
        return Surveyed(), records_of(unit, sample.readers)


class Count(_Pass[Sampled]):
    name, progress_label, result_type = "count", "Counting words", Sampled

    def __init__(self, index: Index, folder: Path, settings: CountSettings) -> None:
        super().__init__(index, folder, settings)
        self.survey = SurveyText(index, folder, settings)
        self.survey.follows = [index]
        self.follows = [self.survey, index]

    def plan_units(self) -> list[Part]:
        """Every file bears on every part, through the cut of the sample."""
        return self.parts(survey=digest_of([one.manifest.content_digest() for one in self.survey.results()]))

    def prepare(self, units: Sequence[Part], workers: Workers) -> None:
        super().prepare(units, workers)
        surveys = self.survey.results()
        lots = (read_checked(self.folder / WORK, one.manifest).view(np.int64) for one in surveys)
        self._cutoff = cutoff_for(sum(lots, np.zeros(1, np.int64)), self.settings) if surveys else LOTS

    def write(
        self, unit: Part, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[Sampled, list[FileRecord]]:
        sample = self.sample(unit, workers, advance, self._cutoff)
        write_table(draft.open(unit.output.kind), count_sample(sample, self.settings, workers))
        return Sampled(**sample.counts().as_fields(), sampled_bytes=sample.text_bytes), records_of(unit, sample.readers)


class AddUp(Step[Unit, Words]):
    name, result_type, verify_checksums = "word-counts", Words, True

    def __init__(self, index: Index, folder: Path, settings: CountSettings) -> None:
        self.folder, self.count = folder, Count(index, folder, settings_from(CountSettings, vars(settings)))
        self.follows = [self.count, index]

    def plan_units(self) -> list[Unit]:
        output = counts_output(self.folder)
        inputs, settings = self.count.corpus.fingerprint(output)
        return [
            Unit(
                name=self.name, output=output, settings=settings | recorded_settings(self.count.settings), inputs=inputs
            )
        ]

    def discard_work(self) -> None:
        self.count.discard_work()

    def write(
        self, unit: Unit, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[Words, Sequence[FileRecord]]:
        counted = self.count.results()
        refuse_lost_files(counted)
        tally, sampled = total_counts(one.result for one in counted), sum(one.result.sampled_bytes for one in counted)
        tally.require_text(self.count.corpus.files)
        table = added_up([(self.folder / WORK, one.manifest) for one in counted], workers)
        write_table(draft.open(TABLE), table, ordered=True)
        records = list(self.count.index.records(counted, self.folder))
        return Words(**tally.as_fields(), sampled_bytes=sampled, words=len(table)), records

    def conclude(self, units: Sequence[Unit], results: Sequence[Words]) -> None:
        shutil.rmtree(self.folder / WORK, ignore_errors=True)
        if not results:
            report.say(f"The word counts in {self.folder} are up to date.")
        for words in results:
            report.say(
                f"Wrote the counts of {report.plural(words.words, 'distinct word')} to {self.folder}, from "
                f"{report.format_size(words.sampled_bytes)} of the {report.format_size(words.text_bytes)} of text."
                f"{total_counts([words]).describe_losses()}"
            )
