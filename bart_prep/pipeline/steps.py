"""The steps that only `run` has, or that it sets up in its own way."""

from dataclasses import replace
from pathlib import Path

import msgspec

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.base.manifest import FileRecord, digest_of, record_of
from bart_prep.base.options import as_flags
from bart_prep.base.output import Draft, Input
from bart_prep.base.step import Step, Unfinished, Unit
from bart_prep.base.tasks import ALONE, Task
from bart_prep.base.workers import Workers
from bart_prep.corpus.read.shard_folders import shards_in
from bart_prep.corpus.shuffle.publish import Shard
from bart_prep.dataset.check.checking import check
from bart_prep.dataset.encode.encoding import Encode
from bart_prep.dataset.encode.outputs import EncodeInputs, check_format
from bart_prep.pipeline.job import Job
from bart_prep.tokenizer.kinds.loading import files_of, load_tokenizer, locate, tokenizer_output


class Nothing(msgspec.Struct):
    pass


class CopyTokenizer(Step[Unit, Nothing]):
    """`--tokenizer`: OUT gets a copy, so that it stands alone and compute nodes may be offline."""

    name, result_type = "tokenizer", Nothing

    def __init__(self, job: Job, out_of_reach: bool) -> None:
        self._given, self._folder, self._out_of_reach = str(job.tokenizer), job.tokenizer_dir, out_of_reach

    def units(self) -> list[Unit]:
        output, inputs = tokenizer_output(self._folder), list[Input]()
        if not self._out_of_reach or Path(self._given).resolve().is_relative_to(self._folder.parent.resolve()):
            main = locate(self._given)
            if main.parent.resolve() == self._folder.resolve():  # it is used in place
                return []
            inputs += files_of(main).values()
        elif manifest := output.manifest():
            inputs += manifest.inputs
        return [Unit(name=self.name, output=output, settings={"copied": True}, inputs=inputs)]

    def write(
        self, unit: Unit, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[Nothing, list[FileRecord]]:
        files = files_of(load_tokenizer(self._given).path)
        for name, path in files.items():
            draft.write(name, path.read_bytes())
        return Nothing(), [record_of(path, self._folder) for path in files.values()]


class EncodeShards(Encode):
    def __init__(self, job: Job, shard: Shard) -> None:
        check_format(job.encoding, shard.space.corpus.languages)
        self._job, self._shard = job, shard
        super().__init__(
            self._found, lambda: load_tokenizer(job.tokenizer_dir), job.data_dir, job.reading, job.encoding
        )

    def expected_units(self) -> int:
        return self._shard.space.expected_shards()

    def command(self) -> list[str]:
        job = self._job
        folders = [f"--tokenizer={job.tokenizer_dir}", f"--output-dir={job.data_dir}"]
        return ["encode", *folders, *as_flags(job.encoding, job.reading), "--", str(job.shards_dir)]

    def digest(self) -> str:
        try:
            return digest_of(locate(self._job.tokenizer_dir).read_bytes())
        except DataError as error:
            raise Unfinished(error) from None

    def _found(self) -> tuple[EncodeInputs, str]:
        if not (shards := shards_in(self._job.shards_dir)):
            raise Unfinished(f"{self._job.shards_dir} holds no shards yet. Run the command again.")
        return EncodeInputs.of_shards(shards), self.digest()


class Check(Step[Unit, Nothing]):
    """It writes nothing, so it has no units, and is never taken for done."""

    name, result_type = "check", Nothing

    def __init__(self, job: Job) -> None:
        self._job = job

    def units(self) -> list[Unit]:
        return []

    def done(self) -> bool:
        return False

    def command(self) -> list[str]:
        return ["run", "--finish", f"--output-dir={self._job.folder}"]

    def write(
        self, unit: Unit, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[Nothing, list[FileRecord]]:
        raise AssertionError("there are no units")

    def run(self, workers: Workers, task: Task = ALONE) -> None:
        job = self._job
        if job.encoding.format == "bin":
            checking = replace(job.checking, max_length=job.encoding.max_length)
            result = check(job.data_dir, tokenizer=job.tokenizer_dir, settings=checking, threads=workers.threads)
            for warning in result.warnings:
                report.warn(warning)
            if result.errors:
                raise DataError("\n".join([*result.errors[:20], f"The data in {job.data_dir} failed the check."]))
