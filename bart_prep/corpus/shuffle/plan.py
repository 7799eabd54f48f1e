"""The shuffle's second phase: which documents are held out, and which keys each shard gets.

Each language is a shuffle of its own, cut into as many shards as the others.
"""

from collections.abc import Sequence
from itertools import pairwise

import msgspec
import numpy as np

from bart_prep.base import report
from bart_prep.base.batch import Bytes, Hashes, TextBatch
from bart_prep.base.errors import DataError
from bart_prep.base.manifest import FileRecord, digest_of
from bart_prep.base.options import recorded
from bart_prep.base.output import Draft, Output
from bart_prep.base.steps.step import Step, Unit
from bart_prep.base.workers import Workers
from bart_prep.corpus.accounts import Amount, ReadCounts, SourceAccount, by_reason, total
from bart_prep.corpus.corpus import EmptySource
from bart_prep.corpus.parts import refuse_lost_files
from bart_prep.corpus.read._json import as_json_lines
from bart_prep.corpus.read.content import may_hold_newlines
from bart_prep.corpus.read.reader import Reader
from bart_prep.corpus.shuffle import cuts
from bart_prep.corpus.shuffle.duplicates import COPY_OF_VALID
from bart_prep.corpus.shuffle.scatter import Scatter
from bart_prep.corpus.shuffle.sorted_runs import Run
from bart_prep.corpus.shuffle.workspace import Workspace
from bart_prep.settings.sharding import MOST_VALID_BY_DEFAULT


class PlannedShard(msgspec.Struct):
    name: str
    epoch: int
    language: str | None
    low: int
    high: int


class Planned(ReadCounts):
    valid_documents: int
    valid_languages: dict[str, str]  # by the valid files' names
    epochs: list[Amount]
    sources: dict[str, SourceAccount]
    held_out: list[int]  # the hashes of the valid documents, in order
    shards: list[PlannedShard]


class Plan(Step[Unit, Planned]):
    name, result_type, interim = "plan", Planned, True

    def __init__(self, space: Workspace, scatter: Scatter) -> None:
        self._space, self._scatter, self.follows = space, scatter, [scatter]
        self._languages: Sequence[str | None] = space.corpus.languages or [None]
        self._hopeless = False

    def units(self) -> list[Unit]:
        space, corpus = self._space, self._space.corpus
        runs = digest_of([(one.manifest.content_digest(), one.manifest.counts) for one in self._scatter.results()])
        settings = recorded(corpus.reading, space.settings) | {"sources": list(map(corpus.recorded, corpus.sources))}
        output, inputs = Output.in_folder(space.work, self.name), [file.path for file in corpus.valid_files]
        return [Unit(name=self.name, output=output, settings=settings | {"runs": runs}, inputs=inputs)]

    def give_up(self) -> None:
        if self._hopeless:
            self._space.clean_up()
        self._space.give_up()

    def runs_of(self, runs: Sequence[Run], language: str | None) -> list[Run]:
        return [run for run in runs if self._space.corpus.sources[run.source].language == language]

    def write(
        self, unit: Unit, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[Planned, list[FileRecord]]:
        corpus, scattered = self._space.corpus, [one.result for one in self._scatter.results()]
        refuse_lost_files(self._scatter.units(), scattered)
        tally, accounts, runs = total(scattered), self._accounts(), self._scatter.runs()
        suffix = ".jsonl" if any(one.newlines for one in scattered) else ".txt"
        held_out, valid_languages = self._hold_out(draft, suffix, runs, accounts)
        shards, epochs = self._cut(suffix, runs, held_out, accounts)
        for account in accounts:
            tally.skipped.update({reason: amount.documents for reason, amount in account.dropped.items()})
        readers = self._copy_valid(draft, suffix, workers) if corpus.valid_files else []
        result = Planned(
            **total([tally, *(reader.tally for reader in readers)]).to_counts(),
            valid_documents=sum(one.valid.documents for one in accounts) + sum(one.tally.documents for one in readers),
            valid_languages=valid_languages,
            epochs=epochs,
            sources={source.name: account for source, account in zip(corpus.sources, accounts, strict=True)},
            held_out=held_out.tolist(),
            shards=shards,
        )
        return result, [reader.record(self._space.work) for reader in readers]

    def _accounts(self) -> list[SourceAccount]:
        """As far as the first phase knows them."""
        corpus, accounts = self._space.corpus, []
        parts = list(zip(self._scatter.units(), self._scatter.results(), strict=True))
        for number, source in enumerate(corpus.sources):
            units, own = zip(*((unit, done.result) for unit, done in parts if unit.source == number), strict=True)
            tally, dropped = total(own), by_reason(one.dropped for one in own)
            read = Amount(tally.documents, tally.text_bytes)
            kept = read - sum(dropped.values(), Amount())
            if not kept.documents:
                self._hopeless = not self._space.mixed
                if corpus.plain and not read.documents:
                    tally.require_text(corpus.files)
                lost = tally.skipped | {reason: amount.documents for reason, amount in dropped.items()}
                cause = f"all was dropped: {report.reasons_text(lost)}" if lost else "it is empty"
                name = corpus.files[0].name if corpus.plain else f"the source {source.name}"
                advice = (
                    "Earlier sources hold all its text."
                    if set(lost) == {"duplicate"}
                    else "Check its paths and filters."
                )
                raise EmptySource("name", f"Nothing is left of {name}, since {cause}. {advice}", number)
            accounts.append(
                SourceAccount(
                    language=source.language,
                    weight=units[0].drawing.weight,
                    skipped=dict(sorted(tally.skipped.items())),
                    read=read,
                    dropped=dropped,
                    kept=kept,
                )
            )
        return accounts

    def _hold_out(
        self, draft: Draft, suffix: str, runs: Sequence[Run], accounts: Sequence[SourceAccount]
    ) -> tuple[Hashes, dict[str, str]]:
        """Writes the valid files. Returns their documents' hashes, and their languages."""
        once, held_out, languages = [run for run in runs if run.once], np.empty(0, np.uint64), dict[str, str]()
        sizes = [sum(one.kept.documents for one in accounts if one.language == name) for name in self._languages]
        for language, wanted in zip(self._languages, self._valid_counts(sizes), strict=True):
            hashes = cuts.smallest_hashes(self.runs_of(once, language), wanted)
            if len(hashes):
                name = _file_name("valid", language, suffix)
                texts, sources = cuts.held_out_texts(self.runs_of(once, language), hashes)
                draft.open(name).write(lines_of(texts, suffix))
                for source, size in zip(sources, texts.lengths.tolist(), strict=True):
                    accounts[source].valid += Amount(1, size)
                held_out = np.union1d(held_out, hashes)
                languages |= {name: language} if language else {}
        for number, account in enumerate(accounts):
            held = sum((cuts.held_amount(run, held_out) for run in once if run.source == number), Amount())
            account.dropped = by_reason([account.dropped, {COPY_OF_VALID: held - account.valid}])
            account.kept -= held
        return held_out, languages

    def _valid_counts(self, sizes: Sequence[int]) -> list[int]:
        """For languages of so many documents: in proportion, and at least one each."""
        settings, documents = self._space.settings, sum(sizes)
        if settings.valid or settings.valid_docs == 0:
            return [0] * len(sizes)
        rest = max((settings.valid_docs or min(documents // 100, MOST_VALID_BY_DEFAULT)) - len(sizes), 0)
        return [1 + count for count in np.diff([0, *(rest * int(one) // documents for one in np.cumsum(sizes))])]

    def _cut(
        self, suffix: str, runs: Sequence[Run], held_out: Hashes, accounts: Sequence[SourceAccount]
    ) -> tuple[list[PlannedShard], list[Amount]]:
        shards, amounts, first = [], [], 0
        for number in range(self._space.settings.epochs):
            own = [run for run in runs if run.epoch == number]
            epochs = {language: cuts.Epoch(self.runs_of(own, language), held_out) for language in self._languages}
            count = self._shard_count(epochs, accounts, number)
            bounds = {language: list(pairwise(epoch.cuts(count))) for language, epoch in epochs.items()}
            for place in range(count):
                for language in self._languages:
                    name = _file_name(f"shard-{first + place:05d}", language, suffix)
                    shards.append(PlannedShard(name, number, language, *bounds[language][place]))
            first += count
            written = [pair for epoch in epochs.values() for pair in epoch.amounts()]
            amounts.append(sum((amount for _, amount in written), Amount()))
            for source, amount in written if number == 0 else ():
                accounts[source].written += amount
        return shards, amounts

    def _shard_count(self, epochs: dict[str | None, cuts.Epoch], accounts: Sequence[SourceAccount], number: int) -> int:
        settings = self._space.settings
        wanted = settings.num_shards or max(-(-sum(epoch.size for epoch in epochs.values()) // settings.shard_size), 1)
        language, documents = min(((name, epoch.documents) for name, epoch in epochs.items()), key=lambda one: one[1])
        if language and documents < wanted:
            raise DataError(
                f"The language {language} has {report.plural(documents, 'document')} to train on, and each of the "
                f"{report.plural(wanted, 'shard')} needs one. Give more text, fewer shards (--num-shards), a smaller "
                "--valid-docs, or a higher weight to its sources, which a lower --language-alpha also does."
            )
        if not documents:
            self._hopeless = not self._space.mixed
            if any(account.kept.documents for account in accounts):
                raise DataError(f"The weights draw no document in epoch {number + 1}. Raise them, or give more text.")
            raise DataError(
                f"{self._space.corpus.files[0].name}: holding out validation documents leaves none of the "
                f"{sum(one.read.documents for one in accounts):,} to train on. Give more text, a smaller --valid-docs, "
                "or --valid-docs 0."
            )
        if number == 0 and wanted > documents and settings.num_shards:
            report.warn(f"There are only {documents:,} documents, so as many shards, not {wanted:,}.")
        return min(wanted, documents)

    def _copy_valid(self, draft: Draft, suffix: str, workers: Workers) -> list[Reader]:
        corpus = self._space.corpus
        readers = [Reader(file, corpus.reading, workers) for file in corpus.valid_files]
        batches = [batch for reader in readers for batch in reader.map(lambda documents: documents.texts.compact())]
        total(reader.tally for reader in readers).require_text(corpus.valid_files)
        suffix = ".jsonl" if any(may_hold_newlines(reader.format) for reader in readers) else suffix
        file = draft.open(f"valid{suffix}")
        for batch in batches:
            file.write(lines_of(batch, suffix))
        return readers


def _file_name(stem: str, language: str | None, suffix: str) -> str:
    return f"{stem}.{language}{suffix}" if language else f"{stem}{suffix}"


def lines_of(texts: TextBatch, suffix: str) -> Bytes:
    return as_json_lines(texts) if suffix == ".jsonl" else texts.join(b"\n")
