"""Picks the data out of a downloaded dataset: it tells the splits apart, and leaves out the side files.

As on the Hugging Face Hub, the names of files and folders show the splits. Side files are what dataset tools put beside
the data: cards, licences, checksums, metadata and markers.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.corpus.documents import InputFile, strip_compression_suffix
from bart_prep.corpus.formats import FORMAT_OF_SUFFIX, open_content
from bart_prep.corpus.streams import SAMPLE_SIZE
from bart_prep.settings.corpus_settings import ReadSettings

_SIDE_FILE = re.compile(
    r"""
    (readme|licen[cs]e)([_-][a-z][\w-]{1,12})?(\.(md|rst|txt|html|pdf))?
    | (copying|copyright|notice|citation|changelog|authors|datasheet|data(set)?[_-]?card)(\.(md|rst|txt|bib))?
    | (.*[._-])?(checksums?|(md5|sha\d+)(sums?)?)(\.txt)? | checksums?\.json
    | dataset_(infos?|dict)\.json | state\.json | (dataset[_-])?metadata\.json | croissant\.json | datapackage\.json
    | _success | _(common_)?metadata | _(started|committed)_\d+
    | .*\.(crc|lock|metadata|dvc|done|sig|py|ipynb|ya?ml|cff)
    """,
    re.VERBOSE | re.IGNORECASE,
)
_KEYWORDS_OF_SPLIT = {
    "train": "train training",
    "valid": "valid validation dev val",
    "test": "test testing eval evaluation",
}
_SPLIT_OF_KEYWORD = {keyword: split for split, keywords in _KEYWORDS_OF_SPLIT.items() for keyword in keywords.split()}
# A keyword counts only between separators or digits, so "contest" has none.
_KEYWORD = re.compile(rf"(?<![^-._/ \d])({'|'.join(_SPLIT_OF_KEYWORD)})(?![^-._/ \d])", re.IGNORECASE | re.ASCII)
_HUB_SHARD = re.compile(r"(.+?)-\d{5}-of-\d{5}")  # as in train-00000-of-00002.parquet


def assign_splits(top: Path, files: Sequence[InputFile]) -> Sequence[InputFile]:
    """Returns the files with their `split` set, by the outermost name below the folder `top` that stands for one."""
    prefix = f"{top}/"
    if not any(_KEYWORD.search(file.name.removeprefix(prefix)) for file in files):
        return files
    # Paths are tuples of names here.
    names_in_folder: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for file in files:
        path = file.path.parts
        for level in range(len(top.parts), len(path)):
            names_in_folder[path[:level]].add(path[level])
    split_of_path = {
        (*folder, name): split
        for folder, names in names_in_folder.items()
        for name, split in _find_splits(folder, names).items()
    }
    if "train" not in split_of_path.values():  # then test.txt may be any text, but test-00000-of-00001.parquet is not
        split_of_path = {
            path: split
            for path, split in split_of_path.items()
            if split in _KEYWORDS_OF_SPLIT and _HUB_SHARD.match(path[-1])
        }

    def with_split(file: InputFile) -> InputFile:
        path = file.path.parts
        for level in range(len(top.parts), len(path)):
            if split := split_of_path.get(path[: level + 1]):
                return replace(file, split=split)
        return file

    return list(map(with_split, files))


def _find_splits(folder: tuple[str, ...], all_names: set[str]) -> dict[str, str]:
    """Returns the split of each of a folder's files and subfolders whose name stands for one."""
    names = {name for name in all_names if not _SIDE_FILE.fullmatch(name)}
    keyword_of = {name: keywords[-1] for name in names if (keywords := _KEYWORD.findall(name))}
    split_of = {name: _SPLIT_OF_KEYWORD[keyword.lower()] for name, keyword in keyword_of.items()}
    if 2 * len(split_of) <= len(names):
        # Among many books, "The test of time.txt" is one more. But news.test.txt goes with news.train.txt.
        train_stems = {_stem(name) for name, split in split_of.items() if split == "train"}
        held_out_stems = {_stem(name) for name, split in split_of.items() if split != "train"}
        shared_stems = {"", *(train_stems & held_out_stems)}
        split_of = {
            name: split
            for name, split in split_of.items()
            if _HUB_SHARD.match(name) or (keyword_of[name].islower() and _stem(name) in shared_stems)
        }
    # Beside a train split, a dataset may have splits with names of its own, such as "unsupervised".
    custom_splits = {}
    if "train" in split_of.values() and "dataset_dict.json" in all_names:
        saved = _read_json_list(Path(*folder, "dataset_dict.json"), "splits")
        custom_splits = {name: name for name in names if name in saved}
    if any(name.startswith("train-") and _HUB_SHARD.match(name) for name in split_of):
        custom_splits |= {name: match[1] for name in names if (match := _HUB_SHARD.match(name))}
    return custom_splits | split_of


def _stem(name: str) -> str:
    """Returns what a name says besides its split, its number and its format: "news" for news.train-1.txt.gz."""
    stem, suffix = os.path.splitext(strip_compression_suffix(name))
    if suffix[1:] in _SPLIT_OF_KEYWORD:
        stem += suffix
    return re.sub(r"\d+-of-|[-._ \d]", "", _KEYWORD.sub("", stem))


def select_splits(argument: str, files: Sequence[InputFile], wanted: Collection[str]) -> Sequence[InputFile]:
    """Returns the files of the wanted splits. A file of no split counts as train.

    If all the files are of one split, the user has chosen that, and all are returned.
    """
    present = {file.split or "train" for file in files}
    if len(present) == 1:
        return files
    if present.isdisjoint(wanted):
        raise DataError(
            f"{argument} has no {' or '.join(wanted)} split, only {report.first_few(sorted(present))}. "
            "Name the files that you mean."
        )
    return [file for file in files if (file.split or "train") in wanted]


def refuse_two_formats(argument: str, files: Sequence[InputFile]) -> None:
    """Refuses one name in two formats. A dataset often comes as train.csv and train.jsonl, or as 1.txt and 1.json."""
    suffixes = {file.suffix for file in files} & {".txt", *FORMAT_OF_SUFFIX}
    if len(suffixes) < 2:
        return
    first_with_stem: dict[str, InputFile] = {}
    for file in files:
        if file.suffix not in suffixes:
            continue
        stem, _ = os.path.splitext(strip_compression_suffix(file.name))
        other = first_with_stem.setdefault(stem, file)
        if other.suffix != file.suffix:
            raise DataError(
                f"{argument} holds {other.name} and {file.name}, which may be the same data in two formats. Choose one "
                f"with a glob, such as '{file.path.parent}/*{file.suffix}*'; to read both, give a glob for each."
            )


def drop_side_files(files: Sequence[InputFile]) -> Sequence[InputFile]:
    """Leaves out the side files. A README.md is one only if there are tables or splits in its folder or below."""
    candidates = {file.name for file in files if _SIDE_FILE.fullmatch(os.path.basename(file.name))}
    if not candidates:
        return files
    candidates |= _find_arrow_caches(files)
    data_folders = _folders_with_tables_or_splits(file for file in files if file.name not in candidates)
    dataset_folders = data_folders.union(*(folder.parents for folder in data_folders))
    return [file for file in files if file.name not in candidates or file.path.parent not in dataset_folders]


def _find_arrow_caches(files: Sequence[InputFile]) -> set[str]:
    """Returns the names of the caches of `datasets`, which repeat the data. Refuses a folder that lacks some data.

    `save_to_disk` lists a folder's data in state.json. Any other Arrow file there is a cache.
    """
    data_in_folder: dict[Path, set[str]] = {}
    for state in (file.path for file in files if os.path.basename(file.name) == "state.json"):
        entries = _read_json_list(state, "_data_files")
        names = {str(entry.get("filename")) for entry in entries if isinstance(entry, dict)}
        for name in sorted(names):
            if not os.path.exists(state.parent / name):
                raise DataError(f"{state.parent / name} is missing, though {state} lists it. Copy the folder again.")
        if names:
            data_in_folder[state.parent] = names
    arrow_files = (file for file in files if file.name.endswith(".arrow") and file.path.parent in data_in_folder)
    return {file.name for file in arrow_files if file.path.name not in data_in_folder[file.path.parent]}


def _folders_with_tables_or_splits(files: Iterable[InputFile]) -> set[Path]:
    """Returns the folders of the files that have a split or are not plain text.

    Only the first file with each suffix is opened, and stands for the rest. Suffixes such as .00017 count as none.
    """
    format_of_suffix: dict[str, str] = {}
    folders = set()
    for file in files:
        suffix = file.suffix
        if not suffix[1:].isalpha() or len(suffix) > 8:
            suffix = ""
        if suffix not in format_of_suffix:
            try:
                with open_content(file, ReadSettings(), SAMPLE_SIZE) as (_, content):
                    format_of_suffix[suffix] = content.format
            except DataError:  # the reader will report it
                format_of_suffix[suffix] = FORMAT_OF_SUFFIX.get(suffix, "text")
        if file.split or format_of_suffix[suffix] not in ("text", "binary"):
            folders.add(file.path.parent)
    return folders


def _read_json_list(path: Path, key: str) -> list[object]:
    """Returns the list under a key of a JSON file. It is empty if the file is not what `datasets` writes."""
    with suppress(ValueError, RecursionError, KeyError, TypeError):
        return list(json.loads(path.read_bytes())[key])
    return []
