"""From documents' ids to fairseq's sequences, as ids or as text."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bart_prep.base.batch import Bytes, IdBatch, TextBatch
from bart_prep.data._framing import Cutter, frame
from bart_prep.data.bin_idx import Sizes, Tokens
from bart_prep.data.dictionary import UNK
from bart_prep.data.id_mapping import IdMapping
from bart_prep.tokenizer.interface import Tokenizer


@dataclass(frozen=True)
class Sequences:
    ids: Tokens  # fairseq's, with each </s>
    sizes: Sizes
    split_documents: int
    empty_documents: int
    unknown_tokens: int


class Framer:
    """A document over `max_length` is cut at the last sentence end that fits, else word start, else character.

    With `truncate`, it is cut at the last word start that fits, and the rest is left out.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        max_length: int,
        keep_empty: bool,
        languages: Iterable[str] = (),
        *,
        mapping: IdMapping | None = None,
        truncate: bool = False,
    ) -> None:
        self.mapping = mapping or IdMapping(tokenizer.token_list, languages)
        self.dictionary = self.mapping.dictionary()
        self._tokenizer, self._max_length, self._keep_empty = tokenizer, max_length, keep_empty
        self._truncate = truncate
        # Text must not reach a tag's id. Here it gives <unk>, which the kernel counts anyway.
        tags = self.mapping.to_tokenizer[list(self.mapping.tags.values())]
        self._tag_tokens = [id for id in tags.tolist() if id >= 0]
        self._to_fairseq = self.mapping.to_fairseq.copy()
        self._to_fairseq[self._tag_tokens] = UNK
        if np.array_equal(self._to_fairseq, np.arange(len(self._to_fairseq))):
            self._to_fairseq = self._to_fairseq[:0]

    def frame(self, batch: IdBatch) -> Sequences:
        sequences = self._frame(batch)
        return self._frame(self.without_tags(batch)) if sequences.unknown_tokens and self._tag_tokens else sequences

    def _frame(self, batch: IdBatch) -> Sequences:
        lengths = batch.lengths
        long = int(lengths[lengths > self._max_length].sum()) if self._max_length else 0
        out = np.empty(len(batch.ids) + len(batch) + long, self.dictionary.dtype)
        cutter = self._cutter if long else None
        sizes, *counts = frame(batch, self._to_fairseq, cutter, self._max_length, self._keep_empty, self._truncate, out)
        return Sequences(out[: sizes.sum()], sizes, *counts)

    def without_tags(self, batch: IdBatch) -> IdBatch:
        """Where the tokenizer made a tag of the text, as one that has learned `[sv]` does, puts its characters."""
        if not self._tag_tokens or not np.isin(batch.ids, self._tag_tokens).any():
            return batch
        spellings = self._tag_spellings
        return IdBatch.of([[part for id in ids for part in spellings.get(id, (id,))] for ids in batch.to_lists()])

    @cached_property
    def _tag_spellings(self) -> dict[int, list[int]]:
        """A character that has no token of its own becomes `<unk>`, by way of the tag's id."""
        tokens = self._tokenizer.token_list.tokens
        ids = {token: id for id, token in enumerate(tokens)}
        return {id: [ids.get(character, id) for character in tokens[id] or ""] for id in self._tag_tokens}

    def as_text(self, sequences: Sequences) -> Bytes:
        """A line of symbols for each sequence."""
        ids, last = sequences.ids.astype(np.intp), np.cumsum(sequences.sizes) - 1
        ids[last] = len(self.dictionary)
        symbols = self._symbols[ids]
        symbols.ends[last[sequences.sizes > 1] - 1] -= 1  # no space before the line feed
        return symbols.join()

    @cached_property
    def _cutter(self) -> Cutter:
        return Cutter(TextBatch.of(self._tokenizer.surfaces()))

    @cached_property
    def _symbols(self) -> TextBatch:
        return TextBatch.of([*(f"{symbol} " for symbol in self.mapping.symbols), "\n"])
