"""How often a sample of text uses each token."""

from dataclasses import dataclass

import numpy as np

from bart_prep.base.batch import Ints, TextBatch
from bart_prep.base.workers import PerThread
from bart_prep.corpus.sampling import Sample
from bart_prep.tokenizer.kinds.interface import Tokenizer


@dataclass(frozen=True)
class Usage:
    characters: int
    counts: Ints  # by id

    @property
    def tokens(self) -> int:
        return int(self.counts.sum())


def usage_of(sample: Sample, *tokenizers: Tokenizer) -> list[Usage]:
    """One for each tokenizer, from one reading of the sample."""
    encoders = [tokenizer.encoder() for tokenizer in tokenizers]
    sizes = [len(tokenizer.token_list.tokens) for tokenizer in tokenizers]
    totals = PerThread(lambda: [np.zeros(size, np.int64) for size in (1, *sizes)])

    def count(batch: TextBatch) -> None:
        characters, *counts = totals.get()
        characters += batch.characters()
        for encode, uses in zip(encoders, counts, strict=True):
            uses += np.bincount(encode(batch, None).ids, minlength=len(uses))

    sample.feed("Counting tokens", count)
    sample.require_text()
    characters, *counts = (np.sum(column, axis=0) for column in zip(*totals.drain(), strict=True))
    return [Usage(int(characters[0]), uses) for uses in counts]
