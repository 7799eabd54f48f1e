"""The samples of one data folder, with their noise. Both engines and `DenoisingDataset` get theirs from here."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from .packing import Samples

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .noise import Noise
    from .spelling import Array, Spelling

Folder = TypeVar("Folder")


def folder_of(epoch: int, folders: Sequence[Folder], repeat_from: int) -> Folder:
    """Epochs count from 1, and each reads one folder. After the last comes `folders[repeat_from]`."""
    if epoch <= len(folders):
        return folders[epoch - 1]
    repeated = folders[repeat_from:] or folders[-1:]
    return repeated[(epoch - 1 - len(folders)) % len(repeated)]


class NoisedSamples:
    """`texts` holds each language's sequences, and `tags` the ids of their tags; or one text, and no tags.

    A sample has one language. Its tag is put at the end of both sides after the noise, and counts towards `limit`.
    """

    def __init__(
        self,
        texts: Sequence[Any],
        tags: Sequence[int],
        spelling: Spelling,
        noise: Noise,
        limit: int,
        *,
        pack: bool,
        seed: int,
    ) -> None:
        room = int(bool(tags))
        self._tags, self._spelling, self._seed = tags, spelling, seed
        self._noise = replace(noise, max_length=noise.max_length - room)
        self.packed = [Samples(text, spelling, limit - room, pack=pack) for text in texts]
        self._firsts = np.cumsum([0, *map(len, self.packed)])
        self.sizes: Array = np.concatenate([one.sizes for one in self.packed]) + room  # of the targets

    def sample(self, index: int, epoch: int) -> tuple[Array, Array]:
        """Source and target. The noise depends on the seed, the epoch and the index alone."""
        language = int(self._firsts.searchsorted(index, "right")) - 1
        target = self.packed[language][index - self._firsts[language]]
        random = np.random.default_rng([self._seed, epoch, int(index)])
        source = self._noise(target, self._spelling.starts(target), random)
        if self._tags:
            return np.append(source, self._tags[language]), np.append(target, self._tags[language])
        return source, target

    def preview(self, count: int) -> list[tuple[str, str, int, int]]:
        """The first samples of the first epoch, from each language in turn: both texts, then both lengths."""
        places = sorted((at, language) for language, one in enumerate(self.packed) for at in range(len(one))[:count])
        samples = (self.sample(self._firsts[language] + at, 1) for at, language in places[:count])
        return [(self._text(source), self._text(target), len(source), len(target)) for source, target in samples]

    def _text(self, ids: Array) -> str:
        return self._spelling.bytes_of(ids).decode(errors="replace")
