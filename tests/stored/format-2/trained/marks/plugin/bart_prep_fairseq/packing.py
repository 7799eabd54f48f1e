"""Packs sequences, in order, into samples `<s> document </s> document </s> ...`. None is left out for its length."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .spelling import BOS, EOS

if TYPE_CHECKING:
    from .spelling import Array, Spelling

_END = np.array([EOS])


class PackedSamples:
    """`sequences` has `sizes`, and gives ids that end with `</s>`. A sample has `limit` tokens at most.

    A sequence that fits no sample is cut into pieces; any other is one piece. Sample i holds the pieces from
    `_firsts[i]` to `_firsts[i + 1]`.
    """

    def __init__(self, sequences: Any, spelling: Spelling, limit: int, *, pack: bool = True) -> None:
        self._sequences = sequences
        lengths = np.asarray(sequences.sizes, np.int64) - 1
        cuts = {
            row: _cuts(spelling.starts(np.asarray(sequences[row])[:-1]), limit - 2)
            for row in np.flatnonzero(lengths > limit - 2).tolist()
        }
        self.cut_sequences = len(cuts)
        pieces = (lengths > 0).astype(np.int64)
        pieces[list(cuts)] = [len(edges) - 1 for edges in cuts.values()]
        self._rows = np.repeat(np.arange(len(lengths)), pieces)
        self._starts, self._ends = np.zeros(len(self._rows), np.int32), lengths[self._rows].astype(np.int32)
        for row, edges in cuts.items():
            first = int(np.searchsorted(self._rows, row))
            self._starts[first : first + len(edges) - 1] = edges[:-1]
            self._ends[first : first + len(edges) - 1] = edges[1:]

        offsets = np.append(0, np.cumsum(self._ends - self._starts + 1, dtype=np.int64))
        firsts = [0] if pack else list(range(len(offsets)))
        while firsts[-1] < len(self._rows):
            firsts.append(int(offsets.searchsorted(offsets[firsts[-1]] + limit - 1, "right")) - 1)
        self._firsts = np.array(firsts)
        self.sizes = np.diff(offsets[self._firsts]) + 1

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> Array:
        parts: list[Any] = [[BOS]]
        for piece in range(self._firsts[index], self._firsts[index + 1]):
            ids = np.asarray(self._sequences[int(self._rows[piece])])
            parts += [ids[self._starts[piece] : self._ends[piece]], _END]
        return np.concatenate(parts).astype(np.int64)


def _cuts(starts: Array, most: int) -> list[int]:
    """The pieces' edges: each piece ends at the last sentence that fits, or else word, or else character."""
    edges = [0]
    while len(starts) - edges[-1] > most:
        edges.append(edges[-1] + most - int(np.argmax(starts[edges[-1] + most : edges[-1] : -1])))
    return [*edges, len(starts)]
