"""Paths as callers give them: one or several, as strings or path objects."""

import os
from collections.abc import Sequence

PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]


def as_list(paths: Paths) -> list[str]:
    """Returns one path or several as a list of strings."""
    return [os.fspath(paths)] if isinstance(paths, str | os.PathLike) else [os.fspath(path) for path in paths]


def is_pipe(argument: str) -> bool:
    """Returns whether the argument is standard input, a named pipe or another stream that can be read only once."""
    return argument == "-" or (
        os.path.exists(argument) and not os.path.isfile(argument) and not os.path.isdir(argument)
    )
