"""Reading one dataset through, for what would go wrong in training.

What can be found out about one data folder alone. The result is small, so that a task can save it.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np

from bart_prep.base import report
from bart_prep.base.batch import Ints
from bart_prep.base.checksums import Checksum
from bart_prep.base.errors import DataError
from bart_prep.base.manifest import digest_of, invalidate
from bart_prep.base.output import Output
from bart_prep.base.ranges import read_range
from bart_prep.base.report import Advance
from bart_prep.base.workers import Workers
from bart_prep.data.bin_idx import Dataset, Sizes, Tokens, count_lengths
from bart_prep.data.dictionary import BOS, EOS, PAD, UNK, Dictionary
from bart_prep.data.folders import DataFolder, Split
from bart_prep.settings.data_settings import CheckSettings


@dataclass
class Inspection:
    checksum: str = ""
    unknown: int = 0
    first_unknown: int = 0
    lengths: Counter[int] = field(default_factory=Counter)  # without the </s>
    faults: dict[str, tuple[int, int]] = field(default_factory=dict)  # advice: (first sequence, how many)

    def note(self, fault: str, first: int, rows: Ints) -> None:
        if len(rows):
            self.faults[fault] = (first + int(rows[0]), len(rows))

    def absorb(self, later: "Inspection") -> None:
        self.first_unknown = self.first_unknown if self.unknown else later.first_unknown
        self.unknown += later.unknown
        self.lengths.update(later.lengths)
        for fault, (first, count) in later.faults.items():
            first, earlier = self.faults.get(fault, (first, 0))
            self.faults[fault] = (first, earlier + count)


def inspect(
    dataset: Dataset, symbols: int | None, max_length: int, workers: Workers, advance: Advance, *, paired: bool = False
) -> Inspection:
    """`symbols` is the size of the dictionary, if there is one."""
    found, checksum = Inspection(), Checksum()

    def inspect_range(job: tuple[int, int, int, Sizes]) -> Inspection:
        own, (first, start, end, sizes) = Inspection(), job
        ids = read_range(file.fileno(), start, end, checksum, 0).view(dataset.dtype)
        _inspect_batch(own, first, ids, sizes, symbols, max_length, paired)
        advance(ids.nbytes)
        return own

    with dataset.ids_path.open("rb") as file:
        for own in workers.map(inspect_range, dataset.ranges()):
            found.absorb(own)
    found.checksum = checksum.hexdigest()
    return found


def _inspect_batch(
    found: Inspection, first: int, ids: Tokens, sizes: Sizes, symbols: int | None, limit: int, paired: bool
) -> None:
    ends = np.cumsum(sizes, dtype=np.int64)

    def rows_where(test: Callable[[Tokens], Tokens]) -> Ints:
        return np.unique(np.searchsorted(ends, np.flatnonzero(test(ids)), "right"))

    lowest, highest = (int(ids.min()), int(ids.max())) if len(ids) else (EOS, EOS)
    if symbols is not None and (highest >= symbols or lowest < 0):
        fault = (
            f"an id is outside the dictionary of {symbols:,} symbols. Use the dictionary that the data was made with."
        )
        found.note(fault, first, rows_where(lambda ids: (ids.astype(np.int64) >= symbols) | (ids < 0)))
    if lowest <= PAD:
        advice = "is inside the sequence, which breaks training. bart-prep encode keeps such text as text."
        if paired:
            advice = "is inside the sequence, where no tokenizer would put it. bart-prep pairs keeps such text as text."
        found.note(f"<s> (id {BOS}) {advice}", first, rows_where(lambda ids: ids == BOS))
        found.note(f"<pad> (id {PAD}) {advice}", first, rows_where(lambda ids: ids == PAD))
    unended = (sizes == 0) | (ids[np.maximum(ends - 1, 0)] != EOS) if len(ids) else sizes == 0
    found.note("it does not end with </s>. Write the data again.", first, np.flatnonzero(unended))
    lengths = np.maximum(sizes - 1, 0)
    if limit:
        fault = (
            f"it is longer than {limit:,} tokens, so training would skip it. bart-prep encode splits long documents; "
            "for a model with more positions, raise --max-length."
        )
        if paired:
            fault = (
                f"it is longer than {limit:,} tokens, so fairseq would skip the pair, or stop at it in validation. "
                "bart-prep pairs truncates or drops such pairs; for a model with more positions, raise --max-length."
            )
        found.note(fault, first, np.flatnonzero(lengths > limit))
    found.unknown = int(np.count_nonzero(ids == UNK))
    if found.unknown:
        found.first_unknown = first + int(rows_where(lambda ids: ids == UNK)[0])
    found.lengths.update(count_lengths(sizes))


_PARSED: dict[str, tuple[int, str]] = {}  # by a dictionary's checksum, its size and the digest of its symbols


class DatasetScan(msgspec.Struct):
    """Tokens and lengths leave out each sequence's `</s>`."""

    sequences: int
    tokens: int
    unknown_tokens: int | None = None  # None unless it was read through
    lengths: list[tuple[int, int]] = []  # a length, and how many sequences have it


class FolderScan(msgspec.Struct):
    errors: list[str] = []
    warnings: list[str] = []
    damaged: list[str] = []  # the files whose checksums are wrong
    dictionaries: dict[str, str] = {}  # for each that can be read, by its path in the folder: a digest of its symbols
    datasets: dict[str, DatasetScan] = {}  # for each that can be opened, by its split's name


def scan(
    path: Path, settings: CheckSettings, workers: Workers, advance: report.Advance, *, quick: bool = False
) -> FolderScan:
    """`advance` is told the bytes of each .bin that have been read."""
    folder, found = DataFolder.of(path), FolderScan()
    sizes = _read_dictionaries(folder, found)
    datasets = _open_datasets(folder.splits, found)

    def read(split: Split) -> Inspection | DataError:
        symbols = sizes.get(split.dictionary_path)
        try:
            return inspect(datasets[split], symbols, settings.max_length, workers, advance, paired=bool(split.side))
        except DataError as error:
            return error

    checksums = {}
    for split, outcome in zip(datasets, [] if quick else map(read, datasets), strict=False):
        if isinstance(outcome, DataError):
            found.errors.append(str(outcome))
        else:
            checksums[datasets[split].ids_path] = outcome.checksum
            _note(split, outcome, settings, found)
    for output in folder.outputs:
        found.errors += _against_manifest(output, checksums, quick, found.damaged)
    found.errors += _unmatched_sides(folder, datasets)
    return found


def _read_dictionaries(folder: DataFolder, found: FolderScan) -> dict[Path, int]:
    """Returns the size of each one that can be read. Every folder has the same, so most need no parsing."""
    paths = [split.dictionary_path for split in folder.splits]
    if folder.kind == "multilingual":
        paths += filter(Path.exists, (folder.path / language / "dict.txt" for language in folder.languages))
    sizes = {}
    for path in dict.fromkeys(paths):
        try:
            if (checksum := digest_of(path.read_bytes()) if path.is_file() else "") not in _PARSED:
                symbols = Dictionary.read(path).symbols
                _PARSED[checksum] = len(symbols), digest_of(symbols)
            sizes[path], found.dictionaries[str(path.relative_to(folder.path))] = _PARSED[checksum]
        except DataError as error:
            found.errors.append(str(error))
    return sizes


def _open_datasets(splits: Sequence[Split], found: FolderScan) -> dict[Split, Dataset]:
    datasets = {}
    for split in splits:
        try:
            dataset = datasets[split] = Dataset.open(split.prefix)
            found.datasets[split.name] = DatasetScan(dataset.sequences, dataset.tokens - dataset.sequences)
            if not dataset.sequences:
                raise DataError(f"{split.prefix}.bin is empty, which crashes fairseq's loader. Remove it, or add text.")
        except DataError as error:
            found.errors.append(str(error))
    return datasets


def _note(split: Split, inspection: Inspection, settings: CheckSettings, found: FolderScan) -> None:
    dataset = found.datasets[split.name]
    dataset.unknown_tokens, dataset.lengths = inspection.unknown, sorted(inspection.lengths.items())
    for fault, (sequence, count) in inspection.faults.items():
        more = f" (and {count - 1:,} more)" if count > 1 else ""
        found.errors.append(f"{split.prefix}.bin: sequence {sequence}{more}: {fault}")
    if (rate := inspection.unknown / max(dataset.tokens, 1)) > settings.max_unk_rate:
        found.errors.append(
            f"{split.prefix}.bin: {rate:.2%} of the tokens are unknown (<unk>), first in sequence "
            f"{inspection.first_unknown}. The dictionary or tokenizer does not fit this text; to accept that, "
            f"raise --max-unk-rate from {settings.max_unk_rate}."
        )
    if split.side and inspection.lengths[0]:
        found.warnings.append(
            f"{split.prefix}.bin: this side is empty in {report.plural(inspection.lengths[0], 'pair')}. "
            "bart-prep pairs drops such pairs."
        )


def _against_manifest(output: Output, checksums: dict[Path, str], quick: bool, damaged: list[str]) -> Iterator[str]:
    manifest = output.manifest()
    if output.pending_path.exists():
        yield f"{output.folder} is unfinished: its writer was stopped. Run that command again."
    elif manifest is None and output.manifest_path.exists():
        yield f"{output.manifest_path} is damaged. Remove the folder, and write it again."
    for file in manifest.outputs if manifest else ():
        path = output.folder / file.path
        if not path.is_file():
            yield f"{path} is missing, though the manifest lists it. Write the data again."
        elif path.stat().st_size != file.size or not (quick or file.has_checksum(path, checksums.get(path))):
            damaged.append(str(path))
            invalidate(path)
            yield f"{path}: its checksum differs from the manifest's. Run the command that wrote it again."


def _unmatched_sides(folder: DataFolder, datasets: dict[Split, Dataset]) -> Iterator[str]:
    """A test split may lack its target, and so may a whole folder that is only for generating."""
    sides: dict[str, list[Split]] = defaultdict(list)
    for split in folder.splits:
        if split.side:
            sides[split.name.removesuffix(split.side)].append(split)
    for stem, (first, *others) in sides.items():
        if not others and not first.kind.startswith("test") and len(folder.dictionary_paths) == 2:
            for language in set(first.pair or ()) - {first.side}:
                yield f"{folder.path / stem}{language}.bin is missing, so {first.name} has no other side. Write both."
        for other in others:
            if first in datasets and other in datasets and datasets[first].sequences != datasets[other].sequences:
                yield (
                    f"{first.prefix}.bin has {datasets[first].sequences:,} sequences and {other.prefix}.bin has "
                    f"{datasets[other].sequences:,}, so the pairs are out of step. Write both with bart-prep pairs."
                )
