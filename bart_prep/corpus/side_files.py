"""Leaves out what dataset tools put beside the data: cards, licences, checksums, metadata, markers and caches."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from bart_prep.base.errors import DataError
from bart_prep.corpus.documents import InputFile, strip_compression_suffix
from bart_prep.corpus.formats import FORMAT_OF_SUFFIX, open_content
from bart_prep.corpus.streams import SAMPLE_SIZE
from bart_prep.settings.corpus_settings import ReadSettings

SIDE_FILE = re.compile(
    r"""
    (readme|licen[cs]e)([_-][a-z][\w-]{1,12})?(\.(md|rst|txt|html|pdf))?
    | (copying|copyright|notice|citation|changelog|authors|datasheet|data(set)?[_-]?card)(\.(md|rst|txt|bib))?
    | (.*[._-])?(checksums?|(md5|sha\d+)(sums?)?)(\.txt)? | checksums?\.json
    | dataset_(infos?|dict)\.json | state\.json | (dataset[_-])?metadata\.(json|csv)
    | croissant\.json | datapackage\.json
    | manifest-shards\.json | _success | _(common_)?metadata | _(started|committed)_\d+
    | .*\.(crc|lock|metadata|dvc|done|sig|py|ipynb|ya?ml|cff)
    """,
    re.VERBOSE | re.IGNORECASE,
)


def refuse_two_formats(files: Sequence[InputFile]) -> None:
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
                f"{other.name} and {file.name} may be the same data in two formats. Choose one "
                f"with a glob, such as '{file.path.parent}/*{file.suffix}*'; to read both, pass --all-files."
            )


def drop_side_files(files: Sequence[InputFile]) -> Sequence[InputFile]:
    """Leaves out the side files. A README.md is one only if there are tables or splits in its folder or below."""
    candidates = {file.name for file in files if SIDE_FILE.fullmatch(os.path.basename(file.name))}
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
        names = set()
        with suppress(ValueError, RecursionError, KeyError, TypeError):  # then `datasets` did not write it
            names = {str(entry["filename"]) for entry in json.loads(state.read_bytes())["_data_files"]}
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
