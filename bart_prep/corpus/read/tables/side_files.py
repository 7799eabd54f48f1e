"""The files that dataset tools put beside their data: cards, licences, checksums, metadata and markers."""

import json
import os
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.corpus.read.content import FORMAT_NAMES, glance, promised_format
from bart_prep.corpus.read.input_file import InputFile
from bart_prep.settings.reading import ReadSettings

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


def without_side_files(argument: str, files: list[InputFile]) -> list[InputFile]:
    """What a folder or a glob stands for. A side file counts as one only with tables in its folder or below."""
    aside = {file.path for file in files if _SIDE_FILE.fullmatch(file.path.name)} | _unlisted_arrow_files(files)
    by_format = _by_format([file for file in files if file.path not in aside])
    tables = (file.path for format, alike in by_format.items() if format != "text" for file in alike)
    folders = {above for folder in {path.parent for path in tables} for above in (folder, *folder.parents)}
    aside = {path for path in aside if path.parent in folders}
    if aside:
        names = report.some([str(file.path) for file in files if file.path in aside], 8)
        report.warn(f"Left out {report.plural(len(aside), 'side file')}: {names}. To read one, name it.")
    for path in sorted(aside):
        if path.name == "dataset_dict.json" and len(splits := _listed(path, "splits")) > 1:
            report.warn(
                f"{path.parent} holds the splits {report.some(list(map(str, splits)))}, and all of them are read. "
                f"To read one, name its folder, such as {path.parent / str(splits[0])}."
            )
    files = [file for file in files if file.path not in aside]
    if len(by_format := _by_format(files)) > 1:
        named = {FORMAT_NAMES[format]: [file.name for file in alike] for format, alike in by_format.items()}
        kinds = (f"{format} ({report.some(alike, 1)})" for format, alike in named.items())
        report.warn(f"{argument} mixes formats: {'; '.join(kinds)}. All are read; a glob such as '*.csv' picks one.")
    return files


def _unlisted_arrow_files(files: list[InputFile]) -> set[Path]:
    """`datasets` lists a folder's data in state.json. The other Arrow files there are caches, which repeat it."""
    listed: dict[Path, set[str]] = {}
    for state in (file.path for file in files if file.path.name == "state.json"):
        names = {str(entry.get("filename")) for entry in _listed(state, "_data_files") if isinstance(entry, dict)}
        if missing := sorted(name for name in names if not os.path.exists(state.parent / name)):
            raise DataError(f"{state.parent / missing[0]} is missing, though {state} lists it. Copy the folder again.")
        if names:
            listed[state.parent] = names
    arrows = (file.path for file in files if file.path.suffix == ".arrow" and file.path.parent in listed)
    return {path for path in arrows if path.name not in listed[path.parent]}


def _listed(path: Path, key: str) -> list[object]:
    with suppress(ValueError, RecursionError, KeyError, TypeError):
        return list(json.loads(path.read_bytes())[key])
    return []


def _by_format(files: list[InputFile]) -> dict[str, list[InputFile]]:
    """The first file with each suffix stands for the rest. A binary file has no format."""
    by_suffix = defaultdict(list)
    for file in files:
        suffix = file.plain_name.suffix.lower()
        by_suffix[suffix if suffix[1:].isalpha() and len(suffix) <= 8 else ""].append(file)
    by_format: dict[str, list[InputFile]] = defaultdict(list)
    for alike in by_suffix.values():
        format = promised_format(alike[0])
        with suppress(DataError), glance(alike[0], ReadSettings()) as content:  # the reader will report an error
            format = content.format
        if format and format != "binary":
            by_format[format] += alike
    return by_format
