"""From documents' ids to fairseq's sequences, as ids or as text."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bart_prep.base.batch import Bytes, IdBatch, TextBatch
from bart_prep.dataset.encode._framing import frame
from bart_prep.formats.bin_idx import Sizes, Tokens
from bart_prep.formats.id_mapping import IdMapping
from bart_prep.tokenizer.kinds.interface import Tokenizer


@dataclass(frozen=True)
class Sequences:
    ids: Tokens  # fairseq's, with each </s>
    sizes: Sizes
    split_documents: int
    empty_documents: int
    unknown_tokens: int


class Framer:
    """A document over `max_length` is cut at the last sentence end that fits, else word start, else character."""

    def __init__(self, tokenizer: Tokenizer, max_length: int, keep_empty: bool) -> None:
        self.mapping = IdMapping(tokenizer.token_list)
        self.dictionary = self.mapping.dictionary()
        self._tokenizer, self._max_length, self._keep_empty = tokenizer, max_length, keep_empty

    def frame(self, batch: IdBatch) -> Sequences:
        lengths = batch.lengths
        long = int(lengths[lengths > self._max_length].sum()) if self._max_length else 0
        out = np.empty(len(batch.ids) + len(batch) + long, self.dictionary.dtype)
        surfaces = self._surfaces if long else TextBatch.of([])
        sizes, *counts = frame(batch, self.mapping.to_fairseq, surfaces, self._max_length, self._keep_empty, out)
        return Sequences(out[: sizes.sum()], sizes, *counts)

    def as_text(self, sequences: Sequences) -> Bytes:
        """A line of symbols for each sequence."""
        ids, last = sequences.ids.astype(np.intp), np.cumsum(sequences.sizes) - 1
        ids[last] = len(self.dictionary)
        symbols = self._symbols[ids]
        symbols.ends[last[sequences.sizes > 1] - 1] -= 1  # no space before the line feed
        return symbols.join()

    @cached_property
    def _surfaces(self) -> TextBatch:
        return TextBatch.of(self._tokenizer.surfaces())

    @cached_property
    def _symbols(self) -> TextBatch:
        return TextBatch.of([*(f"{symbol} " for symbol in self.mapping.symbols), "\n"])
