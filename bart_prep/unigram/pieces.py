"""Pieces as the kernels take them: code points, with " " for SentencePiece's "▁" and a 0 after each piece."""

from collections.abc import Iterable

import numpy as np

from bart_prep.base.batch import Ids

SPACE = "▁"


def joined(pieces: Iterable[str]) -> str:
    return "\0".join([*pieces, ""])


def codes_of(text: str) -> Ids:
    return np.frombuffer(text.encode("utf-32-le"), np.uint32)
