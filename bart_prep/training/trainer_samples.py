"""The samples of a training, noised text or pairs, behind one interface.

The order of the batches, and a position in it that holds for any number of processes and any batch size.

An epoch's samples are sorted by length and cut into batches, which are then shuffled. The epochs follow each other in
one row of batches, and the processes take these in turn. So a position counts the batches of all processes together.
When the batch size changes, the samples that the epoch has left are cut into batches anew.

Pads the batches of a pretraining to a few shapes, since `torch.compile` compiles each shape anew.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from itertools import count, islice
from typing import Any, Protocol

import numpy as np

from bart_prep.base.errors import DataError
from bart_prep.base.manifest import digest_of
from bart_prep.data.dictionary import PAD, Dictionary, as_loaded, tag_of
from bart_prep.data.model_description import Framing
from bart_prep.denoising.dataset import IGNORED, collate
from bart_prep.denoising.samples import Frame, NoisedSamples
from bart_prep.denoising.spelling import Array
from bart_prep.denoising.text_folders import DenoisingSettings, MappedSequences, TextFolders
from bart_prep.training.batching import BatchSize, cut, few_widths
from bart_prep.training.trainer_arguments import Arguments
from bart_prep.training.training_data import PairData, TextData
from bart_prep.training.training_run import Training


class EpochSamples(Protocol):
    sizes: Array  # what each counts for in a batch

    def sample(self, index: int, epoch: int) -> tuple[Array, Array]: ...


@dataclass
class SplitBatches:
    """What a `DataLoader` reads: the key (epoch, indices) gives that batch. A worker opens the epoch for itself."""

    name: str
    open: Callable[[str, int], EpochSamples]
    _opened: dict[int, EpochSamples] = field(default_factory=dict)

    def sizes_of(self, epoch: int) -> Array:
        if not len(sizes := self.samples(epoch).sizes):
            raise DataError(f"The {self.name} split has no samples in epoch {epoch}. See `bart-prep check`.")
        return sizes

    def __getitem__(self, key: tuple[int, Array]) -> dict[str, Any]:
        epoch, indices = key
        samples = (self.samples(epoch).sample(index, epoch) for index in indices.tolist())
        return collate([{"input_ids": source, "labels": target} for source, target in samples])

    def samples(self, epoch: int) -> EpochSamples:
        if epoch not in self._opened:  # the one before stays, since the processes change over one after another
            self._opened = {number: one for number, one in self._opened.items() if number == epoch - 1}
            self._opened[epoch] = self.open(self.name, epoch)
        return self._opened[epoch]


def positions_of(arguments: Arguments, most: int | None) -> list[int]:
    """The most tokens in a source and in a target. `most` is what the model takes."""
    limits = [arguments.recipe.value(f"max-{side}-positions", int, most or 1024) for side in ("source", "target")]
    return [min(limit, most or limit) for limit in limits]


def text_of(training: Training, arguments: Arguments, most_positions: int | None = None) -> TextFolders:
    """With the settings that the plug-in's task takes from the same recipe."""
    data = training.data
    assert isinstance(data, TextData) and training.spelled
    named = {
        one.name: arguments.recipe.value(one.name.replace("_", "-"), type(one.default), one.default)
        for one in fields(DenoisingSettings)
    }
    settings, positions = DenoisingSettings(**named), positions_of(arguments, most_positions)  # type: ignore[arg-type]
    settings = replace(
        settings,
        seed=arguments.seed,
        tokens_per_sample=min(arguments.recipe.sample_limit(), *positions),
        max_source_positions=positions[0],
        pack=arguments.recipe.flags.get("sample-break-mode") != "eos",
    )
    return TextFolders(
        data.folders, data.repeat_from, training.languages, training.spelled, settings, training.framing.form
    )


class PairFolder:
    """A folder of pairs, which is the same in every epoch."""

    def __init__(self, data: PairData, framing: Framing, positions: list[int]) -> None:
        self._data, self._positions = data, positions
        self.symbols = as_loaded(Dictionary.read(data.dictionary).symbols, framing.languages)
        source, target = (
            self.symbols.index(tag_of(one)) if one else 0 for one in (framing.source_language, framing.target_language)
        )
        self._frames = [Frame(framing.form, source), Frame(framing.form, target, target=True)]

    def samples(self, split: str, epoch: int) -> "Pairs":
        sides = [MappedSequences(self._data.prefix(split, side)) for side in (self._data.source, self._data.target)]
        return Pairs(sides, self._frames, self._positions)


class Pairs:
    """Those that fit the model. Each side's frame takes the place of its stored </s>."""

    def __init__(self, sides: list[MappedSequences], frames: list[Frame], positions: list[int]) -> None:
        self._sides = list(zip(sides, frames, strict=True))
        sources, targets = (side.sizes - 1 + frame.size for side, frame in self._sides)
        self._rows = np.flatnonzero((sources <= positions[0]) & (targets <= positions[1]))
        self.sizes: Array = np.maximum(sources, targets)[self._rows]
        self.too_long = len(sources) - len(self._rows)

    def sample(self, index: int, epoch: int) -> tuple[Array, Array]:
        source, target = (frame(side[int(self._rows[index])][:-1]) for side, frame in self._sides)
        return source, target


@dataclass(frozen=True)
class BatchPosition:
    epoch: int = 1
    taken: tuple[tuple[BatchSize, int], ...] = ()  # how many batches of each size in turn the epoch has given
    digest: str = ""  # of the lengths of the epoch's samples, which shows whether they are still the same
    seed: int | None = None  # of the epoch's order, which stays when the training's seed changes


def digest_of_sizes(sizes: Array) -> str:
    return digest_of(sizes.astype("<i8").tobytes())


@dataclass
class BatchOrder:
    """One process's batches from `start` on, without end. Each is an epoch and the indices of some of its samples."""

    sizes_of: Callable[[int], Array]  # the lengths of an epoch's samples
    size: BatchSize
    seed: int
    start: BatchPosition
    rank: int = 0
    processes: int = 1

    def __post_init__(self) -> None:
        self._begun: dict[int, BatchPosition] = {}  # each epoch that was begun, by the number of batches before it

    def __iter__(self) -> Iterator[tuple[int, Array]]:
        batches = self._of_all_processes()
        while True:
            yield list(islice(batches, self.processes))[self.rank]

    def position_after(self, batches: int) -> BatchPosition:
        """Where the training stands once each process has used so many. The loader may have read further."""
        used = batches * self.processes
        before = max(number for number in self._begun if number < used)
        position = self._begun[before]
        *earlier, (size, taken) = position.taken
        return replace(position, taken=(*earlier, (size, taken + used - before)))

    def batches_until(self, epochs: float) -> int:
        """How many all processes take together, until so many epochs have passed since the training began."""
        total = 0
        for epoch in range(self.start.epoch, int(np.ceil(epochs)) + 1):
            position, left = self._left_of(epoch)
            unwanted = int((len(left) + position.taken[-1][1]) * max(0, epoch - epochs))
            total += max(0, len(left) - unwanted)
        return total

    def _of_all_processes(self) -> Iterator[tuple[int, Array]]:
        before = 0
        for epoch in count(self.start.epoch):
            self._begun[before], left = self._left_of(epoch)
            yield from ((epoch, batch) for batch in left)
            before += len(left)

    def _left_of(self, epoch: int) -> tuple[BatchPosition, list[Array]]:
        """The position at which this process takes up the epoch, and the batches that follow it."""
        begun = self.start if epoch == self.start.epoch else BatchPosition(epoch)
        sizes, taken, seed = self.sizes_of(epoch), begun.taken, self.seed if begun.seed is None else begun.seed
        if not taken or taken[-1][0] != self.size:
            taken = (*taken, (self.size, 0))
        random = np.random.default_rng([seed, epoch])
        left = [random.permutation(len(sizes))]
        for size, used in taken:
            batches = cut(np.concatenate(left), sizes, size) if left else []
            left = [batches[at] for at in random.permutation(len(batches))[used:]]
        return BatchPosition(epoch, taken, digest_of_sizes(sizes), seed), left


_SAMPLES_NOISED = 2048
_MARGIN = 1.015  # for later batches, whose noise may leave a little more
_FILLERS = {"input_ids": PAD, "attention_mask": 0, "decoder_input_ids": PAD, "labels": IGNORED}


@dataclass(frozen=True)
class FixedShapes:
    """A split whose targets have the plan's widths. The noise shortens the sources, so they have their own."""

    split: SplitBatches
    size: BatchSize
    source_widths: dict[int, tuple[int, ...]]  # for each width of the targets

    @classmethod
    def of(cls, split: SplitBatches, size: BatchSize, positions: int) -> "FixedShapes":
        """From some batches of the first epoch, so that a resumed training has the same shapes."""
        samples = split.samples(1)
        assert isinstance(samples, NoisedSamples)
        sizes = samples.sizes
        batches = cut(np.random.default_rng(0).permutation(len(sizes)), sizes, size)
        longest, whole = defaultdict(list), 0.0
        for batch in batches[:: -(-len(sizes) // _SAMPLES_NOISED)]:
            width = size.width(int(sizes[batch].max()))
            longest[width].append(min(width, round(_MARGIN * max(map(samples.likely_source_length, batch.tolist())))))
            whole += 2 * float(sizes[batch].mean())
        # Rarely, inserted masks make a source longer than its target.
        widths = {one: (*few_widths(np.array(longest[one]), one, round(whole)), positions) for one in size.widths}
        return cls(split, size, widths)

    def __getitem__(self, key: Any) -> dict[str, Any]:
        """The last batch of an epoch is filled up with rows that have no labels."""
        batch = self.split[key]
        width = self.size.width(batch["labels"].shape[1])
        source_width = next(one for one in self.source_widths[width] if one >= batch["input_ids"].shape[1])
        padded = {}
        for name, rows in batch.items():
            shape = self.size.most_samples(width), source_width if name in ("input_ids", "attention_mask") else width
            padded[name] = rows.new_full(shape, _FILLERS[name])
            padded[name][: len(rows), : rows.shape[1]] = rows
        padded["attention_mask"][:, 0] = 1  # attention to nothing would give NaN
        return padded
