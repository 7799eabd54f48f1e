"""Training a byte-level BPE with the built-in trainer.

The second stage of training: tokens that span words.

The text is cut into phrases, inside which no sentence ends. Each is encoded with the first stage's merges,
and BPE goes on from there, with only those pairs that start at a word's start and reach into another word.
"""

import unicodedata

import numpy as np

from bart_prep.base import report
from bart_prep.base.batch import IdBatch, Ints
from bart_prep.base.workers import Workers
from bart_prep.bpe.bpe_encoding import Encoder
from bart_prep.bpe.bpe_training import Trainer
from bart_prep.bpe.vocabulary import Vocabulary, bytes_of
from bart_prep.bpe.word_counting import WordCounter, WordCounts
from bart_prep.corpus.sampling import TrainingText
from bart_prep.settings.tokenizer_settings import CountSettings, TrainSettings
from bart_prep.tokenizer.byte_level import normalized
from bart_prep.tokenizer.tokenizer_json import special_tokens_of


def count_sample(
    sample: TrainingText, settings: CountSettings, workers: Workers, *, phrases: bool = False
) -> WordCounts:
    counter = WordCounter(prefix_space=settings.add_prefix_space, phrases=phrases, pretokenizer=settings.pretokenizer)
    label = "Counting phrases" if phrases else "Counting words"
    sample.feed(label, lambda batch: counter.add(normalized(batch, settings.normalize)))
    return counter.finish(workers)


def trainer_for(counts: WordCounts, settings: TrainSettings, workers: Workers) -> Trainer:
    """It learns the vocabulary, less the share that is kept for tokens that span words."""
    vocabulary = Vocabulary.initial(special_tokens_of(settings.preset, settings.special_token))
    size = settings.vocab_size - round(settings.vocab_size * settings.multiword_share)
    counts = counts.at_least(settings.min_word_count)
    return Trainer.starting(vocabulary, counts, size, min_frequency=settings.min_frequency, workers=workers)


PHRASE_SAMPLE_GB = 0.1  # phrases seldom repeat, so their table grows with the text: this bounds the memory
_PHRASES_TO_JUDGE = 200_000
_WHITE_SPACE_LEADS = list(b"\t\n\v\f\r \xc2\xe1\xe2\xe3")  # the bytes that white space can start with in UTF-8


def add_multiword_tokens(
    vocabulary: Vocabulary, sample: TrainingText, settings: TrainSettings, workers: Workers
) -> None:
    phrases = _of_several_words(count_sample(sample.at_most(PHRASE_SAMPLE_GB), settings, workers, phrases=True))
    first = len(vocabulary.ids)
    # If the first stage ran out of pairs, the share still holds for the vocabulary that there is.
    more = min(
        settings.vocab_size - first, round(first * settings.multiword_share / (1 - settings.multiword_share)) + 1
    )
    Trainer.continuing(
        vocabulary,
        phrases,
        more,
        pretokenizer=settings.pretokenizer,
        phrases=True,
        min_frequency=settings.min_frequency,
        workers=workers,
    ).learn("Learning merges across words")
    added = len(vocabulary.ids) - first
    if added:
        rows = np.flatnonzero(phrases.buckets < max(1, 256 * _PHRASES_TO_JUDGE // len(phrases)))
        encoder = Encoder(vocabulary, phrases=True, pretokenizer=settings.pretokenizer, cache_bits=18)
        inside = _ending_inside_words(vocabulary, first, encoder.encode(phrases.words[rows]), phrases.counts[rows])
        report.say(f"{added:,} tokens span words. In {inside:.1%} of their uses one ends inside a word.")
    if (share := added / len(vocabulary.ids)) < settings.multiword_share - 0.01:
        cause = "the bytes and special tokens leave no room for more. Raise --vocab-size"
        if added < more:
            cause = "too few words in the text follow each other with just a space between. Lower --multiword-share"
        report.warn(f"Only {share:.1%} of the tokens span words: {cause}.")


def _of_several_words(phrases: WordCounts) -> WordCounts:
    """Leaves out single words, which have nothing to merge, and white space, whose merges would span no words."""
    words = phrases.words
    spaces = np.flatnonzero(words.data == ord(" "))
    rows = np.flatnonzero(np.searchsorted(spaces, words.ends) > np.searchsorted(spaces, words.starts + 1))
    starts = words.starts[rows]
    maybe_white = np.isin(words.data[starts + (words.data[starts] == ord(" "))], _WHITE_SPACE_LEADS)
    white = [row for row in rows[maybe_white] if words.bytes_at(row).decode().isspace()]
    rows = np.setdiff1d(rows, np.array(white, np.int64), assume_unique=True)
    return WordCounts(words[rows].compact(), phrases.counts[rows], phrases.buckets[rows])


def _ending_inside_words(vocabulary: Vocabulary, first: int, encoded: IdBatch, counts: Ints) -> float:
    firsts = (bytes_of(token).decode(errors="surrogateescape")[0] for token in vocabulary.ids)
    space_or_sign = np.array([unicodedata.category(character)[0] in "ZPS" for character in firsts])
    ends_word = np.append(space_or_sign[encoded.ids[1:]], True)
    ends_word[encoded.offsets[1:] - 1] = True
    uses = np.repeat(counts, encoded.lengths) * (encoded.ids >= first)
    return float(uses[~ends_word[: len(uses)]].sum() / max(uses.sum(), 1))
