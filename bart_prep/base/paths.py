"""Paths as callers give them."""

import os
from collections.abc import Sequence

PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]


def as_list(paths: Paths) -> list[str]:
    return [os.fspath(paths)] if isinstance(paths, str | os.PathLike) else [os.fspath(path) for path in paths]


def is_pipe(argument: str) -> bool:
    return argument == "-" or (
        os.path.exists(argument) and not os.path.isfile(argument) and not os.path.isdir(argument)
    )
