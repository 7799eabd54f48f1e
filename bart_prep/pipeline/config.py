"""Config files: TOML whose keys are the names of flags."""

import difflib
import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.options import Option


def read_config(path: Path, options: Iterable[Option], tables: Collection[str] = ()) -> dict[str, Any]:
    """The checked values by option name. Paths are taken from the current folder, as they are in flags.

    Keys may stand in the named `tables`, which only group them. In table `slurm`, `time` also stands for `slurm_time`.
    """
    try:
        content = msgspec.toml.decode(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except FileNotFoundError:
        raise DataError(f"The config file {path} does not exist. Check the path.") from None
    except (ValueError, msgspec.DecodeError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from None
    known = {option.name: option for option in options}
    values: dict[str, Any] = {}
    for table, key, value in _entries(content, tables):
        name = key.replace("-", "_")
        option = known.get(f"{table}_{name}") or known.get(name)
        if option is None:
            close = difflib.get_close_matches(name, [*known, *tables], 1)
            advice = f"Did you mean {close[0]}?" if close else "The keys are the names of the flags; see --help."
            raise UsageError(f"{path}{_line_of(key, path)}: unknown key {key}. {advice}")
        if option.name in values:
            raise UsageError(f"{path}: {key} is set twice. Remove one.")
        try:
            values[option.name] = option.convert(
                os.path.expanduser(value) if option.kind is Path and isinstance(value, str) else value
            )
        except UsageError as error:
            raise UsageError(f"{path}{_line_of(key, path)}: {str(error).replace(option.flag, key, 1)}") from None
    return values


def _entries(content: Mapping[str, Any], tables: Collection[str]) -> Iterable[tuple[str, str, Any]]:
    for key, value in content.items():
        if key in tables and isinstance(value, dict):
            yield from ((key, inner, inner_value) for inner, inner_value in value.items())
        else:
            yield "", key, value


def _line_of(key: str, path: Path) -> str:
    lines = path.read_bytes().decode(errors="replace").split("\n")
    found = (number for number, line in enumerate(lines, 1) if line.partition("=")[0].strip(" \t\r[]\"'") == key)
    return next((f":{number}" for number in found), "")
