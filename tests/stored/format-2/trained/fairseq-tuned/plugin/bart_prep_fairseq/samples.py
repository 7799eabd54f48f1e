"""The samples of one data folder, with their noise. Both engines and `DenoisingDataset` get theirs from here."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from .packing import PackedSamples
from .spelling import BOS, EOS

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


class Frame:
    """The ids around a text, by a model's form such as `TAG TEXT </s>`. A target always has a `</s>`."""

    def __init__(self, form: str, tag: int, *, target: bool = False) -> None:
        ids = {"<s>": BOS, "</s>": EOS, "TAG": tag}
        parts = (f"{form} </s>" if target and "</s>" not in form else form).split("TEXT")
        self.before, self.after = ([ids[word] for word in part.split()] for part in parts)
        self.size = len(self.before) + len(self.after)

    def __call__(self, text: Array) -> Array:
        return np.concatenate([np.array(self.before, np.int64), text, np.array(self.after, np.int64)])


class NoisedSamples:
    """`texts` holds each language's sequences, and `tags` the ids of their tags; or one text, and no tags.

    A sample has one language. Both sides get the `form` after the noise, and its tag counts towards `limit`.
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
        form: str = "",
    ) -> None:
        form = form or "<s> TEXT </s>" + " TAG" * bool(tags)
        self._frames = [(Frame(form, tag), Frame(form, tag, target=True)) for tag in tags or [EOS]]
        room = int(bool(tags))
        self._spelling, self._seed = spelling, seed
        self._noise = replace(noise, max_length=noise.max_length - room)
        self.packed = [PackedSamples(text, spelling, limit - room, pack=pack) for text in texts]
        self._firsts = np.cumsum([0, *map(len, self.packed)])
        # Of the targets. A packed sample has <s> and </s>, and the frame takes their place.
        self.sizes: Array = np.concatenate([one.sizes for one in self.packed]) + self._frames[0][1].size - 2

    def sample(self, index: int, epoch: int) -> tuple[Array, Array]:
        """Source and target. The noise depends on the seed, the epoch and the index alone."""
        language = int(self._firsts.searchsorted(index, "right")) - 1
        target = self.packed[language][index - self._firsts[language]]
        random = np.random.default_rng([self._seed, epoch, int(index)])
        source = self._noise(target, self._spelling.starts(target), random)
        around_source, around_target = self._frames[language]
        return around_source(source[1:-1]), around_target(target[1:-1])

    def likely_source_length(self, index: int) -> int:
        """With one draw of the noise, which depends on neither the seed nor the epoch."""
        language = int(self._firsts.searchsorted(index, "right")) - 1
        text = self.packed[language][index - self._firsts[language]]
        shortened = len(text) - len(self._noise(text, self._spelling.starts(text), np.random.default_rng(index)))
        return int(self.sizes[index]) - shortened

    def preview(self, count: int) -> list[tuple[str, str, int, int]]:
        """The first samples of the first epoch, from each language in turn: both texts, then both lengths."""
        places = sorted((at, language) for language, one in enumerate(self.packed) for at in range(len(one))[:count])
        samples = (self.sample(self._firsts[language] + at, 1) for at, language in places[:count])
        return [(self._text(source), self._text(target), len(source), len(target)) for source, target in samples]

    def _text(self, ids: Array) -> str:
        return self._spelling.bytes_of(ids).decode(errors="replace")
