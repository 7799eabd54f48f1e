"""The `encode` step."""

import os
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import msgspec

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.base.manifest import FileRecord
from bart_prep.base.output import Draft, lock_folder
from bart_prep.base.paths import PathLike, Paths
from bart_prep.base.steps import FinishedUnit, Step, run_share
from bart_prep.base.tasks import ALONE, Task
from bart_prep.base.workers import Workers
from bart_prep.corpus.documents import Documents
from bart_prep.corpus.random_keys import position_keys
from bart_prep.corpus.read_counts import ReadCounts, total_counts
from bart_prep.corpus.reader import Reader
from bart_prep.data.bin_idx import DatasetWriter, Sizes
from bart_prep.data.encode_outputs import (
    EncodeInputs,
    EncodeUnit,
    clear_other_layout,
    encode_inputs,
    encode_units,
    remove_leftovers,
)
from bart_prep.data.framing import Framer
from bart_prep.settings.corpus_settings import ReadSettings
from bart_prep.settings.data_settings import MAX_LENGTH, EncodeSettings
from bart_prep.shuffle.shuffled_text import RangeReader
from bart_prep.tokenizer import interface
from bart_prep.tokenizer.loading import load_tokenizer

IGNORED_LENGTH = "--keep-lines cuts no line, so --max-length is ignored. `bart-prep pairs` cuts or drops long pairs."


def encode(
    inputs: Paths,
    output_dir: PathLike,
    *,
    tokenizer: PathLike,
    settings: EncodeSettings | None = None,
    reading: ReadSettings | None = None,
    threads: int | None = None,
    task_index: int = 0,
    task_count: int = 1,
) -> list[Path]:
    """Encodes each input, or a task's part of them. Returns the data folders, or the files of encoded text."""
    folder, task, settings = Path(output_dir), Task(task_index, task_count), settings or EncodeSettings()
    if settings.keep_lines and settings.max_length not in (0, MAX_LENGTH):
        report.warn(IGNORED_LENGTH)
    loaded = load_tokenizer(tokenizer)
    with (
        Workers(threads) as workers,
        lock_folder(folder, shared=task != ALONE),
        encode_inputs(inputs, folder, settings.keep_lines) as found,
    ):
        step = Encode(lambda: (found, loaded.digest), lambda: loaded, folder, reading or ReadSettings(), settings)
        run_share(step, workers, task)
        return outputs_of(task.share_of(step.units))


def outputs_of(units: Sequence[EncodeUnit]) -> list[Path]:
    return list(dict.fromkeys(unit.target.parent if unit.language else unit.target for unit in units))


class EncodedSplit(ReadCounts):
    characters: int
    sequences: int
    tokens: int
    unknown_tokens: int
    split_documents: int


class Encoded(msgspec.Struct, omit_defaults=True):
    tokenizer_path: str
    train: EncodedSplit | None = None
    valid: EncodedSplit | None = None


class Encode(Step[EncodeUnit, Encoded]):
    name, progress_label, result_type, shareable = "encode", "Encoding", Encoded, True

    def __init__(
        self,
        inputs: Callable[[], tuple[EncodeInputs, str]],
        tokenizer: Callable[[], interface.Tokenizer],
        folder: Path,
        reading: ReadSettings,
        settings: EncodeSettings,
    ) -> None:
        """`inputs` gives the files and the tokenizer's digest. They are functions, as earlier steps may make them."""
        self._inputs, self._load, self._folder = inputs, tokenizer, folder
        self._reading, self._settings = reading, settings
        self._lock = threading.Lock()

    def plan_units(self) -> list[EncodeUnit]:
        self._found, digest = self._inputs()
        return encode_units(self._found, self._folder, digest, self._reading, self._settings)

    def read_finished(self, unit: EncodeUnit) -> FinishedUnit[EncodeUnit, Encoded] | None:
        if unit.shared_dictionary and not unit.shared_dictionary.up_to_date(unit.settings):
            return None
        return super().read_finished(unit)

    def prepare(self, units: Sequence[EncodeUnit], workers: Workers) -> None:
        """Makes the encoders, and refuses to write over what is not ours."""
        self.require_inputs(units, workers)
        settings, self._tokenizer = self._settings, self._load()
        length, languages = 0 if settings.keep_lines else settings.max_length, units[0].settings.get("languages", ())
        self._framer = Framer(self._tokenizer, length, settings.keep_lines, languages)
        self._dictionary = self._framer.dictionary.to_bytes()
        self._encoders: dict[tuple[float, int | None], interface.Encode] = {}
        if self._tokenizer.library:
            os.environ.setdefault("RAYON_NUM_THREADS", str(workers.threads))
            report.say(self._tokenizer.library)
        inputs = {file.path.resolve() for file in self._found.train}
        for unit in units:
            if unit.target.resolve() in inputs:
                raise DataError(f"{unit.target} is an input, and encoding would replace it. Choose another folder.")
            names = [f"{split}.{suffix}" for split in unit.splits for suffix in ("bin", "idx")]
            unit.output.refuse_overwrite([unit.target.name] if unit.is_text else names)
            self._encoder(settings.dropout, unit.stage)
        for unit in units:
            clear_other_layout(unit)

    def require_inputs(self, units: Sequence[EncodeUnit], workers: Workers) -> None:
        for file in (file for unit in units for file in unit.splits.values()):
            if not file.path.exists():
                raise DataError(f"{file.name} has been deleted, and {self._folder} is not up to date. Shard again.")

    def write(
        self, unit: EncodeUnit, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[Encoded, list[FileRecord]]:
        keep_lines = self._settings.keep_lines
        readers = {
            split: Reader(file, self._reading, workers, advance, keep_lines=keep_lines)
            for split, file in unit.splits.items()
        }
        result = self.write_from(unit, readers, draft)
        return result, [reader.record(unit.output.folder) for reader in readers.values() if unit.inputs]

    def write_from(self, unit: EncodeUnit, readers: Mapping[str, Reader | RangeReader], draft: Draft) -> Encoded:
        splits = {split: self._write_split(unit, split, reader, draft) for split, reader in readers.items()}
        if not unit.is_text:
            draft.write("dict.txt", self._dictionary)
        if unit.shared_dictionary:
            with unit.shared_dictionary.writing() as shared:
                shared.write("dict.txt", self._dictionary)
                shared.commit(unit.settings, [], {})
        return Encoded(os.path.relpath(self._tokenizer.path, unit.output.folder), **splits)

    def conclude(self, units: Sequence[EncodeUnit], results: Sequence[Encoded]) -> None:
        every = self.units
        done = sum(1 for unit in every if self.finished(unit))
        if done > len(units):
            report.say(f"{done - len(units):,} of {report.plural(len(every), 'encoded output')}: up to date.")
        if units:
            self._announce(units[0].target if len(units) == 1 else self._folder, results)
        # Last, and by whichever task finishes last, or an earlier layout less its end could pass for whole.
        if done == len(every) and self._found.layout:
            remove_leftovers(every, self._folder)

    def _announce(self, place: Path, results: Sequence[Encoded]) -> None:
        splits = [split for one in results if (split := one.train or one.valid)]
        tally, tokens = total_counts(splits), sum(one.tokens for one in splits)
        unknown, cut = sum(one.unknown_tokens for one in splits), sum(one.split_documents for one in splits)
        report.say(
            f"Encoded {report.plural(tally.documents, 'document')} as {report.plural(tokens, 'token')} in {place}."
            + (f" Split for having over {self._settings.max_length:,} tokens: {cut:,}." if cut else "")
            + tally.describe_losses()
        )
        if unknown:
            report.warn(f"{unknown:,} tokens ({unknown / tokens:.2%}) are <unk>: the tokenizer cannot spell that text.")
        if dropped := self._tokenizer.take_dropped():
            report.warn(f"{self._tokenizer.path} has no token for {dropped:,} characters, and leaves them out.")

    def _encoder(self, dropout: float, stage: int | None) -> interface.Encode:
        with self._lock:
            if (dropout, stage) not in self._encoders:
                allowed = self._settings.allow_special
                self._encoders[dropout, stage] = self._tokenizer.encoder(
                    allow_special=allowed, dropout=dropout, stage=stage
                )
            return self._encoders[dropout, stage]

    def _write_split(self, unit: EncodeUnit, split: str, reader: Reader | RangeReader, draft: Draft) -> EncodedSplit:
        dropout = self._settings.dropout if split == "train" else 0
        encoder = self._encoder(dropout, unit.stage if split == "train" else None)
        stream = ("dropout", self._settings.seed, reader.source.plain_name.stem)

        def work(documents: Documents) -> tuple[Sizes, Counter[str]]:
            batch = documents.texts
            seeds = position_keys(stream, documents.positions) ^ batch.hashes(0) if dropout else None
            sequences = self._framer.frame(encoder(batch, seeds))
            if dataset:
                dataset.put(documents.turn, sequences.ids)
            elif text_file:
                text_file.write_in_turn(documents.turn, self._framer.as_text(sequences))
            return sequences.sizes, Counter(
                characters=batch.count_characters(),
                sequences=len(sequences.sizes),
                tokens=len(sequences.ids) - len(sequences.sizes),
                unknown_tokens=sequences.unknown_tokens,
                split_documents=sequences.split_documents,
                empty=sequences.empty_documents,
            )

        counts = Counter(characters=0, sequences=0, tokens=0, unknown_tokens=0, split_documents=0, empty=0)
        text_file = draft.open(unit.target.name) if unit.is_text else None
        with nullcontext() if text_file else DatasetWriter(draft, split, self._framer.dictionary.dtype) as dataset:
            for sizes, own in reader.map(work):
                if dataset:
                    dataset.note(sizes)
                counts.update(own)
        if empty := counts.pop("empty"):
            reader.counts.documents -= empty
            reader.counts.skipped["no tokens"] += empty
        reader.counts.require_text([reader.source])
        fields: dict[str, Any] = {**reader.counts.as_fields(), **counts}
        return EncodedSplit(**fields)
