"""What earlier runs in the other format have left in OUT, and `check` or `pretrain` would take for this run's.

The steps that only `run` has, or that it sets up in its own way.

The last step of `run`. On SLURM, an array first reads through the data if there is much of it.

The steps of `run`, and which follows which. Running here, the SLURM jobs, `status` and `--dry-run` all read this.
"""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from stat import S_ISREG

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.base.manifest import Damaged, FileRecord, Manifest, digest_of, manifests_in, record_of
from bart_prep.base.output import Draft, Input, Output
from bart_prep.base.steps import AnyStep, Finished, Graph, Nothing, Step, Unfinished, Unit
from bart_prep.base.tasks import ALONE, Task
from bart_prep.base.workers import Workers
from bart_prep.corpus.shard_folders import Sharded, is_valid
from bart_prep.corpus.sources import Corpus
from bart_prep.data.check import check, judge
from bart_prep.data.encode import Encode, Encoded
from bart_prep.data.encode_outputs import EncodeInputs, EncodeUnit, check_format
from bart_prep.data.folder_scan import FolderScan, scan
from bart_prep.data.folders import DataFolder, find_data_folders
from bart_prep.data.make_dict import DictionaryStep
from bart_prep.data.model_description import check_text
from bart_prep.pipeline.job import Job
from bart_prep.pipeline.reuse import save_valid
from bart_prep.settings.declaration import recorded
from bart_prep.shuffle.shards import Publish
from bart_prep.shuffle.shuffled_text import Shuffled
from bart_prep.tokenizer.loading import files_of, load_tokenizer, locate, tokenizer_digest, tokenizer_output
from bart_prep.tokenizer.train_on_shuffle import CountHead, TrainOnHead


def remove_outdated(out: Path, tokenizer: str, shuffle: str, *, is_text: bool) -> None:
    """Data of this tokenizer and this shuffle stays, and so does what `preprocess` has made of such encoded text."""
    encoded, data = out / "encoded", out / "data-bin"

    def outdated(manifest: Manifest, folder: Path) -> bool:
        if "tokenizer" in manifest.settings:
            return (manifest.settings["tokenizer"], manifest.settings.get("shuffle")) != (tokenizer, shuffle)
        paths = ((file, Path(os.path.normpath(folder / file.path))) for file in manifest.inputs)
        return any(
            path.parent == Path(os.path.normpath(encoded)) and not file.matches(path, folder) for file, path in paths
        )

    groups = [] if is_text else [[Output(encoded, path.name)] for path in manifests_in(encoded)]
    with suppress(DataError):  # there are none
        folders = find_data_folders(data)
        groups += [DataFolder.of(path).outputs for path in folders if is_text or not path.name.startswith("shard-")]
    for outputs in groups:
        if (manifest := outputs[0].manifest()) and outdated(manifest, outputs[0].folder):
            report.say(f"Removing what an earlier run left in {outputs[0].folder}.")
            for output in outputs:
                output.remove()


class CopyTokenizer(Step[Unit, Nothing]):
    """`--tokenizer`: OUT gets a copy, so that it stands alone and compute nodes may be offline."""

    name, result_type, verified = "tokenizer", Nothing, True

    def __init__(self, job: Job, offline: bool) -> None:
        self._given, self._folder, self._offline = str(job.tokenizer), job.tokenizer_dir, offline
        self._languages = job.languages

    def units(self) -> list[Unit]:
        output, inputs = tokenizer_output(self._folder), list[Input]()
        if not self._offline or Path(self._given).resolve().is_relative_to(self._folder.parent.resolve()):
            main = locate(self._given)
            if main.parent.resolve() == self._folder.resolve():  # it is used in place
                return []
            inputs += files_of(main).values()
        elif manifest := output.manifest():
            inputs += manifest.inputs
        settings = {"copied": True} | ({"checked_for": self._languages} if self._languages else {})
        return [Unit(name=self.name, output=output, settings=settings, inputs=inputs)]

    def write(
        self, unit: Unit, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[Nothing, list[FileRecord]]:
        tokenizer = load_tokenizer(self._given)
        check_text(tokenizer, self._languages)
        files = files_of(tokenizer.path)
        for name, path in files.items():
            draft.write(name, path.read_bytes())
        return Nothing(), [record_of(path, self._folder) for path in files.values()]


class EncodeShards(Encode):
    """Where the text comes from the sorted runs, it also stages the shards, if they are to be kept."""

    def __init__(self, job: Job, text: Shuffled) -> None:
        check_format(job.encoding, text.space.corpus.languages)
        self.text, self._tokenizer_dir = text, job.tokenizer_dir
        self._stages = job.running.keep_shards and not text.stored
        super().__init__(
            lambda: (EncodeInputs.of_shards(text.files(), text.layout), self._digest()),
            lambda: load_tokenizer(job.tokenizer_dir),
            job.data_dir,
            job.reading,
            job.encoding,
        )

    def expected_units(self) -> int:
        return self.text.space.expected_files()

    def streams(self) -> int | None:
        return None if self.text.stored else self.text.space.gathering_streams

    def whole(self, unit: EncodeUnit, manifest: Manifest) -> bool:
        name = self._staged_name(unit)
        return super().whole(unit, manifest) and not (name and not self.text.staged_text(name))

    def require_inputs(self, units: Sequence[EncodeUnit], workers: Workers) -> None:
        self.text.prepare(len(units), self.streams() or 1, workers)

    def write(
        self, unit: EncodeUnit, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[Encoded, list[FileRecord]]:
        name = self._staged_name(unit)
        with self.text.staged(name).writing() if name else nullcontext() as staged:
            store = staged.open(name) if staged and name else None
            readers = {
                split: self.text.reader(file, workers, advance, store=store) for split, file in unit.splits.items()
            }
            result = self.write_from(unit, readers, draft)
            if staged:
                staged.commit({"shuffle": self.text.layout.origin}, [], {})
        return result, []

    def _staged_name(self, unit: EncodeUnit) -> str | None:
        return unit.splits["train"].path.name if self._stages and "train" in unit.splits else None

    def _digest(self) -> str:
        try:
            return tokenizer_digest(locate(self._tokenizer_dir))
        except DataError as error:
            raise Unfinished(error) from None


class PublishShards(Publish):
    """Counts as done when the run reads stored shards.

    After a new shuffle it always runs, even if the shards came out the same, since it also removes the sorted runs.
    """

    def __init__(self, job: Job, text: Shuffled) -> None:
        super().__init__(text, stores=job.running.keep_shards)
        self._job = job

    def finished(self, unit: Unit) -> Finished[Unit, Sharded] | None:
        published = self.text.published if self.text.stored else None
        return Finished(unit, published.layout, published.manifest) if published else self._seen.get(unit.output)

    def prepare(self, units: Sequence[Unit], workers: Workers) -> None:
        save_valid(self._job, self.text.layout, list(filter(is_valid, self.text.files())))


MOST_SHARDS_FOR_ONE_JOB = 16  # it reads so many in less time than an array would wait in the queue


@dataclass(frozen=True, kw_only=True)
class ScanUnit(Unit):
    folder: Path


class Scan(Step[ScanUnit, FolderScan]):
    name, label, result_type = "scan", "Checking", FolderScan
    shared = interim = True

    def __init__(self, job: Job, encode: EncodeShards) -> None:
        self._job, self._encode, self.follows = job, encode, [encode]
        self.folder = job.folder / ".bart-prep-scans"
        self.settings = replace(job.checking, max_length=job.encoding.max_length)

    def expected_units(self) -> int:
        return self._encode.text.space.expected_shards()

    def units(self) -> list[ScanUnit]:
        units = []
        for folder in find_data_folders(self._job.data_dir):
            files = [(str(path), path.stat()) for path in sorted(folder.rglob("*")) if path.suffix != ".json"]
            state = [
                (os.path.relpath(name, folder), one.st_size, one.st_ctime_ns)
                for name, one in files
                if S_ISREG(one.st_mode)
            ]
            output = Output.in_folder(self.folder, digest_of(os.path.relpath(folder, self._job.data_dir)))
            settings, size = recorded(self.settings) | {"files": digest_of(state)}, sum(one[1] for one in state)
            units.append(ScanUnit(name=folder.name, output=output, settings=settings, size=size, folder=folder))
        return units

    def prepare(self, units: Sequence[ScanUnit], workers: Workers) -> None:
        self.folder.mkdir(exist_ok=True)

    def write(
        self, unit: ScanUnit, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[FolderScan, list[FileRecord]]:
        return scan(unit.folder, self.settings, workers, advance), []


class Check(Step[Unit, Nothing]):
    """It writes nothing, so it has no units, and is never taken for done."""

    name, result_type = "check", Nothing

    def __init__(self, job: Job, encode: EncodeShards, shared: bool) -> None:
        self._job, self._encode, self._scan = job, encode, Scan(job, encode)
        spread = shared and job.encoding.format == "bin" and self._scan.expected_units() > MOST_SHARDS_FOR_ONE_JOB
        self.follows = [self._scan if spread else encode]

    def units(self) -> list[Unit]:
        return []

    def done(self) -> bool:
        return False

    def write(
        self, unit: Unit, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[Nothing, list[FileRecord]]:
        raise AssertionError("there are no units")

    def run(self, workers: Workers, task: Task = ALONE) -> None:
        job, scans, settings = self._job, self._scan, self._encode.planned[0].settings
        remove_outdated(job.folder, settings["tokenizer"], settings["shuffle"], is_text=job.encoding.format != "bin")
        if job.encoding.format != "bin":
            return
        if scans.folder.exists() and scans.done():
            folders = [unit.folder for unit in scans.planned]
            result = judge(folders, [one.result for one in scans.results()], tokenizer=job.tokenizer_dir)
        else:
            result = check(job.data_dir, tokenizer=job.tokenizer_dir, settings=scans.settings, threads=workers.threads)
        shutil.rmtree(scans.folder, ignore_errors=True)
        if result.damaged:
            raise Damaged(*result.damaged)
        for warning in result.warnings:
            report.warn(warning)
        if result.errors:
            raise DataError("\n".join([*result.errors[:20], f"The data in {job.data_dir} failed the check."]))


class JobGraph(Graph):
    """`shared` says that tasks will share the work. That adds steps, and changes no output."""

    def __init__(self, job: Job, text: Shuffled, shared: bool, offline: bool) -> None:
        self.job, self.text, self.corpus, self.index = job, text, text.space.corpus, text.space.index
        self.tokenizer = CopyTokenizer(job, offline) if job.tokenizer else self._training(shared)
        languages = self.corpus.languages
        self.dictionary = DictionaryStep(job.tokenizer_dir, job.dictionary_path, languages).after(self.tokenizer)
        self.encode = EncodeShards(job, text).after(self.tokenizer, *text.steps)
        self.shard = PublishShards(job, text).after(*text.steps, *([] if text.stored else [self.encode]))
        check = Check(job, self.encode, shared)
        check.follows = [self.dictionary, self.shard, *check.follows]
        super().__init__(check)

    def clean_up(self) -> None:
        shutil.rmtree(self.index.folder, ignore_errors=True)

    def _training(self, shared: bool) -> AnyStep:
        job, settings = self.job, self.job.training_with_tags
        count = CountHead(self.text, self.index.folder, settings)
        worth_sharing = shared and settings.backend == "builtin" and count.expected_units() > 1
        return TrainOnHead(self.text, job.tokenizer_dir, settings, count if worth_sharing else None)


def plan(job: Job, corpus: Corpus, *, shared: bool = False, offline: bool = False) -> JobGraph:
    """The text comes from the stored shards if they are up to date, and none that a step must read is deleted."""
    text = Shuffled.found(job.workspace(corpus, shared))
    if text.published and not text.plan.done():  # a shuffle that has begun is finished, so that all tasks agree
        graph = JobGraph(job, text.as_stored(), shared, offline)
        units = graph.encode.planned if graph.tokenizer.done() else None
        todo = (unit for unit in units or () if not graph.encode.finished(unit))
        files = graph.text.files() if units is None else [file for unit in todo for file in unit.splits.values()]
        if all(file.path.exists() for file in files):
            return graph
    return JobGraph(job, text, shared, offline)


@contextmanager
def graph_of(
    job: Job, *, shared: bool = False, offline: bool = False, out_of_reach: bool = False
) -> Iterator[JobGraph]:
    """`offline` trusts the manifest in place of a given tokenizer. `out_of_reach` does so for the corpus too."""
    with job.opened(out_of_reach) as corpus:
        yield plan(job, corpus, shared=shared, offline=offline or out_of_reach)
