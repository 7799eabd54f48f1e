"""The `check` command: what fairseq would let through, and training would pay for."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.base.manifest import checksum_of
from bart_prep.base.paths import PathLike, Paths, as_list
from bart_prep.base.workers import Workers
from bart_prep.dataset.check.sequences import Inspection, inspect
from bart_prep.dataset.check.shard_series import faults_of_series
from bart_prep.formats.bin_idx import Dataset
from bart_prep.formats.data_folders import Split, data_output, find_data_folders, splits_in
from bart_prep.formats.dictionary import MASK, Dictionary
from bart_prep.formats.id_mapping import IdMapping
from bart_prep.settings.encoding import CheckSettings
from bart_prep.tokenizer.kinds.loading import load_token_list


@dataclass(frozen=True)
class SplitSummary:
    """A split over all the folders. Tokens and lengths leave out each sequence's `</s>`."""

    sequences: int
    tokens: int
    unknown_tokens: int | None  # None after a quick check, which also gives no lengths
    lengths: dict[str, int]  # p50, p90, p99 and max


@dataclass
class CheckReport:
    folders: list[Path]
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    splits: dict[str, SplitSummary] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        return not self.errors


def check(
    data: Paths,
    *,
    tokenizer: PathLike | None = None,
    settings: CheckSettings | None = None,
    quick: bool = False,
    threads: int | None = None,
) -> CheckReport:
    """Checks the fairseq data folders at or below the paths. Findings are in the report, and raise nothing."""
    result = CheckReport(find_data_folders(data))
    splits = [split for folder in result.folders for split in splits_in(folder)]
    sizes = _check_dictionaries(splits, tokenizer, result)
    datasets = _open_datasets(splits, result)
    inspections: dict[Split, Inspection] = {}
    if not quick:
        with Workers(threads) as workers:
            inspections = _read_through(datasets, sizes, settings or CheckSettings(), workers, result)
    checksums = {datasets[split].ids_path: found.checksum for split, found in inspections.items()}
    for folder in result.folders:
        result.errors += _against_manifest(folder, checksums, quick)
    result.errors += _unequal_pairs(datasets)
    result.errors += faults_of_series(result.folders, named={Path(path) for path in as_list(data)})
    _check_splits_present(result)
    result.splits = _summaries(datasets, inspections)
    return result


def _check_dictionaries(splits: Sequence[Split], tokenizer: PathLike | None, result: CheckReport) -> dict[Path, int]:
    """Returns the size of each dictionary that can be read."""
    expected = IdMapping(load_token_list(tokenizer)[1]).symbols if tokenizer else None
    firsts: dict[str, tuple[Path, Sequence[str]]] = {}
    parsed: dict[str, Sequence[str]] = {}
    sizes = {}
    for path in dict.fromkeys(split.dictionary_path for split in splits):
        try:
            content = checksum_of(path) if path.is_file() else ""
            symbols = parsed[content] = parsed.get(content) or Dictionary.read(path).symbols
        except DataError as error:
            result.errors.append(str(error))
            continue
        sizes[path] = len(symbols)
        first_path, first = firsts.setdefault(path.name, (path, symbols))
        if symbols != first:
            result.errors.append(
                f"{path} differs from {first_path} ({_difference(symbols, first)}). fairseq reads only the first "
                "dictionary, so these ids would be misread. Encode every shard with one tokenizer."
            )
        elif path == first_path and expected and _is_start_of(symbols, expected):
            if symbols != expected and [*symbols, MASK] != expected:  # fairseq appends a missing <mask> itself
                result.warnings.append(
                    f"{path} has only the first {len(symbols):,} of the {len(expected):,} symbols of {tokenizer}. The "
                    "ids are right, as after extend-tokenizer, but a model of the full size needs the full dictionary."
                )
        elif path == first_path and expected:
            result.errors.append(
                f"{path} differs from the dictionary of {tokenizer} ({_difference(symbols, expected)}). "
                "Name the tokenizer that made the data, or encode it again."
            )
    return sizes


def _is_start_of(symbols: Sequence[str], expected: Sequence[str]) -> bool:
    return symbols == expected[: len(symbols)]


def _difference(symbols: Sequence[str], others: Sequence[str]) -> str:
    for id, (symbol, other) in enumerate(zip(symbols, others, strict=False)):
        if symbol != other:
            return f"id {id} is {symbol!r}, not {other!r}"
    return f"{len(symbols):,} symbols, not {len(others):,}"


def _open_datasets(splits: Sequence[Split], result: CheckReport) -> dict[Split, Dataset]:
    datasets = {}
    for split in splits:
        try:
            datasets[split] = Dataset.open(split.prefix)
            if not datasets[split].sequences:
                raise DataError(f"{split.prefix}.bin is empty, which crashes fairseq's loader. Remove it, or add text.")
        except DataError as error:
            result.errors.append(str(error))
    return datasets


def _read_through(
    datasets: dict[Split, Dataset],
    sizes: dict[Path, int],
    settings: CheckSettings,
    workers: Workers,
    result: CheckReport,
) -> dict[Split, Inspection]:
    def read(split: Split) -> Inspection | DataError:
        try:
            return inspect(datasets[split], sizes.get(split.dictionary_path), settings.max_length, advance)
        except DataError as error:
            return error

    with report.progress("Checking", sum(one.tokens * one.dtype.itemsize for one in datasets.values())) as advance:
        outcomes = workers.each(read, list(datasets))
    inspections = {}
    for (split, dataset), found in zip(datasets.items(), outcomes, strict=True):
        if isinstance(found, DataError):
            result.errors.append(str(found))
            continue
        inspections[split] = found
        for fault, (sequence, count) in found.faults.items():
            more = f" (and {count - 1:,} more)" if count > 1 else ""
            result.errors.append(f"{dataset.ids_path}: sequence {sequence}{more}: {fault}")
        rate = found.unknown / max(dataset.tokens - dataset.sequences, 1)
        if rate > settings.max_unk_rate:
            result.errors.append(
                f"{dataset.ids_path}: {rate:.2%} of the tokens are unknown (<unk>), first in sequence "
                f"{found.first_unknown}. The dictionary or tokenizer does not fit this text; to accept that, "
                f"raise --max-unk-rate from {settings.max_unk_rate}."
            )
    return inspections


def _against_manifest(folder: Path, checksums: dict[Path, str], quick: bool) -> Iterator[str]:
    output = data_output(folder)
    manifest = output.manifest()
    if output.pending_path.exists():
        yield f"{folder} is unfinished: its writer was stopped. Run that command again."
    elif manifest is None and output.manifest_path.exists():
        yield f"{output.manifest_path} is damaged. Remove the folder, and write it again."
    for file in manifest.outputs if manifest else ():
        path = folder / file.path
        if not path.is_file():
            yield f"{path} is missing, though the manifest lists it. Write the data again."
        elif path.stat().st_size != file.size or not (quick or (checksums.get(path) or checksum_of(path)) == file.xxh3):
            yield f"{path}: its checksum differs from the manifest's. Delete it, and write the data again."


def _unequal_pairs(datasets: dict[Split, Dataset]) -> Iterator[str]:
    sides: dict[tuple[Path, str], list[Dataset]] = defaultdict(list)
    for split, dataset in datasets.items():
        if split.side:
            sides[split.folder, split.name.removesuffix(split.side)].append(dataset)
    for source, *targets in sides.values():
        for target in targets:
            if source.sequences != target.sequences:
                yield (
                    f"{source.ids_path} has {source.sequences:,} sequences and {target.ids_path} has "
                    f"{target.sequences:,}, so the pairs are out of step. Encode both sides with --keep-lines."
                )


def _check_splits_present(result: CheckReport) -> None:
    kinds = {folder: {split.kind for split in splits_in(folder)} for folder in result.folders}
    first = result.folders[0]
    if "valid" not in kinds[first]:
        manifest = data_output(first).manifest()
        chosen = manifest is not None and "tokenizer" in manifest.settings and "valid" not in manifest.counts
        (result.warnings if chosen else result.errors).append(
            f"{first} has no valid split (valid.bin), and fairseq-train needs one in the first folder. "
            "`bart-prep shard` holds one out, unless it is given --valid-docs 0."
        )
    if any("train" in found for found in kinds.values()):
        result.errors += [f"{one}/train.bin is missing. Write it again." for one in kinds if "train" not in kinds[one]]


def _summaries(datasets: dict[Split, Dataset], inspections: dict[Split, Inspection]) -> dict[str, SplitSummary]:
    by_name: dict[str, list[Split]] = defaultdict(list)
    for split in datasets:
        if split.kind == "train" or split.name not in by_name:  # fairseq reads the others from the first folder alone
            by_name[split.name].append(split)
    summaries = {}
    for name, splits in by_name.items():
        found, total = [inspections[split] for split in splits if split in inspections], Inspection()
        for one in found:
            total.add_lengths(one.lengths)
        running = np.cumsum(total.lengths)
        lengths = {f"p{share}": int(np.searchsorted(running, running[-1] * share / 100)) for share in (50, 90, 99)}
        sequences = sum(datasets[split].sequences for split in splits)
        summaries[name] = SplitSummary(
            sequences,
            sum(datasets[split].tokens for split in splits) - sequences,
            sum(one.unknown for one in found) if found else None,
            lengths | {"max": max(one.longest for one in found)} if found else {},
        )
    return summaries
