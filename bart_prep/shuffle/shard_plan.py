"""Choosing the valid documents, and the keys at which shards are cut.

It reads the runs' keys and hashes, and of their text only what is held out.

The shuffle's second phase: which documents are held out, and which keys each shard gets.

Each language is a shuffle of its own, cut into as many shards as the others.
"""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import IO

import msgspec
import numpy as np

from bart_prep.base import report
from bart_prep.base.batch import Bytes, Hashes, Ints, TextBatch, offsets_of
from bart_prep.base.errors import DataError
from bart_prep.base.manifest import DamagedFileError, FileRecord, digest_of, digest_of_content
from bart_prep.base.output import Draft, Output
from bart_prep.base.steps import Step, Unit
from bart_prep.base.workers import Workers
from bart_prep.cleaning.cleaner import require_fields
from bart_prep.cleaning.duplicates import COPY_OF_VALID
from bart_prep.corpus._json import as_json_lines
from bart_prep.corpus.parts import refuse_lost_files
from bart_prep.corpus.read_counts import Amount, SourceAccount, by_reason, total_counts
from bart_prep.corpus.reader import Reader
from bart_prep.corpus.shard_folders import ShardCounts, Sharded
from bart_prep.corpus.sources import Corpus, EmptySource
from bart_prep.corpus.workspace import Workspace
from bart_prep.settings.corpus_settings import MOST_VALID_BY_DEFAULT
from bart_prep.shuffle.scatter import Scatter
from bart_prep.shuffle.sorted_runs import KEY_BITS, Run, held_rows

_BRANCH_BITS = 4


def smallest_hashes(runs: Sequence[Run], wanted: int) -> Hashes:
    """The smallest distinct hashes, in order; fewer than wanted if there are no more."""
    best = np.empty(0, np.uint64)
    for run in runs if wanted else ():
        hashes = run.columns()[1]
        for start in range(0, len(hashes), step := max(4 * wanted, 1 << 16)):  # the first few set a limit for the rest
            some = hashes[start : start + step]
            merged = np.sort(np.concatenate([best, some[some < best[-1]] if len(best) == wanted else some]))
            best = merged[np.append(True, merged[1:] != merged[:-1])][:wanted]
    return best


def held_out_texts(runs: Sequence[Run], held_out: Hashes, seed: int) -> tuple[TextBatch, list[int]]:
    """One copy of each text whose hash is in `held_out`, ordered by hash, and the source that has it first."""
    texts: dict[int, tuple[bytes, int]] = {}
    for run in runs:
        _, hashes, offsets = run.columns()
        rows = held_rows(hashes, held_out)
        distinct, firsts = np.unique(hashes[rows], return_index=True)
        new = {int(hash): row for hash, row in zip(distinct, rows[firsts], strict=True) if int(hash) not in texts}
        buffers = {hash: np.empty(offsets[row + 1] - offsets[row], np.uint8) for hash, row in new.items()}
        for hash, row in new.items():
            run.read_text(int(offsets[row]), buffers[hash])
        if TextBatch.of(map(bytes, buffers.values())).hashes(seed).tolist() != list(buffers):
            raise DamagedFileError(run.path)
        texts.update((hash, (buffer.tobytes(), run.source)) for hash, buffer in buffers.items())
    ordered = [texts[hash] for hash in sorted(texts)]
    return TextBatch.of(text for text, _ in ordered), [source for _, source in ordered]


def held_amount(run: Run, held_out: Hashes) -> Amount:
    _, hashes, offsets = run.columns()
    rows = held_rows(hashes, held_out)
    return Amount(len(rows), int((offsets[rows + 1] - offsets[rows]).sum()))


@dataclass(frozen=True)
class _Kept:
    """A run without its held-out rows."""

    run: Run
    held: Amount
    place: int  # in the epoch's file: the held-out rows, and then the running totals of their bytes


class Epoch:
    """The training documents of one epoch, in the order of their keys."""

    def __init__(self, runs: Sequence[Run], held_out: Hashes, file: IO[bytes]) -> None:
        """A valid document may have any number of copies, so their rows wait at the end of `file`."""
        self._runs, self._file = [], file
        for run in runs:
            _, hashes, offsets = run.columns()
            rows = held_rows(hashes, held_out)
            totals = offsets_of(offsets[rows + 1] - offsets[rows])
            self._runs.append(_Kept(run, Amount(len(rows), int(totals[-1])), file.seek(0, os.SEEK_END)))
            file.writelines([rows.data, totals.data])
        file.flush()
        self.documents, self.size = self._below(np.array([1 << KEY_BITS]))[:, 0].tolist()

    def amounts(self) -> list[tuple[int, Amount]]:
        """Each run's source, and what it gives to the epoch."""
        return [(one.run.source, Amount(one.run.count, one.run.text_bytes) - one.held) for one in self._runs]

    def cuts(self, shards: int) -> list[tuple[int, int, int, int]]:
        """So many shards, as even as whole documents allow and never empty: low and high key, documents, size."""
        targets = np.array([-(-self.size * shard // shards) for shard in range(1, shards)], np.int64)
        keys, ranks = self._search(1, targets)
        # Past a very large document several cuts fall together. Spread them, a document apart.
        steps = np.arange(1, shards)
        spread = np.minimum(np.maximum.accumulate(np.maximum(ranks - steps, 0)), self.documents - shards) + steps
        if (spread != ranks).any():
            keys, _ = self._search(0, spread)
        bounds = np.array([0, *keys, 1 << KEY_BITS])
        return list(zip(bounds[:-1].tolist(), bounds[1:].tolist(), *np.diff(self._below(bounds)).tolist(), strict=True))

    def _below(self, keys: Ints) -> Ints:
        """Row 0: the documents before each key. Row 1: their bytes, with a line end each."""
        totals = np.zeros((2, *keys.shape), np.int64)
        for kept in self._runs:
            rows, size = kept.run.below(keys)
            if count := kept.held.documents:
                held = np.asarray(np.memmap(self._file, np.int64, "r", kept.place, 2 * count + 1))
                dropped = np.searchsorted(held[:count], rows)
                rows, size = rows - dropped, size - held[count + dropped]
            totals += [rows, size + rows]
        return totals

    def _search(self, measure: int, targets: Ints) -> tuple[Ints, Ints]:
        """For each target, a key just past the document at which that row of `_below` reaches it, and its rank."""
        lows, each = np.zeros(len(targets), np.int64), np.arange(len(targets))
        highs = ranks = lows
        for shift in range(KEY_BITS - _BRANCH_BITS, -1, -_BRANCH_BITS) if len(targets) else ():
            probes = lows[:, None] + (np.arange((1 << _BRANCH_BITS) + 1) << shift)
            totals = self._below(probes)
            reached = (totals[measure] < targets[:, None]).sum(axis=1)
            lows, highs, ranks = probes[each, reached - 1], probes[each, reached], totals[0][each, reached]
            if (ranks - totals[0][each, reached - 1] == 1).all():
                break
        return highs, ranks


class Planned(msgspec.Struct):
    layout: Sharded
    keys: dict[str, tuple[int, int]]  # each shard's range
    held_out: list[int]  # the hashes of the valid documents, in order


class PlanShards(Step[Unit, Planned]):
    """Its fingerprint is that of the shards, so its method is raised for a correction anywhere before it too."""

    name, result_type, temporary = "plan", Planned, True

    def __init__(self, space: Workspace, scatter: Scatter) -> None:
        self._space, self._scatter, self.follows = space, scatter, [scatter, space.index]
        self._languages: Sequence[str | None] = space.corpus.languages or [None]
        self._hopeless = False

    def plan_units(self) -> list[Unit]:
        inputs, settings = self._space.fingerprint
        output = Output.in_folder(self._space.work, self.name)
        return [Unit(name=self.name, output=output, settings=settings, inputs=inputs)]

    def discard_work(self) -> None:
        if self._hopeless and len(self._space.corpus.sources) == 1:
            self._space.clean_up()
        self._space.give_up()

    def prepare(self, units: Sequence[Unit], workers: Workers) -> None:
        self._runs = self._scatter.runs()
        self._space.begin()
        for _ in workers.map(lambda run: len(run.columns(verify=True)), self._runs):
            pass

    def write(
        self, unit: Unit, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[Planned, Sequence[FileRecord]]:
        space, scattered = self._space, self._scatter.results()
        refuse_lost_files(scattered)
        accounts, suffix = self._accounts(), ".jsonl" if any(one.result.newlines for one in scattered) else ".txt"
        readers = [Reader(file, space.corpus.reading, workers) for file in space.corpus.valid_files]
        valid = self._given_valid(readers) if readers else self._chosen_valid(accounts)
        held_out, valid_languages = np.empty(0, np.uint64), dict[str, str]()
        for language, texts in valid.items():
            own_suffix = ".jsonl" if any(reader.may_hold_newlines for reader in readers) else suffix
            name = _file_name("valid", language, own_suffix)
            draft.open(name).write(lines_of(texts, own_suffix))
            held_out = np.union1d(held_out, texts.hashes(space.settings.seed))
            valid_languages |= {name: language} if language else {}
        origins = self._origins(None if readers else held_out)
        held_out = np.union1d(held_out, origins[:, 0])
        tally = total_counts([*(one.result for one in scattered), *(reader.counts for reader in readers)])
        for number, account in enumerate(accounts):
            own = (run for run in self._runs if run.once and run.source == number)
            held = sum((held_amount(run, held_out) for run in own), Amount())
            account.dropped = by_reason([account.dropped, {COPY_OF_VALID: held - account.valid}])
            account.kept -= held
            tally.skipped.update({reason: amount.documents for reason, amount in account.dropped.items()})
        with tempfile.TemporaryFile(dir=space.work) as file:
            shards, keys = self._cut(suffix, held_out, accounts, file)
        others = [reader.record(space.work) for reader in readers] + self._scatter.cleaning.excluded_records(space.work)
        inputs = list(chain(space.index.records(scattered, space.work), others))
        layout = Sharded(
            **tally.as_fields(),
            train_documents=sum(account.written.documents for account in accounts),
            valid_documents=sum(map(len, valid.values())),
            shards=shards,
            valid_languages=valid_languages,
            valid_origins=np.unique(origins[:, 1]).tolist(),
            sources={source.name: account for source, account in zip(space.corpus.sources, accounts, strict=True)},
            left_out=space.corpus.left_out or [],
            origin=digest_of([self.manifest_settings(unit), digest_of_content(inputs)]),
        )
        return Planned(layout, keys, held_out.tolist()), inputs

    def _accounts(self) -> list[SourceAccount]:
        """As far as the first phase knows them."""
        corpus, accounts = self._space.corpus, []
        parts = self._scatter.results()
        for number, source in enumerate(corpus.sources):
            units, own = zip(*((one.unit, one.result) for one in parts if one.unit.source == number), strict=True)
            tally, dropped = total_counts(own), by_reason(one.dropped for one in own)
            read = Amount(tally.documents, tally.text_bytes)
            changed = by_reason(one.changed for one in own)
            kept = read - sum(dropped.values(), Amount(0, sum(one.bytes for one in changed.values())))
            if not kept.documents:
                self._hopeless = True
                if corpus.plain and not read.documents:
                    tally.require_text(corpus.files)
                lost = tally.skipped | {reason: amount.documents for reason, amount in dropped.items()}
                cause = f"all was dropped: {report.format_reasons(lost)}" if lost else "it is empty"
                name = corpus.files[0].name if corpus.plain else f"the source {source.name}"
                require_fields(dropped, read.documents, name if corpus.plain else f"Source {source.name}")
                advice = (
                    "Earlier sources hold all its text."
                    if lost and set(lost) <= {"duplicate", "near-duplicate"}
                    else "Check its paths and filters."
                )
                raise EmptySource(f"Nothing is left of {name}, since {cause}. {advice}", number)
            accounts.append(
                SourceAccount(
                    language=source.language,
                    weight=units[0].drawing.weight,
                    skipped=dict(sorted(tally.skipped.items())),
                    read_as=dict(sorted(tally.read_as.items())),
                    read=read,
                    changed=changed,
                    dropped=dropped,
                    kept=kept,
                )
            )
        return accounts

    def _origins(self, drawn: Hashes | None) -> Hashes:
        """Of the documents that were drawn as valid, or else of all that the first phase knew again."""
        found = np.empty((0, 2), np.uint64)
        for rows in self._scatter.origins():
            if len(own := rows if drawn is None else rows[np.isin(rows[:, 0], drawn)]):
                found = np.unique(np.concatenate([found, own]), axis=0)
        return found

    def _given_valid(self, readers: Sequence[Reader]) -> dict[str | None, TextBatch]:
        batches: dict[str | None, list[TextBatch]] = {}
        for reader in readers:
            language = reader.source.language if self._space.corpus.languages else None
            batches.setdefault(language, []).extend(reader.map(lambda documents: documents.texts.compact()))
        total_counts(reader.counts for reader in readers).require_text(self._space.corpus.valid_files)
        return {language: TextBatch.concatenate(own) for language, own in batches.items()}

    def _chosen_valid(self, accounts: Sequence[SourceAccount]) -> dict[str | None, TextBatch]:
        once, valid = [run for run in self._runs if run.once], {}
        sizes = [sum(one.kept.documents for one in accounts if one.language == name) for name in self._languages]
        for language, wanted in zip(self._languages, self._valid_counts(sizes), strict=True):
            runs = runs_of(once, self._space.corpus, language)
            if len(hashes := smallest_hashes(runs, wanted)):
                valid[language], sources = held_out_texts(runs, hashes, self._space.settings.seed)
                for source, size in zip(sources, valid[language].lengths.tolist(), strict=True):
                    accounts[source].valid += Amount(1, size)
        return valid

    def _valid_counts(self, sizes: Sequence[int]) -> list[int]:
        """For languages of so many documents: in proportion, and at least one each."""
        settings, documents = self._space.settings, sum(sizes)
        if settings.valid_docs == 0:
            return [0] * len(sizes)
        rest = max((settings.valid_docs or min(documents // 100, MOST_VALID_BY_DEFAULT)) - len(sizes), 0)
        return [1 + count for count in np.diff([0, *(rest * int(one) // documents for one in np.cumsum(sizes))])]

    def _cut(
        self, suffix: str, held_out: Hashes, accounts: Sequence[SourceAccount], file: IO[bytes]
    ) -> tuple[dict[str, ShardCounts], dict[str, tuple[int, int]]]:
        space, shards, keys, first = self._space, {}, {}, 0
        for number in range(space.settings.epochs):
            own = [run for run in self._runs if run.epoch == number]
            epochs = {one: Epoch(runs_of(own, space.corpus, one), held_out, file) for one in self._languages}
            count = self._shard_count(epochs, accounts, number)
            for place, ranges in enumerate(zip(*(epoch.cuts(count) for epoch in epochs.values()), strict=True), first):
                for language, (low, high, documents, size) in zip(epochs, ranges, strict=True):
                    name = _file_name(f"shard-{place:05d}", language, suffix)
                    shards[name], keys[name] = ShardCounts(documents, number, language, size), (low, high)
            first += count
            for source, amount in (pair for epoch in epochs.values() for pair in epoch.amounts() if number == 0):
                accounts[source].written += amount
        return shards, keys

    def _shard_count(self, epochs: dict[str | None, Epoch], accounts: Sequence[SourceAccount], number: int) -> int:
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
            self._hopeless = True
            if any(account.kept.documents for account in accounts):
                raise DataError(f"The weights draw no document in epoch {number + 1}. Raise them, or give more text.")
            if settings.valid:
                raise DataError(f"{settings.valid} holds every document of the corpus. Give another --valid.")
            raise DataError(
                f"{self._space.corpus.files[0].name}: holding out validation documents leaves none of the "
                f"{sum(one.read.documents for one in accounts):,} to train on. Give more text, a smaller --valid-docs, "
                "or --valid-docs 0."
            )
        if number == 0 and wanted > documents and settings.num_shards:
            report.warn(f"There are only {documents:,} documents, so as many shards, not {wanted:,}.")
        return min(wanted, documents)


def runs_of(runs: Sequence[Run], corpus: Corpus, language: str | None) -> list[Run]:
    return [run for run in runs if corpus.sources[run.source].language == language]


def _file_name(stem: str, language: str | None, suffix: str) -> str:
    return f"{stem}.{language}{suffix}" if language else f"{stem}{suffix}"


def lines_of(texts: TextBatch, suffix: str) -> Bytes:
    return as_json_lines(texts) if suffix == ".jsonl" else texts.join(b"\n")
