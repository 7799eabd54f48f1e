"""The `encode` step."""

import os
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from bart_prep.base import report
from bart_prep.base.batch import Bytes
from bart_prep.base.errors import DataError
from bart_prep.base.manifest import Manifest
from bart_prep.base.output import Draft, taking_turns
from bart_prep.base.paths import PathLike, Paths
from bart_prep.base.tasks import ALONE, Task
from bart_prep.base.workers import Workers
from bart_prep.corpus.random_keys import position_keys
from bart_prep.corpus.read.documents import Documents
from bart_prep.corpus.read.reader import Reader, Tally
from bart_prep.dataset.encode.framing import Framer, Sequences
from bart_prep.dataset.encode.outputs import EncodeJob, encode_inputs, encode_jobs, remove_leftovers
from bart_prep.formats.bin_idx import DatasetWriter
from bart_prep.settings.encoding import EncodeSettings
from bart_prep.settings.reading import ReadSettings
from bart_prep.tokenizer.kinds.interface import Encode, Tokenizer
from bart_prep.tokenizer.kinds.loading import load_tokenizer


def encode(
    inputs: Paths,
    output_dir: PathLike,
    *,
    tokenizer: PathLike,
    settings: EncodeSettings | None = None,
    reading: ReadSettings | None = None,
    threads: int | None = None,
    task_index: int = 0,
    task_count: int = 1,
) -> list[Path]:
    """Encodes each input, or a task's share of them. Returns the data folders, or the files of encoded text."""
    folder, task = Path(output_dir), Task(task_index, task_count)
    settings, reading = settings or EncodeSettings(), reading or ReadSettings()
    loaded = load_tokenizer(tokenizer)
    with (
        Workers(threads) as workers,
        taking_turns(folder, shared=task != ALONE),
        encode_inputs(inputs, folder, settings.keep_lines) as found,
    ):
        jobs = encode_jobs(found, folder, loaded.digest, reading, settings)
        mine = task.share(jobs)
        if task != ALONE:
            names = ", ".join(job.target.name for job in mine) or "nothing to do"
            report.say(f"Task {task.index} of {task.count}: {names}")
        Encoding(loaded, reading, settings, workers).run(mine, [source.path for source in found.train])
        if found.whole_layout and all(job.done() for job in jobs):  # so, by whichever task finishes last
            remove_leftovers(jobs, folder)
    return [job.target for job in mine]


class Encoding:
    def __init__(self, tokenizer: Tokenizer, reading: ReadSettings, settings: EncodeSettings, workers: Workers) -> None:
        self._tokenizer, self._reading, self._settings, self._workers = tokenizer, reading, settings, workers
        self._framer = Framer(tokenizer, 0 if settings.keep_lines else settings.max_length, settings.keep_lines)
        self._encoders: dict[tuple[float, int | None], Encode] = {}
        self._lock = threading.Lock()

    def run(self, jobs: Sequence[EncodeJob], inputs: Sequence[Path]) -> None:
        """Does the jobs that are not done. None may replace one of `inputs`."""
        todo = [job for job in jobs if not job.done()]
        if len(todo) < len(jobs):
            report.say(f"{len(jobs) - len(todo):,} of {report.plural(len(jobs), 'encoded output')}: up to date.")
        if not todo:
            return
        if self._tokenizer.library:
            os.environ.setdefault("RAYON_NUM_THREADS", str(self._workers.threads))
            report.say(self._tokenizer.library)
        replaceable = {path.resolve() for path in inputs}
        for job in todo:
            self._check(job, replaceable)
        with report.progress("Encoding", sum(one.size for job in todo for one in job.splits.values())) as advance:
            manifests = self._workers.each(lambda job: self._write(job, advance), todo)
        self._announce(todo, manifests)

    def _check(self, job: EncodeJob, inputs: set[Path]) -> None:
        for source in job.splits.values():
            if not source.path.exists():
                raise DataError(f"{source.name} has been deleted, and {job.target} is not up to date. Shard again.")
        if job.target.resolve() in inputs:
            raise DataError(f"{job.target} is an input, and encoding would replace it. Choose another output folder.")
        names = [f"{split}.{suffix}" for split in job.splits for suffix in ("bin", "idx")]
        job.output.check_free([job.target.name] if job.is_text else names)
        self._encoder(self._settings.dropout, job.stage)

    def _encoder(self, dropout: float, stage: int | None) -> Encode:
        with self._lock:
            if (dropout, stage) not in self._encoders:
                allowed = self._settings.allow_special
                self._encoders[dropout, stage] = self._tokenizer.encoder(
                    allow_special=allowed, dropout=dropout, stage=stage
                )
            return self._encoders[dropout, stage]

    def _write(self, job: EncodeJob, advance: report.Advance) -> Manifest:
        counts: dict[str, Any] = {"tokenizer_path": os.path.relpath(self._tokenizer.path, job.output.folder)}
        records = []
        with job.output.writing() as draft:
            for split, source in job.splits.items():
                reader = Reader(source, self._reading, self._workers, advance, keep_lines=self._settings.keep_lines)
                counts[split] = self._write_split(job, split, reader, draft)
                records.append(reader.record(job.output.folder))
                if source.recorded and source.recorded.xxh3 != records[-1].xxh3:
                    raise DataError(f"{source.name} has changed since it was sharded. Run `bart-prep shard` again.")
            if not job.is_text:
                draft.write("dict.txt", self._framer.dictionary.to_bytes())
            return draft.commit(job.recipe, records, counts)

    def _write_split(self, job: EncodeJob, split: str, reader: Reader, draft: Draft) -> dict[str, Any]:
        dropout = self._settings.dropout if split == "train" else 0
        encoder = self._encoder(dropout, job.stage if split == "train" else None)
        stream = ("dropout", self._settings.seed, reader.source.plain_name.stem)

        def work(documents: Documents) -> tuple[Sequences, Bytes | None, int]:
            batch = documents.texts
            seeds = position_keys(stream, documents.positions) ^ batch.hashes(0) if dropout else None
            sequences = self._framer.frame(encoder(batch, seeds))
            return sequences, self._framer.as_text(sequences) if job.is_text else None, batch.characters()

        counts: Counter[str] = Counter()
        text_file = draft.open(job.target.name) if job.is_text else None
        with nullcontext() if text_file else DatasetWriter(draft, split, self._framer.dictionary.dtype) as dataset:
            for sequences, text, characters in reader.map(work):
                if dataset:
                    dataset.add(sequences.ids, sequences.sizes)
                elif text_file:
                    text_file.write(text)
                reader.tally.documents -= sequences.empty_documents
                reader.tally.skipped += Counter({"no tokens": sequences.empty_documents})
                counts.update(
                    characters=characters,
                    sequences=len(sequences.sizes),
                    tokens=len(sequences.ids) - len(sequences.sizes),
                    unknown_tokens=sequences.unknown_tokens,
                    split_documents=sequences.split_documents,
                )
        reader.tally.require_text([reader.source])
        return reader.tally.to_counts() | counts

    def _announce(self, jobs: Sequence[EncodeJob], manifests: Sequence[Manifest]) -> None:
        splits = [manifest.counts[next(iter(job.splits))] for job, manifest in zip(jobs, manifests, strict=True)]
        tally = Tally.total(splits)
        tokens, unknown, cut = (
            sum(one[key] for one in splits) for key in ("tokens", "unknown_tokens", "split_documents")
        )
        report.say(
            f"Encoded {report.plural(tally.documents, 'document')} as {report.plural(tokens, 'token')} in "
            f"{jobs[0].target if len(jobs) == 1 else jobs[0].target.parent}."
            + (f" {cut:,} had more than {self._settings.max_length:,} tokens and were split." if cut else "")
            + tally.losses()
        )
        if unknown:
            report.warn(f"{unknown:,} tokens ({unknown / tokens:.2%}) are <unk>: the tokenizer cannot spell that text.")
        if dropped := self._tokenizer.take_dropped():
            report.warn(f"{self._tokenizer.path} has no token for {dropped:,} characters, and leaves them out.")
