"""The `extend-tokenizer` step: BPE training goes on where it stopped, on other text.

New merges rank after all old ones and new tokens follow the last id, so a new token is always a run of old tokens.
"""

import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bart_prep.base import report
from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.manifest import FileRecord, record_file
from bart_prep.base.output import Draft, lock_folder
from bart_prep.base.paths import PathLike, Paths
from bart_prep.base.steps import Step, Unit
from bart_prep.base.workers import Workers
from bart_prep.bpe.bpe_training import Trainer
from bart_prep.bpe.vocabulary import Vocabulary
from bart_prep.bpe.word_counting import WordCounts
from bart_prep.corpus.read_counts import total_counts
from bart_prep.corpus.sampling import Sample
from bart_prep.corpus.sources import Corpus
from bart_prep.settings.corpus_settings import ReadSettings
from bart_prep.settings.declaration import recorded_settings
from bart_prep.settings.tokenizer_settings import MAX_VOCAB_SIZE, CountSettings, ExtendSettings
from bart_prep.tokenizer import tokenizer_json
from bart_prep.tokenizer.bpe_trainer import count_sample
from bart_prep.tokenizer.byte_level import ByteLevelTokenizer, obstacle
from bart_prep.tokenizer.loading import files_of, load_tokenizer, tokenizer_output
from bart_prep.tokenizer.resizing import MASK, json_files, usage_of
from bart_prep.tokenizer.tokenizer_json import Splitting
from bart_prep.tokenizer.train_tokenizer import Trained

_MANY_MARKS = 0.01  # of the text's bytes. Hindi and Tamil have over a third.
_MOST_WORDS = 10_000


def extend_tokenizer(
    tokenizer: PathLike,
    corpus: Paths,
    output_dir: PathLike,
    *,
    add: int,
    settings: ExtendSettings | None = None,
    reading: ReadSettings | None = None,
    threads: int | None = None,
) -> Path:
    """Learns `add` more tokens from a corpus, and keeps every old id. Returns the new tokenizer's folder."""
    folder, old = Path(output_dir), load_extensible(tokenizer)
    room = MAX_VOCAB_SIZE - len(old.token_list.tokens)
    if not isinstance(add, int) or not 1 <= add <= room:
        raise UsageError(f"--add must be from 1 to {room}, not {add!r}.")
    with Workers(threads) as workers, lock_folder(folder), Corpus(corpus, reading or ReadSettings(), folder) as text:
        Extend(old, text, folder, add, settings or ExtendSettings()).run(workers)
    return folder


def load_extensible(name: PathLike) -> ByteLevelTokenizer:
    tokenizer = load_tokenizer(name)
    if isinstance(tokenizer, ByteLevelTokenizer):
        return tokenizer
    spec = getattr(tokenizer, "spec", None)
    cause = obstacle(spec | {"added_tokens": []}) if spec else "it is SentencePiece"
    if spec and not cause:  # added tokens stay as they are, and only keep the compiled encoder from being exact
        extensible = ByteLevelTokenizer(spec, tokenizer.path, tokenizer.digest)
        extensible.token_list, extensible.special = tokenizer.token_list, tokenizer.special
        return extensible
    raise DataError(
        f"{tokenizer.path} cannot be extended, because {cause}. "
        "Extending needs a plain byte-level BPE, such as BART's or what train-tokenizer makes by default."
    )


class Extended(Trained):
    added: int
    characters: int
    tokens_before: int
    tokens_after: int
    switched: bool = False  # from GPT-2's pattern to `marks`


class Extend(Step[Unit, Extended]):
    name, result_type, method_version = "extend-tokenizer", Extended, 2

    def __init__(
        self, old: ByteLevelTokenizer, corpus: Corpus, folder: Path, add: int, settings: ExtendSettings
    ) -> None:
        self._old, self._corpus, self._folder, self._add, self._settings = old, corpus, folder, add, settings
        self._old_files = list(files_of(old.path).values())

    def plan_units(self) -> list[Unit]:
        output = tokenizer_output(self._folder)
        inputs, settings = self._corpus.fingerprint(output)
        settings |= recorded_settings(self._settings) | {"add": self._add}
        return [Unit(name=self.name, output=output, settings=settings, inputs=[*self._old_files, *inputs])]

    def write(
        self, unit: Unit, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[Extended, list[FileRecord]]:
        old, corpus, folder, settings = self._old, self._corpus, self._folder, self._settings
        vocabulary = whole_vocabulary(old)
        # dict.txt ends with <mask> where the tokenizer has none, and that row has to stay where it is.
        vocabulary.ids.setdefault(MASK, len(old.token_list.tokens))
        unit.output.refuse_overwrite(files_with(old, vocabulary, old.splitting))

        first, sample = len(vocabulary.ids), Sample(corpus.files, corpus.reading, settings, workers)
        splitting = old.splitting
        words = self._words(sample, splitting, workers)
        if splitting.pretokenizer == "gpt2" and _has_many_marks(words):
            splitting = splitting._replace(pretokenizer="marks")
            words = self._words(sample, splitting, workers)
        sample.require_text()
        trainer = Trainer.continuing(
            vocabulary,
            words,
            self._add,
            pretokenizer=splitting.pretokenizer,
            phrases=False,
            min_frequency=settings.min_frequency,
            workers=workers,
        )
        del words
        trainer.learn()

        files = files_with(old, vocabulary, splitting)
        new = ByteLevelTokenizer(tokenizer_json.parse_json(files["tokenizer.json"], folder), folder, "")
        before, after = usage_of(sample, old, new)
        for name, content in files.items():
            draft.write(name, content)
        result = Extended(
            **sample.counts().as_fields(),
            sampled_bytes=sample.text_bytes,
            vocab_size=len(vocabulary.ids),
            added=len(vocabulary.ids) - first,
            characters=before.characters,
            tokens_before=before.tokens,
            tokens_after=after.tokens,
            switched=splitting != old.splitting,
        )
        return result, [record_file(path, folder) for path in self._old_files] + sample.records(folder)

    def _words(self, sample: Sample, splitting: Splitting, workers: Workers) -> WordCounts:
        """Words, even where old tokens span words: a merge learned from phrases could start in the middle of one."""
        named: dict[str, Any] = {"normalize": self._old.normalize, "pretokenizer": splitting.pretokenizer}
        settings = CountSettings(**named, add_prefix_space=splitting.prefix_space)
        return count_sample(sample, settings, workers).at_least(self._settings.min_word_count)

    def conclude(self, units: Sequence[Unit], results: Sequence[Extended]) -> None:
        if not results:
            report.say(f"The tokenizer in {self._folder} is up to date.")
        [result] = results or [finished.result for finished in self.results()]
        if result.switched:
            report.say(
                "GPT-2's pattern ends a word at every combining mark, and this text has many. So the new tokenizer "
                "has the pre-tokenizer marks. Old ids stay, and text without marks is cut as before."
            )
        if result.added < self._add:
            report.warn(
                f"The corpus is too small for {self._add} more tokens: it gave {result.added}. "
                "Give more text, or ask for fewer."
            )
        before, after = (result.characters / max(tokens, 1) for tokens in (result.tokens_before, result.tokens_after))
        report.say(
            f"{self._folder} has {result.vocab_size:,} tokens, {result.added:,} of them newly learned. "
            f"Characters per token on the {report.format_size(result.sampled_bytes)} that it learned from: "
            f"{before:.3f} before, {after:.3f} after.{total_counts([result]).describe_losses()}"
        )


def _has_many_marks(words: WordCounts) -> bool:
    """Under GPT-2's pattern marks are words of their own. Few of those are distinct, so the frequent words tell."""
    rows = np.flatnonzero(words.counts > words.counts.sum() // _MOST_WORDS)
    marks = 0
    for word, count in zip(words.words[rows].to_bytes(), words.counts[rows].tolist(), strict=True):
        found = (one for one in word.decode(errors="ignore") if unicodedata.category(one)[0] == "M")
        marks += count * len("".join(found).replace("\ufe0f", "").encode())  # that one follows emoji
    return marks > _MANY_MARKS * int(np.dot(words.words.lengths, words.counts))


def whole_vocabulary(tokenizer: ByteLevelTokenizer) -> Vocabulary:
    """A copy that holds the added tokens too, since `tokenizers` renumbers those that are not in the model."""
    ids = {token: id for id, token in enumerate(tokenizer.token_list.tokens) if token is not None}
    return Vocabulary(ids, list(tokenizer.vocabulary.merges))


def files_with(old: ByteLevelTokenizer, vocabulary: Vocabulary, splitting: Splitting) -> dict[str, bytes]:
    """The files of a tokenizer that is `old` in all but its vocabulary, and perhaps how it cuts words."""
    changed = {} if splitting == old.splitting else {"pre_tokenizer": tokenizer_json.pre_tokenizer_spec(splitting)}
    model = {"vocab": vocabulary.ids, "merges": vocabulary.merges}
    return json_files(old.spec | changed, old.path, vocabulary.ids, model)
