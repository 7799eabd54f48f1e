"""Turns the sequences of a data folder into pretraining samples: packed, with noise, and with their special tokens.

Both engines and `DenoisingDataset` get their samples from here, so all three train on the same samples.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .noise import Noise
from .spelling import BOS, EOS, Array, Spelling

_EOS_ARRAY = np.array([EOS])


def folder_for_epoch(epoch: int, folders: Sequence[Path], repeat_from: int) -> Path:
    """Returns the folder that an epoch, counted from 1, reads. After the last folder comes `folders[repeat_from]`."""
    if epoch <= len(folders):
        return folders[epoch - 1]
    repeated = folders[repeat_from:] or folders[-1:]
    return repeated[(epoch - 1 - len(folders)) % len(repeated)]


def split_prefixes(folder: Path, languages: Sequence[str], split: str) -> list[Path]:
    """Returns the path of each language's .bin and .idx, without the suffix. A lone language may have no subfolder."""
    if not languages or (len(languages) == 1 and not (folder / languages[0]).is_dir()):
        return [folder / split]
    return [folder / language / split for language in languages]


class PackedSamples:
    """Sequences packed, in order, into samples `<s> document </s> document </s> ...` of at most `limit` tokens.

    `sequences` has the attribute `sizes`, and gives ids that end with `</s>`. None is left out for its length: one that
    fits no sample is cut into pieces, and any other is one piece. With `pack=False`, each piece is a sample.
    """

    def __init__(self, sequences: Any, spelling: Spelling, limit: int, *, pack: bool = True) -> None:
        self._sequences = sequences
        text_limit = limit - 2  # <s> and </s> take two places
        lengths = np.asarray(sequences.sizes, np.int64) - 1
        edges_by_row = {
            row: _find_cuts(spelling.find_starts(np.asarray(sequences[row])[:-1]), text_limit)
            for row in np.flatnonzero(lengths > text_limit).tolist()
        }
        self.cut_sequences = len(edges_by_row)

        # Piece i is the ids from `_starts[i]` to `_ends[i]` of the sequence `_rows[i]`. An empty sequence has no piece.
        piece_counts = (lengths > 0).astype(np.int64)
        piece_counts[list(edges_by_row)] = [len(edges) - 1 for edges in edges_by_row.values()]
        self._rows = np.repeat(np.arange(len(lengths)), piece_counts)
        self._starts = np.zeros(len(self._rows), np.int32)
        self._ends = lengths[self._rows].astype(np.int32)
        for row, edges in edges_by_row.items():
            first = np.searchsorted(self._rows, row)
            pieces = slice(first, first + piece_counts[row])
            self._starts[pieces] = edges[:-1]
            self._ends[pieces] = edges[1:]

        # Sample i holds the pieces from `_first_pieces[i]` to `_first_pieces[i + 1]`. `offsets` counts each one's </s>.
        offsets = np.append(0, np.cumsum(self._ends - self._starts + 1, dtype=np.int64))
        first_pieces = [0] if pack else list(range(len(offsets)))
        while first_pieces[-1] < len(self._rows):
            sample_end = offsets[first_pieces[-1]] + limit - 1  # <s> takes one place
            first_pieces.append(int(offsets.searchsorted(sample_end, "right")) - 1)
        self._first_pieces = np.array(first_pieces)
        self.sizes = np.diff(offsets[self._first_pieces]) + 1

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> Array:
        parts: list[Any] = [[BOS]]
        for piece in range(self._first_pieces[index], self._first_pieces[index + 1]):
            ids = np.asarray(self._sequences[int(self._rows[piece])])
            parts += [ids[self._starts[piece] : self._ends[piece]], _EOS_ARRAY]
        return np.concatenate(parts).astype(np.int64)


def _find_cuts(starts: Array, limit: int) -> list[int]:
    """Returns the edges of a long sequence's pieces, from 0 to its length. `starts` is from `Spelling.find_starts`.

    Each piece ends with the last sentence that fits in `limit` tokens, or else the last word, or else character.
    """
    edges = [0]
    while len(starts) - edges[-1] > limit:
        latest_cut = edges[-1] + limit
        backwards = starts[latest_cut : edges[-1] : -1]
        edges.append(latest_cut - int(np.argmax(backwards)))
    return [*edges, len(starts)]


class SpecialTokenWrapper:
    """Wraps the ids of one text in special tokens. Call it with the ids.

    `form` says which tokens, as in `TAG TEXT </s>`, and `tag` is the id for TAG. A `target` always gets a `</s>`.
    """

    def __init__(self, form: str, tag: int, *, target: bool = False) -> None:
        if target and "</s>" not in form:
            form += " </s>"
        ids = {"<s>": BOS, "</s>": EOS, "TAG": tag}
        before, after = form.split("TEXT")
        self.before = [ids[token] for token in before.split()]
        self.after = [ids[token] for token in after.split()]
        self.size = len(self.before) + len(self.after)

    def __call__(self, text: Array) -> Array:
        return np.concatenate([np.array(self.before, np.int64), text, np.array(self.after, np.int64)])


class NoisedSamples:
    """The samples of one split of a data folder, each as a source with noise and its target.

    `texts` holds the sequences of each language, in the order of `noise.tags`; without tags it holds one text. A sample
    has one language. After the noise, both sides get the special tokens of `form`. A tag counts towards `limit`.
    """

    def __init__(
        self, texts: Sequence[Any], spelling: Spelling, noise: Noise, limit: int, *, pack: bool, seed: int, form: str
    ) -> None:
        self._spelling = spelling
        self._noise = noise
        self._seed = seed
        if noise.tags:
            form = form or "<s> TEXT </s> TAG"
            limit -= 1
        else:
            form = form or "<s> TEXT </s>"
        tags = noise.tags or [EOS]  # a form without TAG does not use this stand-in
        self._source_wrappers = [SpecialTokenWrapper(form, tag) for tag in tags]
        self._target_wrappers = [SpecialTokenWrapper(form, tag, target=True) for tag in tags]
        self.packed = [PackedSamples(text, spelling, limit, pack=pack) for text in texts]
        self._first_indices = np.cumsum([0, *map(len, self.packed)])  # of each language
        # The targets' lengths. The special tokens take the place of a packed sample's <s> and last </s>.
        self.sizes: Array = np.concatenate([packed.sizes for packed in self.packed]) + self._target_wrappers[0].size - 2

    def sample(self, index: int, epoch: int) -> tuple[Array, Array]:
        """Returns a sample's source and target. The noise depends on the seed, the epoch and the index alone."""
        language = int(self._first_indices.searchsorted(index, "right")) - 1
        target = self.packed[language][index - self._first_indices[language]]
        source = self._noise(target, self._spelling, np.random.default_rng([self._seed, epoch, int(index)]))
        return self._source_wrappers[language](source[1:-1]), self._target_wrappers[language](target[1:-1])

    def preview(self, count: int) -> list[tuple[str, str, int, int]]:
        """Returns the first samples of the first epoch, from each language in turn.

        Each is the source's text, the target's text, the source's length in tokens, and the target's.
        """
        turns = sorted(
            (number, language) for language, packed in enumerate(self.packed) for number in range(len(packed))[:count]
        )
        samples = (self.sample(self._first_indices[language] + number, 1) for number, language in turns[:count])
        return [(self._decode(source), self._decode(target), len(source), len(target)) for source, target in samples]

    def _decode(self, ids: Array) -> str:
        return self._spelling.join_bytes(ids).decode(errors="replace")
