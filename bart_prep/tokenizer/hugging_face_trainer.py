"""Trains a byte-level BPE with Hugging Face's trainer, for `--backend hf`."""

import os
from collections.abc import Iterator

import msgspec
from tokenizers import Tokenizer, pre_tokenizers, trainers

from bart_prep.base.batch import TextBatch
from bart_prep.base.errors import DataError
from bart_prep.bpe._scanner import Scanner
from bart_prep.bpe.vocabulary import Vocabulary
from bart_prep.corpus.sampling import TrainingText
from bart_prep.settings.tokenizer_settings import TrainSettings
from bart_prep.tokenizer.tokenizer_json import Splitting, list_special_tokens, make_byte_level_spec, read_merges

_LONGEST_WORD = 50_000  # bytes; the trainer's time for a word grows with the square of its length


def train_with_hugging_face(sample: TrainingText, settings: TrainSettings, threads: int) -> Vocabulary:
    """Returns the vocabulary that the `tokenizers` library learns from the sample."""
    os.environ.setdefault("RAYON_NUM_THREADS", str(threads))
    splitting = Splitting(settings.pretokenizer, settings.add_prefix_space)
    untrained = make_byte_level_spec(Vocabulary({}), [], settings.normalize, splitting)
    tokenizer = Tokenizer.from_str(msgspec.json.encode(untrained).decode())
    trainer = trainers.BpeTrainer(
        vocab_size=settings.vocab_size,
        min_frequency=settings.min_frequency,
        special_tokens=list_special_tokens(settings),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    failures: list[BaseException] = []

    def batches() -> Iterator[list[str]]:
        try:
            yield from filter(None, sample.in_order("Counting words", lambda batch: _checked_strings(batch, settings)))
        except BaseException as failure:  # the library would swallow it, and train on the text that it has
            failures.append(failure)

    tokenizer.train_from_iterator(batches(), trainer)
    if failures:
        raise failures[0]
    sample.require_text()
    model = msgspec.json.decode(tokenizer.to_str())["model"]
    return Vocabulary(model["vocab"], read_merges(model))


def _checked_strings(batch: TextBatch, settings: TrainSettings) -> list[str]:
    """Returns the batch's texts, unless one of them has a word that is too long for the trainer."""
    scanner = Scanner(False, False, settings.pretokenizer)
    for words in scanner.split(batch[batch.lengths > _LONGEST_WORD]):
        longest = max(words, key=len)
        if len(longest) > _LONGEST_WORD:
            raise DataError(
                f"The corpus has a word of {len(longest):,} bytes, starting {longest[:20].decode(errors='ignore')!r}, "
                "on which Hugging Face's trainer would stall. Use --backend builtin, which gives the same tokenizer."
            )
    return batch.to_strings()
