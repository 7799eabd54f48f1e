"""What became of each split's pairs: the counts in a pair folder's manifest, and the summary made of them.

The `pairs` step.
"""

import json
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path

import msgspec
import numpy as np

from bart_prep.base import report
from bart_prep.base.batch import Hashes
from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.manifest import FileRecord, digest_of
from bart_prep.base.output import Draft, lock_folder
from bart_prep.base.paths import PathLike, Paths
from bart_prep.base.ranges import SharedFile
from bart_prep.base.steps import Step, Unit
from bart_prep.base.workers import Workers
from bart_prep.corpus.read_counts import ReadCounts, total_counts
from bart_prep.data.bin_idx import DatasetWriter, count_lengths, percentiles
from bart_prep.data.check import check
from bart_prep.data.folders import data_output
from bart_prep.data.pair_encoding import REASONS, EncodedPairs, PairEncoder, PairVocabulary
from bart_prep.data.pair_reading import PairFiles, PairReader, pair_splits
from bart_prep.settings.corpus_settings import ReadSettings
from bart_prep.settings.data_settings import CheckSettings, PairSettings
from bart_prep.settings.declaration import recorded_settings
from bart_prep.tokenizer.interface import Tokenizer
from bart_prep.tokenizer.loading import files_of, load_tokenizer


class SideCounts(msgspec.Struct):
    """As written. Tokens and lengths leave out each sequence's `</s>`."""

    tokens: int
    lengths: dict[str, int]  # p50, p90, p99 and max


class SplitCounts(msgspec.Struct):
    pairs: int  # those that were kept
    truncated: int
    dropped: dict[str, int]  # by reason
    skipped: Counter[str]  # what could not be read, by reason
    lost: Counter[str]  # the same, by file
    replaced: Counter[str]
    source: SideCounts
    target: SideCounts
    sources_in_train: int = 0  # of valid and test pairs

    def summary(self, name: str) -> str:
        parts = [f"{name}: {report.plural(self.pairs, 'pair')}."]
        if self.truncated:
            parts.append(f"Truncated: {report.plural(self.truncated, 'source')}.")
        if self.dropped:
            parts.append(f"Dropped: {report.format_reasons(self.dropped)}.")
        if name != "train":
            parts.append(f"Sources that also occur in train: {self.sources_in_train:,}.")
        tally = ReadCounts(
            documents=self.pairs, text_bytes=0, skipped=self.skipped, replaced=self.replaced, lost=self.lost
        )
        lines = [" ".join(parts) + tally.describe_losses()]
        for label, side in (("source", self.source), ("target", self.target)):
            lengths = ", ".join(f"{key} {length:,}" for key, length in side.lengths.items())
            lines.append(f"  {label}: {report.plural(side.tokens, 'token')}; lengths {lengths}")
        return "\n".join(lines)


class PairCounts(msgspec.Struct, omit_defaults=True):
    tokenizer_path: str
    train: SplitCounts
    valid: SplitCounts | None = None
    test: SplitCounts | None = None

    def by_split(self) -> dict[str, SplitCounts]:
        splits = {"train": self.train, "valid": self.valid, "test": self.test}
        return {name: counts for name, counts in splits.items() if counts}


_DROPPED = "dropped.jsonl"


def pairs(
    train: Paths,
    output_dir: PathLike,
    *,
    tokenizer: PathLike,
    valid: Paths | None = None,
    test: Paths | None = None,
    settings: PairSettings | None = None,
    reading: ReadSettings | None = None,
    threads: int | None = None,
) -> Path:
    """Writes and checks a fairseq folder of pairs, and returns it.

    Each split is one or more tables, or the prefix of two files that are aligned by line. A folder as
    `train` gives all the splits that it has.
    """
    folder, settings, reading = Path(output_dir), settings or PairSettings(), reading or ReadSettings()
    if reading.documents not in ("auto", "lines") or reading.text_field != ReadSettings.text_field:
        raise UsageError("pairs reads a pair from each row or line. Name columns with source_field and target_field.")
    loaded = load_tokenizer(tokenizer)
    named = pair_splits(train, valid, test, settings.naming_files(), folder)
    with Workers(threads) as workers, lock_folder(folder), named as splits:
        step = PairsStep(splits, folder, loaded, settings, reading)
        step.run(workers)
        counts = step.results()[0].result.by_split()
    for split, one in counts.items():
        report.say(one.summary(split))
    if any(one.dropped for one in counts.values()):
        report.say(f"{folder / _DROPPED} has the file and the line of each dropped pair.")
    limits = CheckSettings(max_length=settings.max_length, max_unk_rate=settings.max_unk_rate)
    result = check(folder, settings=limits, threads=threads)
    for warning in result.warnings:
        report.warn(warning)
    if not result.ok:
        raise DataError("\n".join([*result.errors, f"The data in {folder} failed the check."]))
    report.say(f"{folder} is checked, and ready for: bart-prep finetune")
    return folder


class PairsStep(Step[Unit, PairCounts]):
    name = "pairs"
    progress_label = "Encoding pairs"
    result_type = PairCounts
    method_version = 2  # the first kept no originals

    def __init__(
        self,
        splits: Mapping[str, PairFiles],
        folder: Path,
        tokenizer: Tokenizer,
        settings: PairSettings,
        reading: ReadSettings,
    ) -> None:
        self._splits, self._folder, self._tokenizer = splits, folder, tokenizer
        self._settings, self._reading = settings.naming_files(), reading
        self._languages = self._settings.source_lang, self._settings.target_lang
        self._vocabulary = PairVocabulary.of(tokenizer, settings)

    def plan_units(self) -> list[Unit]:
        files = [file for split in self._splits.values() for file in split.files]
        settings = recorded_settings(self._settings, self._reading) | {
            "tokenizer": self._tokenizer.digest,
            "dictionary": digest_of(self._vocabulary.dictionary),
            "tags": self._vocabulary.tags,
            "markers": digest_of(self._vocabulary.markers),
            "splits": {name: "aligned" if one.aligned else len(one.files) for name, one in self._splits.items()},
        }
        inputs, size = [file.path for file in files], sum(file.size for file in files)
        return [Unit(name="pairs", output=data_output(self._folder), settings=settings, inputs=inputs, size=size)]

    def prepare(self, units: Sequence[Unit], workers: Workers) -> None:
        names = [name for split in self._splits for name in self._names(split)]
        files = [f"{name}.{suffix}" for name in names for suffix in ("bin", "idx")]
        units[0].output.refuse_overwrite([_DROPPED, *files, *map(originals_name, self._splits.keys() - {"train"})])
        if self._tokenizer.library:
            os.environ.setdefault("RAYON_NUM_THREADS", str(workers.threads))
            report.say(self._tokenizer.library)

    def _names(self, split: str) -> list[str]:
        return [f"{split}.{'-'.join(self._languages)}.{language}" for language in self._languages]

    def write(
        self, unit: Unit, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[PairCounts, list[FileRecord]]:
        tokenizer_path = self._write_vocabulary(draft, unit.output.owned_names())
        encoder = PairEncoder(self._tokenizer, self._vocabulary, self._settings)
        dropped_file = cache(lambda: draft.open(_DROPPED))
        counts, records, overlap = {}, [], _Overlap()
        for split, files in self._splits.items():
            reader = PairReader(files, self._settings, self._reading, workers, advance)
            counts[split] = self._write_split(split, reader, encoder, overlap, draft, dropped_file)
            records += [one.record(self._folder) for one in reader.readers]
        for split in counts.keys() - {"train"}:
            counts[split].sources_in_train = overlap.in_train(split)
        return PairCounts(tokenizer_path, **counts), records

    def _write_vocabulary(self, draft: Draft, owned: set[str]) -> str:
        """Writes the dictionaries and a copy of the tokenizer, and returns the name of its main file."""
        copies = files_of(self._tokenizer.path)
        files = {name: (path, path.read_bytes()) for name, path in copies.items()}
        dictionaries = {
            f"dict.{one}.txt": (self._settings.srcdict, self._vocabulary.dictionary) for one in self._languages
        }
        for name, (origin, content) in (files | dictionaries).items():
            if name in owned or not origin or origin.resolve() != (self._folder / name).resolve():  # else the user's
                draft.write(name, content)
        return next(iter(copies))

    def _write_split(
        self,
        split: str,
        reader: PairReader,
        encoder: PairEncoder,
        overlap: "_Overlap",
        draft: Draft,
        dropped_file: Callable[[], SharedFile],
    ) -> SplitCounts:
        dtype, (source_name, target_name) = self._vocabulary.mapping.dictionary().dtype, self._names(split)
        lengths: tuple[Counter[int], Counter[int]] = Counter(), Counter()
        dropped: Counter[str] = Counter()
        truncated, originals = 0, None if split == "train" else draft.open(originals_name(split))
        with DatasetWriter(draft, source_name, dtype) as sources, DatasetWriter(draft, target_name, dtype) as targets:
            for batch in reader.map(encoder.encode):
                for writer, side, counted in zip((sources, targets), batch.sides, lengths, strict=True):
                    writer.add(side.ids, side.sizes)
                    counted.update(count_lengths(side.sizes))
                truncated += batch.sides[0].split_documents
                overlap.add(split, batch.source_hashes)
                if originals:
                    originals.write(_original_rows(batch))
                if len(batch.reasons):
                    dropped.update(REASONS[reason] for reason in batch.reasons.tolist())
                    dropped_file().write(_dropped_rows(split, batch))
        tally = total_counts(one.counts for one in reader.readers)
        if not sources.sequences:
            left_out = dropped + tally.skipped
            cause = f"all were left out: {report.format_reasons(left_out)}" if left_out else "it is empty"
            raise DataError(f"{reader.readers[0].source.name} gives no {split} pairs, since {cause}.")
        source, target = (SideCounts(sum(size * n for size, n in one.items()), percentiles(one)) for one in lengths)
        return SplitCounts(
            sources.sequences, truncated, dropped, tally.skipped, tally.lost, tally.replaced, source, target
        )

    def conclude(self, units: Sequence[Unit], results: Sequence[PairCounts]) -> None:
        if not units:
            report.say(f"{self._folder}: up to date.")
        if self._vocabulary.notice:
            report.say(self._vocabulary.notice)
        if dropped := self._tokenizer.take_dropped():
            report.warn(f"{self._tokenizer.path} has no token for {dropped:,} characters, and leaves them out.")


def originals_name(split: str) -> str:
    """The file with a held-out split's pairs as they were written, since decoding them may give another text."""
    return f"{split}.originals.jsonl"


def _original_rows(batch: EncodedPairs) -> bytes:
    rows = zip(*(side.to_strings() for side in batch.originals), strict=True)
    return "".join(f"{report.json_line({'source': source, 'target': target})}\n" for source, target in rows).encode()


def _dropped_rows(split: str, batch: EncodedPairs) -> bytes:
    rows = zip(batch.dropped_lines.tolist(), batch.reasons.tolist(), strict=True)
    records = ({"split": split, "file": batch.file, "line": line, "reason": REASONS[reason]} for line, reason in rows)
    return "".join(f"{json.dumps(record)}\n" for record in records).encode()


class _Overlap:
    """Which valid and test sources occur in train, which comes last. It holds 8 bytes for each of theirs."""

    def __init__(self) -> None:
        self._held_out: dict[str, list[Hashes]] = {}
        self._sorted: Hashes | None = None
        self._found: set[int] = set()

    def add(self, split: str, hashes: Hashes) -> None:
        if split != "train":
            self._held_out.setdefault(split, []).append(hashes)
        elif self._held_out:
            if self._sorted is None:
                self._sorted = np.unique(np.concatenate([one for parts in self._held_out.values() for one in parts]))
            nearest = self._sorted.take(np.searchsorted(self._sorted, hashes), mode="clip")
            self._found.update(hashes[nearest == hashes].tolist())

    def in_train(self, split: str) -> int:
        return sum(one in self._found for hashes in self._held_out[split] for one in hashes.tolist())
