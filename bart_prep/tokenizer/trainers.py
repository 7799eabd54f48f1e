"""From a sample of text, or from its word counts, to a tokenizer's files, by whichever trainer the settings name."""

from collections.abc import Sequence
from dataclasses import dataclass

from bart_prep.base import report
from bart_prep.base.errors import UsageError
from bart_prep.base.workers import Workers
from bart_prep.bpe.vocabulary import Vocabulary
from bart_prep.bpe.word_counting import WordCounts
from bart_prep.corpus.sampling import TrainingText
from bart_prep.settings.tokenizer_settings import CountSettings, TrainSettings
from bart_prep.tokenizer import bpe_trainer, tokenizer_json

_BYTE_LEVEL_FILES = ("tokenizer.json", "vocab.json", "merges.txt", "tokenizer_config.json")


@dataclass(frozen=True)
class Learned:
    files: dict[str, bytes]
    vocab_size: int


def count_sample(sample: TrainingText, settings: CountSettings, workers: Workers) -> WordCounts:
    """What `learn_from_counts` needs. The counts of several parts of a sample add up."""
    if settings.model_type == "unigram":
        from bart_prep.tokenizer import unigram_trainer

        return unigram_trainer.count_sample(sample, settings, workers)
    return bpe_trainer.count_sample(sample, settings, workers)


def learn(sample: TrainingText, settings: TrainSettings, workers: Workers) -> Learned:
    if settings.backend == "sentencepiece":
        from bart_prep.tokenizer.sentencepiece_trainer import train_with_sentencepiece

        return _announced(Learned(*train_with_sentencepiece(sample, settings)), settings)
    if settings.backend == "hf":
        from bart_prep.tokenizer.hugging_face_trainer import train_with_hugging_face

        vocabulary = train_with_hugging_face(sample, settings, workers.threads)
        sample.require_text()
        return _announced(_byte_level(vocabulary, settings), settings)
    counts = [count_sample(sample, settings, workers)]
    sample.require_text()
    return learn_from_counts(counts.pop(), sample, settings, workers)  # so that the trainer can free them


def learn_from_counts(counts: WordCounts, sample: TrainingText, settings: TrainSettings, workers: Workers) -> Learned:
    """The sample is read only for tokens that span words."""
    if settings.model_type == "unigram":
        from bart_prep.tokenizer.unigram_trainer import learn_pieces

        return _announced(Learned(*learn_pieces(counts, settings, workers)), settings)
    trainer = bpe_trainer.trainer_for(counts, settings, workers)
    del counts
    vocabulary = trainer.learn()
    if settings.multiword_share:
        from bart_prep.tokenizer.bpe_trainer import add_multiword_tokens

        add_multiword_tokens(vocabulary, sample, settings, workers)
    return _announced(_byte_level(vocabulary, settings), settings)


def check_size(settings: TrainSettings) -> None:
    smallest = len(Vocabulary.initial(tokenizer_json.special_tokens_of(settings.preset, settings.special_token)).ids)
    if settings.vocab_size < smallest:
        raise UsageError(
            f"--vocab-size {settings.vocab_size} is smaller than the alphabet: the 256 bytes and the special tokens "
            f"need {smallest}. Ask for at least that; 32000 is usual."
        )


def file_names(settings: TrainSettings) -> Sequence[str]:
    if settings.backend == "sentencepiece" or settings.model_type == "unigram":
        from bart_prep.tokenizer import piece_models

        return piece_models.file_names(settings)
    return _BYTE_LEVEL_FILES


def _byte_level(vocabulary: Vocabulary, settings: TrainSettings) -> Learned:
    special, prefix_space = (
        tokenizer_json.special_tokens_of(settings.preset, settings.special_token),
        settings.add_prefix_space,
    )
    for left, right in vocabulary.merges if settings.special_token else ():
        if left + right in special:
            report.warn(
                f"The corpus often spells the special token {left + right}, so a merge gives its id to ordinary text. "
                "A name in angle brackets, such as <name>, is never merged."
            )
    splitting = tokenizer_json.Splitting(settings.pretokenizer, prefix_space, settings.multiword_share > 0)
    content = tokenizer_json.new_spec(vocabulary, special, settings.normalize, splitting)
    files = tokenizer_json.byte_level_files(
        content, tokenizer_json.new_config(tokenizer_json.PRESETS[settings.preset], special, prefix_space)
    )
    return Learned(files, len(vocabulary.ids))


def _announced(learned: Learned, settings: TrainSettings) -> Learned:
    if learned.vocab_size < settings.vocab_size:
        report.warn(
            f"The corpus is too small for {settings.vocab_size} tokens: the vocabulary stopped at "
            f"{learned.vocab_size}. Give more text, or ask for fewer."
        )
    return learned
