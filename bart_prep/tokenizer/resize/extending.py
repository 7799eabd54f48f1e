"""The `extend-tokenizer` step: BPE training goes on where it stopped, on other text.

New merges rank after all old ones and new tokens follow the last id, so a new token is always a run of old tokens.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bart_prep.base import report
from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.manifest import record_of
from bart_prep.base.options import recorded
from bart_prep.base.output import taking_turns
from bart_prep.base.paths import PathLike, Paths
from bart_prep.base.workers import Workers
from bart_prep.bpe.training import Trainer
from bart_prep.bpe.vocabulary import Vocabulary
from bart_prep.corpus.read.files import InputFile, opened
from bart_prep.corpus.read.reader import Tally
from bart_prep.corpus.sampling import Sample
from bart_prep.settings.extending import ExtendSettings
from bart_prep.settings.reading import ReadSettings
from bart_prep.settings.training import MAX_VOCAB_SIZE, CountSettings
from bart_prep.tokenizer.kinds import tokenizer_json
from bart_prep.tokenizer.kinds.byte_level import ByteLevelTokenizer, obstacle
from bart_prep.tokenizer.kinds.loading import files_of, load_tokenizer, tokenizer_output
from bart_prep.tokenizer.resize.rewriting import MASK, json_files
from bart_prep.tokenizer.resize.usage import usage_of
from bart_prep.tokenizer.train.builtin_bpe import count_sample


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
    with Workers(threads) as workers, taking_turns(folder), opened(corpus, folder) as sources:
        counts = _extend(old, sources, folder, add, reading or ReadSettings(), settings or ExtendSettings(), workers)
    _announce(folder, counts, add)
    return folder


def load_extensible(name: PathLike) -> ByteLevelTokenizer:
    tokenizer = load_tokenizer(name)
    if isinstance(tokenizer, ByteLevelTokenizer):
        return tokenizer
    content = getattr(tokenizer, "spec", None)
    raise DataError(
        f"{tokenizer.path} cannot be extended, because {obstacle(content) if content else 'it is SentencePiece'}. "
        "Extending needs a plain byte-level BPE, such as BART's or what train-tokenizer makes by default."
    )


def _extend(
    old: ByteLevelTokenizer,
    sources: Sequence[InputFile],
    folder: Path,
    add: int,
    reading: ReadSettings,
    settings: ExtendSettings,
    workers: Workers,
) -> dict[str, Any]:
    output, record = tokenizer_output(folder), recorded(reading, settings) | {"add": add}
    old_files = list(files_of(old.path).values())
    inputs = [*old_files, *(source.path for source in sources)]
    if manifest := output.current(record, inputs):
        report.say(f"The tokenizer in {folder} is up to date.")
        return manifest.counts
    vocabulary = whole_vocabulary(old)
    # dict.txt ends with <mask> where the tokenizer has none, and that row has to stay where it is.
    vocabulary.ids.setdefault(MASK, len(old.token_list.tokens))
    output.check_free(files_with(old, vocabulary), inputs)

    first, sample = len(vocabulary.ids), Sample(sources, reading, settings, workers)
    splitting: dict[str, Any] = {"normalize": old.normalize, "pretokenizer": old.pretokenizer}
    splitting["add_prefix_space"] = old.prefix_space
    # Words, even where old tokens span words: a merge learned from phrases could start in the middle of one.
    words = count_sample(sample, CountSettings(**splitting), workers).at_least(settings.min_word_count)
    sample.require_text()
    trainer = Trainer.continuing(
        vocabulary,
        words,
        add,
        pretokenizer=old.pretokenizer,
        phrases=False,
        min_frequency=settings.min_frequency,
        workers=workers,
    )
    del words
    trainer.learn()

    files = files_with(old, vocabulary)
    new = ByteLevelTokenizer(tokenizer_json.parse_json(files["tokenizer.json"], folder), folder, "")
    before, after = usage_of(sample, old, new)
    counts: dict[str, Any] = {"characters": before.characters, "tokens_before": before.tokens}
    counts |= {"tokens_after": after.tokens} | sample.tally().to_counts()
    counts |= {"sampled_bytes": sample.text_bytes, "vocab_size": len(vocabulary.ids)}
    counts["added"] = len(vocabulary.ids) - first
    with output.writing(inputs) as draft:
        for name, content in files.items():
            draft.write(name, content)
        records = [record_of(path, folder) for path in old_files] + sample.records(folder)
        return draft.commit(record, records, counts).counts


def whole_vocabulary(tokenizer: ByteLevelTokenizer) -> Vocabulary:
    """A copy that holds the added tokens too, since `tokenizers` renumbers those that are not in the model."""
    ids = {token: id for id, token in enumerate(tokenizer.token_list.tokens) if token is not None}
    return Vocabulary(ids, list(tokenizer.vocabulary.merges))


def files_with(old: ByteLevelTokenizer, vocabulary: Vocabulary) -> dict[str, bytes]:
    """The files of a tokenizer that is `old` in all but its vocabulary."""
    return json_files(old.spec, old.path, vocabulary.ids, {"vocab": vocabulary.ids, "merges": vocabulary.merges})


def _announce(folder: Path, counts: dict[str, Any], add: int) -> None:
    if counts["added"] < add:
        report.warn(
            f"The corpus is too small for {add} more tokens: it gave {counts['added']}. "
            "Give more text, or ask for fewer."
        )
    before, after = (counts["characters"] / max(counts[name], 1) for name in ("tokens_before", "tokens_after"))
    report.say(
        f"{folder} has {counts['vocab_size']:,} tokens, {counts['added']:,} of them newly learned. "
        f"Characters per token on the {report.size_text(counts['sampled_bytes'])} that it learned from: "
        f"{before:.3f} before, {after:.3f} after.{Tally.total([counts]).losses()}"
    )
