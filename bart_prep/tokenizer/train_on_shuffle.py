"""The tokenizer of `run`, which learns from the head of the shuffle. On SLURM, an array may count the words first."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bart_prep.base import report
from bart_prep.base.manifest import FileRecord
from bart_prep.base.output import Draft, Output, make_private_folder
from bart_prep.base.steps import Step, Unit
from bart_prep.base.workers import Workers
from bart_prep.corpus.read_counts import Amount
from bart_prep.settings.declaration import recorded_settings, settings_from
from bart_prep.settings.tokenizer_settings import CountSettings, TrainSettings
from bart_prep.shuffle.shuffled_text import Shuffled
from bart_prep.shuffle.training_sample import STREAMS, Head, Portion, portions_of
from bart_prep.tokenizer.count_words import added_up, write_table
from bart_prep.tokenizer.train_tokenizer import Trained, TrainStep, written
from bart_prep.tokenizer.trainers import count_sample, learn, learn_from_counts

_LAYOUT = ("shard_size", "num_shards", "epochs")  # the head is the same whatever these are


@dataclass(frozen=True, kw_only=True)
class PortionUnit(Unit):
    portion: Portion


class CountHead(Step[PortionUnit, Amount]):
    name, progress_label, result_type = "count", "Counting words", Amount
    shareable = temporary = True
    max_parallel_units = STREAMS

    def __init__(self, text: Shuffled, folder: Path, settings: TrainSettings) -> None:
        self._text, self.follows, self.folder = text, text.steps, folder
        self._settings = settings_from(CountSettings, vars(settings))

    def expected_units(self) -> int:
        space, gigabytes = self._text.space, self._settings.max_data_gb
        share = gigabytes * 1e9 / max(space.corpus.text_estimate, 1) if gigabytes and space.settings.shuffle else 1
        return math.ceil(min(share, 1) * space.expected_files() / space.settings.epochs)

    def plan_units(self) -> list[PortionUnit]:
        settings = recorded_settings(self._settings) | {"shuffle": self._text.layout.origin}
        return [
            PortionUnit(
                name=one.file.path.name,
                output=Output.in_folder(self.folder, f"count-{one.file.path.stem}"),
                settings=settings,
                size=one.size,
                portion=one,
            )
            for one in portions_of(self._text, self._settings.max_data_gb)
        ]

    def prepare(self, units: Sequence[PortionUnit], workers: Workers) -> None:
        make_private_folder(self.folder)
        self._text.prepare(len(units), STREAMS, workers)

    def write(
        self, unit: PortionUnit, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[Amount, list[FileRecord]]:
        head = Head(self._text, [unit.portion], workers, advance)
        write_table(draft.open(unit.output.kind), count_sample(head, self._settings, workers))
        return Amount(bytes=head.text_bytes), []


class TrainOnHead(TrainStep):
    def __init__(self, text: Shuffled, folder: Path, settings: TrainSettings, count: CountHead | None) -> None:
        super().__init__(folder, settings)
        self._text, self._count, self.follows = text, count, [*text.steps, *([count] if count else [])]

    def plan_units(self) -> list[Unit]:
        """The corpus may be 200,000 files, so the manifest has one digest for them all."""
        text = self._text
        settings = {name: value for name, value in text.space.fingerprint[1].items() if name not in _LAYOUT}
        settings |= recorded_settings(self.settings) | {
            "corpus": text.corpus_digest,
            "shuffle_method": text.plan.method_version,
        }
        return [Unit(name=self.name, output=self.output, settings=settings)]

    def write(
        self, unit: Unit, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[Trained, list[FileRecord]]:
        head, layout = Head.of(self._text, self.settings.max_data_gb, workers), self._text.layout
        if self._count:
            counted = self._count.results()
            tables = [(self._count.folder, one.manifest) for one in counted]
            learned = learn_from_counts(added_up(tables, workers), head, self.settings, workers)
            sampled = sum(one.result.bytes for one in counted)
        else:
            learned, sampled = learn(head, self.settings, workers), head.text_bytes
        result = Trained(
            documents=layout.train_documents,
            text_bytes=layout.train_bytes,
            skipped=Counter(),
            replaced=Counter(),
            sampled_bytes=sampled,
            vocab_size=written(learned, draft),
        )
        return result, []
