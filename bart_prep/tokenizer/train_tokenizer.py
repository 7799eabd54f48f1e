"""The `train-tokenizer` step."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from bart_prep.base import report
from bart_prep.base.manifest import FileRecord
from bart_prep.base.output import Draft, lock_folder
from bart_prep.base.paths import PathLike, Paths, as_list
from bart_prep.base.steps import Step, Unit
from bart_prep.base.workers import Workers
from bart_prep.corpus.files import InputFile, opened
from bart_prep.corpus.read_counts import total_counts
from bart_prep.corpus.sampling import Sample
from bart_prep.corpus.sources import Corpus
from bart_prep.settings.corpus_settings import ReadSettings
from bart_prep.settings.declaration import recorded_settings, settings_from
from bart_prep.settings.tokenizer_settings import TrainSettings
from bart_prep.tokenizer.count_words import Sampled, SavedCounts, added_up
from bart_prep.tokenizer.loading import tokenizer_output
from bart_prep.tokenizer.trainers import Learned, check_size, file_names, learn, learn_from_counts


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
        reading = reading or settings_from(ReadSettings, saved.settings)
        settings = settings or settings_from(TrainSettings, saved.settings)
        corpus_files = opened(corpus, folder) if as_list(corpus) else nullcontext(list[InputFile]())
        with Workers(threads) as workers, lock_folder(folder), corpus_files as files:
            TrainFromCounts(saved, files, reading, folder, settings).run(workers)
        return folder
    with Workers(threads) as workers, lock_folder(folder), Corpus(corpus, reading or ReadSettings(), folder) as text:
        Train(text, folder, settings or TrainSettings()).run(workers)
    return folder


class Trained(Sampled):
    vocab_size: int


class TrainStep(Step[Unit, Trained]):
    name, result_type, verify_checksums = "tokenizer", Trained, True

    def __init__(self, folder: Path, settings: TrainSettings) -> None:
        check_size(settings)
        self.folder, self.settings, self.output = folder, settings, tokenizer_output(folder)

    def prepare(self, units: Sequence[Unit], workers: Workers) -> None:
        self.output.refuse_overwrite(file_names(self.settings), units[0].paths)

    def conclude(self, units: Sequence[Unit], results: Sequence[Trained]) -> None:
        if not results:
            report.say(f"The tokenizer in {self.folder} is up to date.")
        for one in results:
            used, text = one.sampled_bytes, report.format_size(one.text_bytes)
            part = f"a sample of {report.format_size(used)} ({used / max(one.text_bytes, 1):.1%}) of the"
            report.say(
                f"Wrote {one.vocab_size:,} tokens to {self.folder}, learned from "
                f"{part if used < one.text_bytes else 'all'} {text} of text.{total_counts([one]).describe_losses()}"
            )


class Train(TrainStep):
    def __init__(self, corpus: Corpus, folder: Path, settings: TrainSettings) -> None:
        super().__init__(folder, settings)
        self._corpus = corpus

    def plan_units(self) -> list[Unit]:
        inputs, settings = self._corpus.fingerprint(self.output)
        return [
            Unit(
                name=self.name, output=self.output, settings=settings | recorded_settings(self.settings), inputs=inputs
            )
        ]

    def write(
        self, unit: Unit, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[Trained, list[FileRecord]]:
        sample = Sample(self._corpus.files, self._corpus.reading, self.settings, workers)
        size = written(learn(sample, self.settings, workers), draft)
        result = Trained(**sample.counts().as_fields(), sampled_bytes=sample.text_bytes, vocab_size=size)
        return result, sample.records(self.folder)


class TrainFromCounts(TrainStep):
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

    def plan_units(self) -> list[Unit]:
        """The manifest names the corpus that was counted, so it is the one that training on the text would write."""
        manifests = [manifest for _, manifest in self._saved.folders]
        settings = manifests[0].settings | recorded_settings(self._reading, self.settings)
        if len(manifests) > 1:  # each drew its own sample
            settings["samples"] = [len(manifest.inputs) for manifest in manifests]
        inputs = [file.path for file in self._files] or self._saved.records(self.folder)
        return [Unit(name=self.name, output=self.output, settings=settings, inputs=inputs)]

    def write(
        self, unit: Unit, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[Trained, list[FileRecord]]:
        saved, sample = self._saved, Sample(self._files, self._reading, self.settings, workers)
        learned = learn_from_counts(added_up(saved.folders, workers), sample, self.settings, workers)
        return Trained(**saved.tally(), vocab_size=written(learned, draft)), saved.records(self.folder)


def written(learned: Learned, draft: Draft) -> int:
    for name, content in learned.files.items():
        draft.write(name, content)
    return learned.vocab_size
