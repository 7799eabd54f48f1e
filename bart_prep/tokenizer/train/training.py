"""The `train-tokenizer` step."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from bart_prep.base import report
from bart_prep.base.folders import taking_turns
from bart_prep.base.manifest import FileRecord
from bart_prep.base.options import pick, recorded
from bart_prep.base.output import Draft
from bart_prep.base.paths import PathLike, Paths, as_list
from bart_prep.base.steps.step import Step, Unit
from bart_prep.base.workers import Workers
from bart_prep.corpus.accounts import total
from bart_prep.corpus.corpus import Corpus
from bart_prep.corpus.read.files import InputFile, opened
from bart_prep.corpus.sampling import Sample
from bart_prep.settings.reading import ReadSettings
from bart_prep.settings.training import TrainSettings
from bart_prep.tokenizer.kinds.loading import tokenizer_output
from bart_prep.tokenizer.train import multiword
from bart_prep.tokenizer.train.counting import AddUp, Sampled
from bart_prep.tokenizer.train.learning import Learned, check_size, file_names, learn, learn_from_counts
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
        with Workers(threads) as workers, taking_turns(folder), corpus_files as files:
            TrainFromCounts(saved, files, reading, folder, settings).run(workers)
        return folder
    with Workers(threads) as workers, taking_turns(folder), Corpus(corpus, reading or ReadSettings(), folder) as text:
        Train(text, folder, settings or TrainSettings()).run(workers)
    return folder


class Trained(Sampled):
    vocab_size: int


class _Training(Step[Unit, Trained]):
    name, result_type = "tokenizer", Trained

    def __init__(self, folder: Path, settings: TrainSettings) -> None:
        check_size(settings)
        self.folder, self.settings, self.output = folder, settings, tokenizer_output(folder)

    def prepare(self, units: Sequence[Unit], workers: Workers) -> None:
        self.output.check_free(file_names(self.settings), units[0].paths)

    def conclude(self, units: Sequence[Unit], results: Sequence[Trained]) -> None:
        if not results:
            report.say(f"The tokenizer in {self.folder} is up to date.")
        for one in results:
            used, text = one.sampled_bytes, report.size_text(one.text_bytes)
            part = f"a sample of {report.size_text(used)} ({used / max(one.text_bytes, 1):.1%}) of the"
            report.say(
                f"Wrote {one.vocab_size:,} tokens to {self.folder}, learned from "
                f"{part if used < one.text_bytes else 'all'} {text} of text.{total([one]).losses()}"
            )

    def _from_counts(
        self, saved: SavedCounts, sample: Sample, draft: Draft, workers: Workers
    ) -> tuple[Trained, list[FileRecord]]:
        """The manifest names the corpus that was counted, so it is the one that training on the text would write."""
        learned = learn_from_counts(added_up(saved.folders, workers), sample, self.settings, workers)
        return Trained(**saved.tally(), vocab_size=_written(learned, draft)), saved.records(self.folder)


class Train(_Training):
    """On a corpus. `counts` is the step that has counted its words, if tasks have shared that work."""

    def __init__(self, corpus: Corpus, folder: Path, settings: TrainSettings, counts: AddUp | None = None) -> None:
        super().__init__(folder, settings)
        self._corpus, self._counts = corpus, counts
        self.follows = [counts] if counts else []

    def units(self) -> list[Unit]:
        inputs, settings = self._corpus.fingerprint(self.output)
        unit = Unit(name=self.name, output=self.output, settings=settings | recorded(self.settings), inputs=inputs)
        if (earlier := self.typed(self.output.manifest())) and self._read_all(earlier.result):
            seeded = replace(self.settings, seed=earlier.manifest.settings.get("seed", 0))
            same = replace(unit, settings=settings | recorded(seeded))
            if seeded != self.settings and self.output.made_from(self.recorded(same), inputs):
                return [same]
        return [unit]

    def write(
        self, unit: Unit, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[Trained, list[FileRecord]]:
        sample = Sample(self._corpus.files, self._corpus.reading, self.settings, workers)
        if self._counts:
            saved = SavedCounts([(self._counts.folder, self._counts.results()[0].manifest)])
            return self._from_counts(saved, sample, draft, workers)
        size = _written(learn(sample, self.settings, workers), draft)
        result = Trained(**sample.tally().to_counts(), sampled_bytes=sample.text_bytes, vocab_size=size)
        return result, sample.records(self.folder)

    def _read_all(self, trained: Trained) -> bool:
        """Whether every stage of the training read all the text, so that the seed played no part."""
        phrases_fit = not self.settings.multiword_share or trained.text_bytes <= multiword.PHRASE_SAMPLE_GB * 1e9
        return trained.sampled_bytes == trained.text_bytes and phrases_fit


class TrainFromCounts(_Training):
    """On what the user has saved with `count-words`. There need be no files."""

    def __init__(
        self,
        saved: SavedCounts,
        files: Sequence[InputFile],
        reading: ReadSettings,
        folder: Path,
        settings: TrainSettings,
    ) -> None:
        super().__init__(folder, settings)
        saved.require_fit(files, reading, settings)
        self._saved, self._files, self._reading = saved, files, reading

    def units(self) -> list[Unit]:
        manifests, settings = [manifest for _, manifest in self._saved.folders], recorded(self._reading, self.settings)
        if (method := max(manifest.settings.get("reading_method", 1) for manifest in manifests)) > 1:
            settings["reading_method"] = method
        if len(manifests) > 1:  # each drew its own sample
            settings["samples"] = [len(manifest.inputs) for manifest in manifests]
        inputs = [file.path for file in self._files] or self._saved.records(self.folder)
        return [Unit(name=self.name, output=self.output, settings=settings, inputs=inputs)]

    def write(
        self, unit: Unit, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[Trained, list[FileRecord]]:
        sample = Sample(self._files, self._reading, self.settings, workers)
        return self._from_counts(self._saved, sample, draft, workers)


def _written(learned: Learned, draft: Draft) -> int:
    for name, content in learned.files.items():
        draft.write(name, content)
    return learned.vocab_size
