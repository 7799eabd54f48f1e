"""Trains a byte-level BPE with the built-in trainer.

With `--multiword-share` there is a second stage, which learns tokens that span words. For that the text is cut into
phrases, inside which no sentence ends. Each phrase is encoded with the first stage's merges, and BPE goes on from
there, with only those pairs that begin at the start of a word and reach into another word.
"""

import unicodedata

import numpy as np

from bart_prep.base import report
from bart_prep.base.workers import Workers
from bart_prep.bpe.bpe_encoding import ByteLevelEncoder
from bart_prep.bpe.bpe_training import MergeTrainer
from bart_prep.bpe.vocabulary import Vocabulary, token_to_bytes
from bart_prep.bpe.word_counting import WordCounts
from bart_prep.corpus._lines import BLANK, classify_texts
from bart_prep.corpus.sampling import TrainingText
from bart_prep.settings.tokenizer_settings import TrainSettings
from bart_prep.tokenizer.word_tables import count_sample

PHRASE_SAMPLE_GB = 0.1  # phrases seldom repeat, so their table grows with the text: this bounds the memory
_PHRASES_TO_MEASURE = 200_000  # roughly how many are encoded to see where the new tokens end


def add_multiword_tokens(
    vocabulary: Vocabulary, sample: TrainingText, settings: TrainSettings, workers: Workers
) -> None:
    """Runs the second stage, which adds tokens that span words to the vocabulary, and tells the user how it went."""
    phrases = _multiword_phrases(count_sample(sample.at_most(PHRASE_SAMPLE_GB), settings, workers, phrases=True))
    first_new_id = len(vocabulary.ids)
    wanted_share = settings.multiword_share
    # If the first stage ran out of pairs, the share applies to the smaller vocabulary that results.
    wanted = min(settings.vocab_size - first_new_id, round(first_new_id * wanted_share / (1 - wanted_share)) + 1)
    MergeTrainer.from_vocabulary(
        vocabulary,
        phrases,
        wanted,
        pretokenizer=settings.pretokenizer,
        phrases=True,
        min_frequency=settings.min_frequency,
        workers=workers,
    ).learn("Learning merges across words")

    added = len(vocabulary.ids) - first_new_id
    if added:
        inside = _share_ending_inside_words(vocabulary, first_new_id, phrases, settings.pretokenizer)
        report.say(f"{added:,} tokens span words. In {inside:.1%} of their uses one ends inside a word.")
    share = added / len(vocabulary.ids)
    if share < wanted_share - 0.01:
        cause = "the bytes and special tokens leave no room for more. Raise --vocab-size"
        if added < wanted:
            cause = "too few words in the text follow each other with just a space between. Lower --multiword-share"
        report.warn(f"Only {share:.1%} of the tokens span words: {cause}.")


def _multiword_phrases(phrases: WordCounts) -> WordCounts:
    """Leaves out single words, which have nothing to merge, and white space, whose merges would span no words."""
    texts = phrases.words
    spaces = np.flatnonzero(texts.data == ord(" "))
    has_inner_space = np.searchsorted(spaces, texts.ends) > np.searchsorted(spaces, texts.starts + 1)
    rows = np.flatnonzero(has_inner_space & (classify_texts(texts, True) != BLANK))
    return WordCounts(texts[rows].compact(), phrases.counts[rows], phrases.buckets[rows])


def _share_ending_inside_words(
    vocabulary: Vocabulary, first_new_id: int, phrases: WordCounts, pretokenizer: str
) -> float:
    """Returns the share of the new tokens' uses in which the next token goes on with the same word."""
    # A phrase's bucket is a byte of its hash, so these rows do not depend on the order of the table.
    rows = np.flatnonzero(phrases.buckets < max(1, 256 * _PHRASES_TO_MEASURE // len(phrases)))
    encoder = ByteLevelEncoder(vocabulary, phrases=True, pretokenizer=pretokenizer, cache_bits=18)
    encoded = encoder.encode(phrases.words[rows])
    first_characters = (token_to_bytes(token).decode(errors="surrogateescape")[0] for token in vocabulary.ids)
    starts_with_space_or_sign = np.array([unicodedata.category(first)[0] in "ZPS" for first in first_characters])
    ends_word = np.append(starts_with_space_or_sign[encoded.ids[1:]], True)
    ends_word[encoded.offsets[1:] - 1] = True
    uses = np.where(encoded.ids >= first_new_id, np.repeat(phrases.counts[rows], encoded.lengths), 0)
    return float(uses[~ends_word[: len(uses)]].sum() / max(uses.sum(), 1))
