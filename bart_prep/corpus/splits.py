"""The files that dataset tools put beside their data: cards, licences, checksums, metadata and markers.

The splits of a downloaded dataset. As on the Hugging Face Hub, the names of its files and folders tell them.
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
from bart_prep.corpus.documents import InputFile, plain
from bart_prep.corpus.formats import glance, promised_format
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


def is_side_file(name: str) -> bool:
    return bool(_SIDE_FILE.fullmatch(name))


def without_side_files(files: Sequence[InputFile]) -> Sequence[InputFile]:
    """A side file counts as one only with tables or splits in its folder or below."""
    aside = {file.name for file in files if is_side_file(os.path.basename(file.name))}
    if not aside:
        return files
    aside |= _unlisted_arrow_files(files)
    homes = _homes_of_tables_and_splits(file for file in files if file.name not in aside)
    folders = {above for folder in homes for above in (folder, *folder.parents)}
    return [file for file in files if file.name not in aside or file.path.parent not in folders]


def refuse_two_formats(argument: str, files: Sequence[InputFile]) -> None:
    """Datasets often come twice, as train.csv and train.jsonl; or as 1.txt, with its details in 1.json."""
    kinds = {file.suffix for file in files if file.suffix == ".txt" or promised_format(file)}
    first: dict[str, InputFile] = {}
    for file in (file for file in files if file.suffix in kinds) if len(kinds) > 1 else ():
        other = first.setdefault(os.path.splitext(plain(file.name))[0], file)
        if other.suffix != file.suffix:
            raise DataError(
                f"{argument} holds {other.name} and {file.name}, which may be the same data in two formats. Choose one "
                f"with a glob, such as '{file.path.parent}/*{file.suffix}*'; to read both, give a glob for each."
            )


def _unlisted_arrow_files(files: Sequence[InputFile]) -> set[str]:
    """`datasets` lists a folder's data in state.json. The other Arrow files there are caches, which repeat it."""
    listed: dict[Path, set[str]] = {}
    for state in (file.path for file in files if os.path.basename(file.name) == "state.json"):
        names = {str(entry.get("filename")) for entry in listed_in(state, "_data_files") if isinstance(entry, dict)}
        if missing := sorted(name for name in names if not os.path.exists(state.parent / name)):
            raise DataError(f"{state.parent / missing[0]} is missing, though {state} lists it. Copy the folder again.")
        if names:
            listed[state.parent] = names
    arrows = (file for file in files if file.name.endswith(".arrow") and file.path.parent in listed)
    return {file.name for file in arrows if file.path.name not in listed[file.path.parent]}


def listed_in(path: Path, key: str) -> list[object]:
    with suppress(ValueError, RecursionError, KeyError, TypeError):
        return list(json.loads(path.read_bytes())[key])
    return []


def _homes_of_tables_and_splits(files: Iterable[InputFile]) -> set[Path]:
    """The first file with each suffix stands for the rest."""
    formats, homes = dict[str, str | None](), set()
    for file in files:
        suffix = suffix if (suffix := file.suffix)[1:].isalpha() and len(suffix) <= 8 else ""
        if suffix not in formats:
            formats[suffix] = promised_format(file)
            with suppress(DataError), glance(file, ReadSettings()) as content:  # the reader will report an error
                formats[suffix] = content.format
        if file.split or formats[suffix] not in (None, "text", "binary"):
            homes.add(file.path.parent)
    return homes


_WORDS = {"train": "train training", "valid": "valid validation dev val", "test": "test testing eval evaluation"}
_SPLIT_OF = {word: split for split, words in _WORDS.items() for word in words.split()}
_KEYWORD = re.compile(rf"(?<![^-._/ \d])({'|'.join(_SPLIT_OF)})(?![^-._/ \d])", re.IGNORECASE | re.ASCII)
_SHARDED = re.compile(r"(.+?)-\d{5}-of-\d{5}")


def with_splits(top: str, files: Sequence[InputFile]) -> Sequence[InputFile]:
    """Sets each file's `split` by the outermost name below the folder `top` that stands for one."""
    depth, prefix = len(Path(top).parts), f"{Path(top)}/"
    if not any(_KEYWORD.search(file.name.removeprefix(prefix)) for file in files):
        return files
    names: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for parts in (file.path.parts for file in files):
        for level in range(depth, len(parts)):
            names[parts[:level]].add(parts[level])
    splits = {(*folder, name): one for folder, own in names.items() for name, one in _splits_in(folder, own).items()}
    if "train" not in splits.values():  # then test.txt may be any text, but test-00000-of-00001.parquet is not
        splits = {parts: one for parts, one in splits.items() if one in _WORDS and _SHARDED.match(parts[-1])}

    def marked(file: InputFile) -> InputFile:
        parts = file.path.parts
        above = (parts[:level] for level in range(depth + 1, len(parts) + 1))
        split = next(filter(None, map(splits.get, above)), None)
        return replace(file, split=split) if split else file

    return list(map(marked, files)) if splits else files


def _splits_in(folder: tuple[str, ...], names: set[str]) -> dict[str, str]:
    """Those of a folder's names that stand for splits."""
    saved = listed_in(Path(*folder, "dataset_dict.json"), "splits") if "dataset_dict.json" in names else []
    names = {name for name in names if not is_side_file(name)}
    found = {name: _SPLIT_OF[words[-1].lower()] for name in names if (words := _KEYWORD.findall(name))}
    if 2 * len(found) <= len(names):
        # Among many books, "The test of time.txt" is one more. But news.test.txt goes with news.train.txt.
        rests = {split: {_rest(name) for name in found if found[name] == split} for split in _WORDS}
        shared = {"", *(rests["train"] & (rests["valid"] | rests["test"]))}
        found = {
            name: split
            for name, split in found.items()
            if _SHARDED.match(name) or (_KEYWORD.findall(name)[-1].islower() and _rest(name) in shared)
        }
    own = {name: name for name in names if name in saved} if "train" in found.values() else {}
    if any(name.startswith("train-") and _SHARDED.match(name) for name in found):
        own |= {name: match[1] for name in names if (match := _SHARDED.match(name))}
    return own | found


def _rest(name: str) -> str:
    """What a name says besides its split, its number and its format."""
    stem, suffix = os.path.splitext(plain(name))
    return re.sub(r"\d+-of-|[-._ \d]", "", _KEYWORD.sub("", stem + suffix if suffix[1:] in _SPLIT_OF else stem))


def of_splits(argument: str, files: Sequence[InputFile], wanted: Collection[str]) -> Sequence[InputFile]:
    """A file of no split counts as train. If all are of one split, the user has chosen that."""
    present = {file.split or "train" for file in files}
    if len(present) == 1:
        return files
    if present.isdisjoint(wanted):
        raise DataError(
            f"{argument} has no {' or '.join(wanted)} split, only {report.first_few(sorted(present))}. "
            "Name the files that you mean."
        )
    return [file for file in files if (file.split or "train") in wanted]
