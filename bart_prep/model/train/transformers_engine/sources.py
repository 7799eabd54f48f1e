"""The samples of a training, noised text or pairs, behind one interface."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any, Protocol

import numpy as np

from bart_prep.base.errors import DataError
from bart_prep.denoising.dataset import collate
from bart_prep.denoising.mapped import MappedSequences
from bart_prep.denoising.spelling import Array
from bart_prep.denoising.text_folders import SampleSettings, TextFolders
from bart_prep.formats.dictionary import BOS, Dictionary, as_loaded
from bart_prep.formats.language_tags import tag_of
from bart_prep.model.convert.framing import Framing
from bart_prep.model.train.data import PairData, TextData
from bart_prep.model.train.training import Training
from bart_prep.model.train.transformers_engine.arguments import Arguments


class Samples(Protocol):
    sizes: Array  # what each counts for in a batch

    def sample(self, index: int, epoch: int) -> tuple[Array, Array]: ...


@dataclass
class Split:
    """What a `DataLoader` reads: the key (epoch, indices) gives that batch. A worker opens the epoch for itself."""

    name: str
    open: Callable[[str, int], Samples]
    _opened: dict[int, Samples] = field(default_factory=dict)

    def sizes_of(self, epoch: int) -> Array:
        if not len(sizes := self._samples(epoch).sizes):
            raise DataError(f"The {self.name} split has no samples in epoch {epoch}. See `bart-prep check`.")
        return sizes

    def __getitem__(self, key: tuple[int, Array]) -> dict[str, Any]:
        epoch, indices = key
        samples = (self._samples(epoch).sample(index, epoch) for index in indices.tolist())
        return collate([{"input_ids": source, "labels": target} for source, target in samples])

    def _samples(self, epoch: int) -> Samples:
        if epoch not in self._opened:  # the one before stays, since the processes change over one after another
            self._opened = {number: one for number, one in self._opened.items() if number == epoch - 1}
            self._opened[epoch] = self.open(self.name, epoch)
        return self._opened[epoch]


def positions_of(arguments: Arguments, most: int | None) -> list[int]:
    """The most tokens in a source and in a target. `most` is what the model takes."""
    limits = [arguments.value(f"max-{side}-positions", int, most or 1024) for side in ("source", "target")]
    return [min(limit, most or limit) for limit in limits]


def text_of(training: Training, arguments: Arguments, most_positions: int | None = None) -> TextFolders:
    """With the settings that the plug-in's task takes from the same recipe."""
    data = training.data
    assert isinstance(data, TextData) and training.spelled
    named = {
        one.name: arguments.value(one.name.replace("_", "-"), type(one.default), one.default)
        for one in fields(SampleSettings)
    }
    settings, positions = SampleSettings(**named), positions_of(arguments, most_positions)  # type: ignore[arg-type]
    limits = [settings.tokens_per_sample, *positions, *filter(None, [arguments.recipe.count("max-tokens")])]
    settings = replace(
        settings,
        seed=arguments.seed,
        tokens_per_sample=min(limits),
        max_source_positions=positions[0],
        pack=arguments.recipe.flags.get("sample-break-mode") != "eos",
    )
    return TextFolders(data.folders, data.repeat_from, training.languages, training.spelled, settings)


class PairFolder:
    """A folder of pairs, which is the same in every epoch."""

    def __init__(self, data: PairData, framing: Framing, positions: list[int]) -> None:
        self._data, self._positions = data, positions
        self.symbols = as_loaded(Dictionary.read(data.dictionary).symbols, framing.languages)
        languages = (framing.source_language, framing.target_language)
        self._before = [BOS] * framing.bos
        self._after = [[self.symbols.index(tag_of(one))] if one and framing.languages else [] for one in languages]

    def samples(self, split: str, epoch: int) -> "Pairs":
        sides = [MappedSequences(self._data.prefix(split, side)) for side in (self._data.source, self._data.target)]
        return Pairs(sides, self._before, self._after, self._positions)


class Pairs:
    """Those that fit the model, each side with the ids `before` it and its own `after` it."""

    def __init__(
        self, sides: list[MappedSequences], before: list[int], after: list[list[int]], positions: list[int]
    ) -> None:
        self._sides, self._before, self._after = sides, before, after
        sources, targets = (side.sizes + len(before) + len(ids) for side, ids in zip(sides, after, strict=True))
        self._rows = np.flatnonzero((sources <= positions[0]) & (targets <= positions[1]))
        self.sizes: Array = np.maximum(sources, targets)[self._rows]
        self.too_long = len(sources) - len(self._rows)

    def sample(self, index: int, epoch: int) -> tuple[Array, Array]:
        source, target = (
            np.concatenate([self._before, side[int(self._rows[index])], after]).astype(np.int64)
            for side, after in zip(self._sides, self._after, strict=True)
        )
        return source, target
