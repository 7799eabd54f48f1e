"""The second stage of training: tokens that span words."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bart_prep.base import report
from bart_prep.base.batch import Ints, TextBatch
from bart_prep.base.workers import Workers
from bart_prep.bpe import training
from bart_prep.bpe.encoding import Encoder
from bart_prep.bpe.vocabulary import Vocabulary, bytes_of
from bart_prep.corpus.sampling import Sample
from bart_prep.corpus.sources import Source
from bart_prep.settings import ReadSettings, TrainSettings
from bart_prep.tokenizer.train_builtin import count_sample

_MOST_GB = 0.1  # phrases seldom repeat, so their table grows with the text: this bounds the memory
_PHRASES_TO_JUDGE = 200_000


def add_multiword_tokens(
    vocabulary: Vocabulary, sources: Sequence[Source], reading: ReadSettings, settings: TrainSettings, workers: Workers
) -> None:
    smaller = replace(settings, max_data_gb=min(settings.max_data_gb or _MOST_GB, _MOST_GB))
    phrases = count_sample(Sample(sources, reading, smaller, workers), settings, workers, phrases=True)
    first = len(vocabulary.ids)
    # If the first stage ran out of pairs, the share still holds for the vocabulary that there is.
    more = min(
        settings.vocab_size - first, round(first * settings.multiword_share / (1 - settings.multiword_share)) + 1
    )
    with report.progress("Learning merges across words", more) as advance:
        training.extend(
            vocabulary,
            phrases,
            more,
            phrases=True,
            across_words=True,
            min_frequency=settings.min_frequency,
            workers=workers,
            advance=advance,
        )
    rows = np.flatnonzero(phrases.shares < max(1, 256 * _PHRASES_TO_JUDGE // max(len(phrases), 1)))
    share = _ending_inside_words(vocabulary, first, phrases.words[rows], phrases.counts[rows])
    report.say(
        f"{len(vocabulary.ids) - first:,} tokens span words. In {share:.1%} of their uses one ends inside a word."
    )


def _ending_inside_words(vocabulary: Vocabulary, first: int, phrases: TextBatch, counts: Ints) -> float:
    encoded = Encoder(vocabulary, phrases=True, cache_bits=18).encode(phrases)
    opens = np.array([bytes_of(token).startswith(b" ") for token in vocabulary.ids])
    ends_word = np.append(opens[encoded.ids[1:]], True)
    ends_word[encoded.offsets[1:] - 1] = True
    uses = np.repeat(counts, encoded.lengths) * (encoded.ids >= first)
    return float(uses[~ends_word[: len(uses)]].sum() / max(uses.sum(), 1))
