"""The `train-tokenizer` step."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from bart_prep.base import report
from bart_prep.base.manifest import Manifest
from bart_prep.base.options import pick, recorded
from bart_prep.base.output import taking_turns
from bart_prep.base.paths import PathLike, Paths, as_list
from bart_prep.base.workers import Workers
from bart_prep.corpus.read.files import InputFile, opened
from bart_prep.corpus.read.reader import Tally
from bart_prep.corpus.sampling import Sample
from bart_prep.settings.reading import ReadSettings
from bart_prep.settings.training import TrainSettings
from bart_prep.tokenizer.kinds.loading import tokenizer_output
from bart_prep.tokenizer.train.learning import check_size, file_names, learn, learn_from_counts
from bart_prep.tokenizer.train.saved_counts import SavedCounts, added_up


def train_tokenizer(
    corpus: Paths,
    output_dir: PathLike,
    *,
    settings: TrainSettings | None = None,
    reading: ReadSettings | None = None,
    word_counts: Paths = (),
    threads: int | None = None,
) -> Path:
    """Trains a tokenizer on a corpus. Returns the folder that holds it.

    With `word_counts`, folders from `count_words`, the corpus may be `[]`. Settings must then be those of the counts.
    """
    folder = Path(output_dir)
    if as_list(word_counts):
        saved = SavedCounts.at(word_counts)
        reading = reading or pick(ReadSettings, saved.settings)
        settings = settings or pick(TrainSettings, saved.settings)
        corpus_files = opened(corpus, folder) if as_list(corpus) else nullcontext(list[InputFile]())
        with Workers(threads) as workers, taking_turns(folder), corpus_files as sources:
            _train_from_counts(saved, sources, folder, reading, settings, workers)
        return folder
    with Workers(threads) as workers, taking_turns(folder), opened(corpus, folder) as sources:
        train(sources, folder, reading or ReadSettings(), settings or TrainSettings(), workers)
    return folder


def trained(
    sources: Sequence[InputFile], folder: Path, reading: ReadSettings, settings: TrainSettings
) -> Manifest | None:
    """The manifest, if the folder holds this tokenizer already."""
    output = tokenizer_output(folder)
    settings = as_recorded(settings, output.manifest())
    return output.current(recorded(reading, settings), [source.path for source in sources])


def as_recorded(settings: TrainSettings, manifest: Manifest | None) -> TrainSettings:
    """With the manifest's seed if all the text was read, since the seed then played no part."""
    if manifest and manifest.counts.get("sampled_bytes") == manifest.counts.get("text_bytes", -1):
        return replace(settings, seed=manifest.settings.get("seed", 0))
    return settings


def train(
    sources: Sequence[InputFile], folder: Path, reading: ReadSettings, settings: TrainSettings, workers: Workers
) -> None:
    check_size(settings)
    if trained(sources, folder, reading, settings):
        report.say(f"The tokenizer in {folder} is up to date.")
        return
    output, inputs = tokenizer_output(folder), [source.path for source in sources]
    output.check_free(file_names(settings), inputs)
    sample = Sample(sources, reading, settings, workers)
    learned = learn(sample, settings, workers)
    counts: dict[str, Any] = sample.tally().to_counts() | {
        "sampled_bytes": sample.text_bytes,
        "vocab_size": learned.vocab_size,
    }
    with output.writing(inputs) as draft:
        for name, content in learned.files.items():
            draft.write(name, content)
        draft.commit(recorded(reading, settings), sample.records(folder), counts)
    announce(folder, counts, settings)


def _train_from_counts(
    saved: SavedCounts,
    sources: Sequence[InputFile],
    folder: Path,
    reading: ReadSettings,
    settings: TrainSettings,
    workers: Workers,
) -> None:
    """The manifest names the corpus that was counted, so it is the one that `train` would write."""
    check_size(settings)
    saved.require_fit(sources, reading, settings)
    output, inputs, recipe = tokenizer_output(folder), saved.records(folder), recorded(reading, settings)
    if len(saved.folders) > 1:  # each drew its own sample
        recipe["samples"] = [len(manifest.inputs) for _, manifest in saved.folders]
    known = output.manifest()
    same_corpus = known and [file.xxh3 for file in known.inputs] == [file.xxh3 for file in inputs]
    if known and same_corpus and known.settings == recipe and output.whole(known):
        report.say(f"The tokenizer in {folder} is up to date.")
        return
    output.check_free(file_names(settings), [source.path for source in sources])
    sample = Sample(sources, reading, settings, workers)
    learned = learn_from_counts(added_up(saved.folders, workers), sample, settings, workers)
    counts = saved.tally() | {"vocab_size": learned.vocab_size}
    with output.writing() as draft:
        for name, content in learned.files.items():
            draft.write(name, content)
        draft.commit(recipe, inputs, counts)
    announce(folder, counts, settings)


def announce(folder: Path, counts: dict[str, Any], settings: TrainSettings) -> None:
    size, used, total = counts["vocab_size"], counts["sampled_bytes"], counts["text_bytes"]
    text = f"all {report.size_text(total)}"
    if used < total:
        text = f"a sample of {report.size_text(used)} ({used / total:.1%}) of the {report.size_text(total)}"
    report.say(f"Wrote {size:,} tokens to {folder}, learned from {text} of text.{Tally.total([counts]).losses()}")
