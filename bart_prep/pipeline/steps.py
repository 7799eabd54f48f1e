"""The steps that only `run` has, or that it sets up in its own way."""

from pathlib import Path

import msgspec

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.base.manifest import FileRecord, record_of
from bart_prep.base.options import as_flags
from bart_prep.base.output import Draft, Input
from bart_prep.base.steps.step import Step, Unfinished, Unit
from bart_prep.base.workers import Workers
from bart_prep.corpus.read.shard_folders import shards_in
from bart_prep.corpus.shuffle.publish import Shard
from bart_prep.dataset.encode.encoding import Encode
from bart_prep.dataset.encode.outputs import EncodeInputs, check_format
from bart_prep.pipeline.job import Job
from bart_prep.tokenizer.kinds.loading import files_of, load_tokenizer, locate, tokenizer_digest, tokenizer_output


class Nothing(msgspec.Struct):
    pass


class CopyTokenizer(Step[Unit, Nothing]):
    """`--tokenizer`: OUT gets a copy, so that it stands alone and compute nodes may be offline."""

    name, result_type = "tokenizer", Nothing

    def __init__(self, job: Job, offline: bool) -> None:
        self._given, self._folder, self._offline = str(job.tokenizer), job.tokenizer_dir, offline

    def units(self) -> list[Unit]:
        output, inputs = tokenizer_output(self._folder), list[Input]()
        if not self._offline or Path(self._given).resolve().is_relative_to(self._folder.parent.resolve()):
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

    def expected_shards(self) -> int:
        space = self._shard.space
        return space.expected_shards() // max(len(space.corpus.languages), 1)

    def expected_units(self) -> int:
        """Without stored shards, an earlier step does the work."""
        return self._shard.space.expected_shards() if self._job.running.keep_shards else 1

    def command(self) -> list[str]:
        job = self._job
        folders = [f"--tokenizer={job.tokenizer_dir}", f"--output-dir={job.data_dir}"]
        return ["encode", *folders, *as_flags(job.encoding, job.reading), "--", str(job.shards_dir)]

    def digest(self) -> str:
        try:
            return tokenizer_digest(locate(self._job.tokenizer_dir))
        except DataError as error:
            raise Unfinished(error) from None

    def _found(self) -> tuple[EncodeInputs, str]:
        if not (shards := shards_in(self._job.shards_dir)):
            raise Unfinished(f"{self._job.shards_dir} holds no shards yet. Run the command again.")
        return EncodeInputs.of_shards(shards), self.digest()
