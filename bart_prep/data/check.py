"""Checks that the folders' dictionaries agree with each other, with the tokenizer, and with the languages.

Checks that numbered data folders are one whole series.

The `check` command: what fairseq would let through, and training would pay for.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.base.paths import PathLike, Paths, as_list
from bart_prep.base.workers import Workers
from bart_prep.corpus.shard_folders import shards_in
from bart_prep.data.bin_idx import percentiles
from bart_prep.data.dictionary import (
    BUILT_IN,
    MASK,
    MBART_50,
    MBART_PIECES,
    Dictionary,
    starts_with_mbart_pieces,
    tag_of,
)
from bart_prep.data.folder_scan import DatasetScan, FolderScan, scan
from bart_prep.data.folders import DataFolder, Split, find_data_folders
from bart_prep.data.id_mapping import IdMapping, ListedMapping
from bart_prep.settings.data_settings import CheckSettings
from bart_prep.tokenizer.interface import TokenList
from bart_prep.tokenizer.loading import load_token_list, locate_token_list


def first_dictionaries(folders: Sequence[DataFolder], scans: Sequence[FolderScan], errors: list[str]) -> list[Path]:
    """The ones that fairseq reads. Each later one of the same name that differs is an error."""
    firsts: dict[str, tuple[Path, str]] = {}
    for folder, found in zip(folders, scans, strict=True):
        for name, digest in found.dictionaries.items():
            path = folder.path / name
            first, first_digest = firsts.setdefault(path.name, (path, digest))
            if digest != first_digest:
                difference = _difference(Dictionary.read(path).symbols, Dictionary.read(first).symbols)
                errors.append(
                    f"{path} differs from {first} ({difference}). fairseq reads only the first "
                    "dictionary, so these ids would be misread. Encode every shard with one tokenizer."
                )
    return [path for path, _ in firsts.values()]


def against_tokenizer(path: Path, tokenizer: PathLike, token_list: TokenList) -> Iterator[str]:
    """Yields warnings, and raises DataError if the ids are not the tokenizer's."""
    dictionary = Dictionary.read(path)
    mapping = ListedMapping(dictionary, token_list)
    if mapping.kind == "numbered":
        mapping.require_fit(path, Path(tokenizer))
        return
    symbols, expected = mapping.symbols[: len(dictionary)], IdMapping(token_list, mapping.tags).symbols
    if symbols != expected[: len(symbols)]:
        raise DataError(
            f"{path} differs from the dictionary of {tokenizer} ({_difference(symbols, expected)}). "
            "Name the tokenizer that made the data, or encode it again."
        )
    if symbols != expected and [*symbols, MASK] != expected:  # fairseq appends a missing <mask> itself
        yield (
            f"{path} has only the first {len(symbols):,} of the {len(expected):,} symbols of {tokenizer}. The "
            "ids are right, as after extend-tokenizer, but a model of the full size needs the full dictionary."
        )


def against_languages(path: Path, folder: DataFolder) -> Iterator[str]:
    """Yields warnings, and raises DataError if fairseq would give the tags other ids than the released mBART's."""
    codes = [language for language in folder.languages if language in MBART_50]
    if folder.kind != "multilingual" and not codes:
        return
    listed = Dictionary.read(path).symbols[len(BUILT_IN) :]
    if codes and listed[MBART_PIECES:] == [MASK] and starts_with_mbart_pieces(listed):
        raise DataError(
            f"{path} is mBART's dictionary with <mask> at the end, so fairseq would put every tag one id too high. "
            f"Make it with: bart-prep make-dict TOKENIZER --languages {','.join(folder.languages)}"
        )
    untagged = [language for language in folder.languages if tag_of(language) not in listed]
    if untagged and folder.kind == "multilingual":
        yield (
            f"{path} has no tag for {', '.join(untagged)}. fairseq's --add-lang-token appends them, so their ids "
            "depend on the order of --langs. bart-prep make-dict --languages fixes the ids."
        )


def _difference(symbols: Sequence[str], others: Sequence[str]) -> str:
    for id, (symbol, other) in enumerate(zip(symbols, others, strict=False)):
        if symbol != other:
            return f"id {id} is {symbol!r}, not {other!r}"
    return f"{len(symbols):,} symbols, not {len(others):,}"


_NUMBERED = re.compile(r"(.*?)([0-9]+)")
_OUR_STEM = "shard-"


def faults_of_series(folders: Sequence[DataFolder], named: Collection[Path]) -> Iterator[str]:
    """Folders that the user `named` one by one need not start at the first shard, or end at the last."""
    series: dict[tuple[Path, str], dict[int, DataFolder]] = defaultdict(dict)
    for folder in folders:
        if match := _NUMBERED.fullmatch(folder.path.name):
            series[folder.path.parent, match[1]][int(match[2])] = folder
    for (parent, stem), present in series.items():
        first, last, sample = min(present), max(present), next(iter(present.values()))
        shards, outdated = _against_layout(list(present.values()))
        if shards and outdated:
            yield (
                f"{outdated[0]} was encoded from an earlier layout of the shards than other folders beside it, so "
                "documents are repeated or missing. Run the command that writes them again."
            )
        if stem == _OUR_STEM and sample.path not in named and sample.outputs[0].manifest():
            first, last = 0, max(last, shards - 1)
        missing = last - first + 1 - len(present)
        if missing and ("shard" in stem.lower() or missing <= len(present)):  # unlike news2015 and news2024
            number = next(number for number in range(first, last + 1) if number not in present)
            digits = len(sample.path.name) - len(stem)
            yield (
                f"{parent / stem}{number:0{digits}d} is missing: the shard numbers have a gap "
                f"({missing:,} of {last - first + 1:,}). Write the missing ones."
            )


def _against_layout(folders: Sequence[DataFolder]) -> tuple[int, list[Path]]:
    """How many shards the folders' layout has (0 if that is not known), and the folders from another layout.

    Data from a whole folder of shards names its layout. Data from one shard's file is compared with that file's folder.
    """

    @cache
    def checksums(shard_folder: Path) -> dict[str, str]:
        try:
            shards = shards_in(shard_folder)
        except DataError:  # it is being written anew
            return {}
        return {one.path.name: one.recorded.checksum for one in shards if one.recorded and _OUR_STEM in one.path.name}

    count, outdated, newest = 0, [], None
    manifests = [(one.folder, found) for folder in folders for one in folder.outputs if (found := one.manifest())]
    for folder, manifest in sorted(
        manifests, key=lambda pair: -max((one.mtime_ns for one in pair[1].outputs), default=0)
    ):
        if origin := manifest.settings.get("shuffle"):
            newest, count = newest or origin, count or manifest.settings["shards"]
            outdated += [folder] if origin != newest else []
        for used in manifest.inputs[:1]:
            shard = Path(os.path.normpath(folder / used.path))
            layout = checksums(shard.parent)
            if layout.get(shard.name) == used.checksum:
                count = count or len({name.partition(".")[0] for name in layout})
            elif layout:
                outdated.append(folder)
    return count, sorted(outdated)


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
    damaged: list[Path] = field(default_factory=list)  # the files whose checksums are wrong; each has an error too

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
    paths, limits = find_data_folders(data), settings or CheckSettings()
    if tokenizer and not Path(tokenizer).exists():
        tokenizer = locate_token_list(tokenizer)  # so that a wrong name fails before all the reading
    files = (Path(f"{split.prefix}.bin") for path in paths for split in DataFolder.of(path).splits)
    total = 0 if quick else sum(file.stat().st_size for file in files if file.is_file())
    with (
        Workers(1 if quick else threads) as workers,
        nullcontext(lambda amount: None) if quick else report.progress("Checking", total) as advance,
    ):
        scans = workers.map_streams(lambda path: scan(path, limits, workers, advance, quick=quick), paths)
    return judge(paths, scans, tokenizer=tokenizer, named={Path(path) for path in as_list(data)})


def judge(
    paths: Sequence[Path],
    scans: Sequence[FolderScan],
    *,
    tokenizer: PathLike | None = None,
    named: Collection[Path] = (),
) -> CheckReport:
    """What each folder's scan found, and what shows only when they are seen together. It reads no .bin.

    Folders that the user `named` one by one need not be a whole series of shards.
    """
    folders = [DataFolder.of(path) for path in paths]
    result = CheckReport(list(paths), splits=_summaries(folders, scans))
    for found in scans:
        result.errors += found.errors
        result.warnings += found.warnings
        result.damaged += map(Path, found.damaged)
    token_list = load_token_list(tokenizer)[1] if tokenizer else None
    for path in first_dictionaries(folders, scans, result.errors):
        try:
            result.warnings += against_languages(path, folders[0])
            result.warnings += against_tokenizer(path, tokenizer, token_list) if tokenizer and token_list else ()
        except DataError as error:
            result.errors.append(str(error))
    result.errors += faults_of_series(folders, named)
    _check_valid_present(folders[0], result)
    result.errors += _missing_training_data(folders)
    return result


def _check_valid_present(first: DataFolder, result: CheckReport) -> None:
    if first.has("valid"):
        present = {split.language for split in first.splits if split.kind == "valid"}
        result.errors += [
            f"{first.path / language}/valid.bin is missing, and fairseq-train needs a valid split for every language "
            "in the first folder. Write the data again."
            for language in (first.languages if first.kind == "multilingual" else ())
            if language not in present
        ]
        return
    manifest = first.outputs[0].manifest()
    chosen = manifest is not None and "tokenizer" in manifest.settings and "valid" not in manifest.counts
    finding = (
        f"{first.path} has no valid split (valid.bin), and fairseq-train needs one in the first folder. "
        "`bart-prep shard` holds one out, unless it is given --valid-docs 0."
    )
    if first.kind == "pairs":
        finding = (
            f"{first.path} has no valid split, so training cannot validate. "
            "Give some pairs as `bart-prep pairs --valid`, or as `preprocess --validpref`."
        )
    (result.warnings if chosen else result.errors).append(finding)


def _missing_training_data(folders: Sequence[DataFolder]) -> Iterator[str]:
    if not any(folder.has("train") for folder in folders):
        return
    languages = sorted({one for folder in folders if folder.kind == "multilingual" for one in folder.languages})
    for folder in folders:
        present = {split.language for split in folder.splits if split.kind == "train"}
        for language in languages:
            if language not in present:
                yield (
                    f"{folder.path / language}/train.bin is missing, and fairseq needs every language in every "
                    "folder. Write the data again; if that language has too little text, with fewer shards."
                )
        if not present and not languages:
            pair = f".{'-'.join(folder.languages)}.{folder.languages[0]}" if folder.kind == "pairs" else ""
            yield f"{folder.path}/train{pair}.bin is missing. Write it again."


def _summaries(folders: Sequence[DataFolder], scans: Sequence[FolderScan]) -> dict[str, SplitSummary]:
    by_name: dict[str, list[DatasetScan]] = defaultdict(list)
    for folder, found in zip(folders, scans, strict=True):
        for name, dataset in found.datasets.items():
            if Split(folder.path, name).kind == "train" or name not in by_name:  # fairseq reads only the first's others
                by_name[name].append(dataset)
    summaries = {}
    for name, datasets in by_name.items():
        unknown = [one.unknown_tokens for one in datasets if one.unknown_tokens is not None]
        lengths: Counter[int] = Counter()
        for one in datasets:
            lengths.update(dict(one.lengths))
        summaries[name] = SplitSummary(
            sum(one.sequences for one in datasets),
            sum(one.tokens for one in datasets),
            sum(unknown) if unknown else None,
            percentiles(lengths) if unknown else {},
        )
    return summaries
