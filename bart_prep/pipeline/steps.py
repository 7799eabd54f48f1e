"""The steps of a job. Each knows whether it is done, and does nothing if it is."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bart_prep.base.manifest import Manifest, digest_of, record_of
from bart_prep.base.options import recorded
from bart_prep.base.output import Output, made_folder
from bart_prep.base.workers import Workers
from bart_prep.corpus.read.files import InputFile, opened
from bart_prep.corpus.shuffle.sharding import Sharding, sharding_of
from bart_prep.dataset.encode.encoding import Encoding
from bart_prep.dataset.encode.outputs import EncodeJob, encode_jobs, inputs_in_shard_folder, remove_leftovers
from bart_prep.dataset.make_dict import make_dict
from bart_prep.pipeline.job import Job
from bart_prep.tokenizer.kinds.loading import files_of, load_tokenizer, locate, tokenizer_output
from bart_prep.tokenizer.train import training


@dataclass(frozen=True)
class Steps:
    job: Job
    sharding: Sharding

    @property
    def sources(self) -> Sequence[InputFile]:
        return self.sharding.sources

    def tokenizer_done(self) -> bool:
        job = self.job
        if job.tokenizer is None:
            return bool(training.trained(self.sources, job.tokenizer_dir, job.reading, job.training))
        main, output = locate(job.tokenizer), tokenizer_output(job.tokenizer_dir)
        in_place = main.parent.resolve() == job.tokenizer_dir.resolve()
        return in_place or bool(output.current({"copied": True}, list(files_of(main).values())))

    def make_tokenizer(self, workers: Workers) -> None:
        job = self.job
        if job.tokenizer is None:
            with made_folder(job.tokenizer_dir):
                training.train(self.sources, job.tokenizer_dir, job.reading, job.training, workers)
        elif not self.tokenizer_done():
            files = files_of(load_tokenizer(job.tokenizer).path)
            with tokenizer_output(job.tokenizer_dir).writing(files.values()) as draft:
                for name, path in files.items():
                    draft.write(name, path.read_bytes())
                draft.commit({"copied": True}, [record_of(one, job.tokenizer_dir) for one in files.values()], {})

    def dictionary_done(self) -> bool:
        output = Output.single(self.job.dictionary_path)
        return self.tokenizer_done() and bool(output.current({}, [locate(self.job.tokenizer_dir)]))

    def make_dictionary(self) -> None:
        if not self.dictionary_done():
            make_dict(self.job.tokenizer_dir, self.job.dictionary_path)

    def shards_done(self) -> bool:
        """Shards that were deleted count as done for as long as what was encoded from them is up to date."""
        output = self.sharding.output
        manifest = self._shards_manifest()
        if manifest is None or output.pending_path.exists():
            return False
        lost = {file.path for file in manifest.outputs if not file.matches(output.folder / file.path, output.folder)}
        if not lost:
            return True
        if not self.tokenizer_done() or any((output.folder / name).exists() for name in lost):
            return False
        jobs = self.encode_jobs()
        return all(job.done() for job in jobs if any(source.path.name in lost for source in job.splits.values()))

    def _shards_manifest(self) -> Manifest | None:
        return self.sharding.output.made_from(self.sharding.recipe, self.sharding.inputs)

    def make_shards(self, workers: Workers) -> None:
        if self.shards_done():
            self.sharding.clean_up()
        else:
            with made_folder(self.job.shards_dir):
                self.sharding.run(workers)

    def encode_jobs(self) -> list[EncodeJob]:
        """For the shards and the tokenizer that are there now; none if there are no shards."""
        job, inputs = self.job, inputs_in_shard_folder(self.job.shards_dir)
        if inputs is None:
            return []
        digest = digest_of(locate(job.tokenizer_dir).read_bytes())
        return encode_jobs(inputs, job.data_dir, digest, job.reading, job.encoding)

    def encode(self, workers: Workers) -> None:
        job, jobs = self.job, self.encode_jobs()
        with made_folder(job.data_dir):
            Encoding(load_tokenizer(job.tokenizer_dir), job.reading, job.encoding, workers).run(
                jobs, self.sharding.inputs
            )
            remove_leftovers(jobs, job.data_dir)  # last, or an earlier layout less its end could pass for whole


class StepsWithoutInputs(Steps):
    """For telling what is done when the inputs are out of reach. The manifests stand in for them."""

    def __init__(self, job: Job) -> None:
        super().__init__(job, Sharding([], [], job.shards_dir, job.reading, job.sharding))

    def tokenizer_done(self) -> bool:
        job, output = self.job, tokenizer_output(self.job.tokenizer_dir)
        manifest = output.manifest()
        if job.tokenizer and Path(job.tokenizer).resolve().is_relative_to(job.tokenizer_dir.resolve()):
            return Path(job.tokenizer).exists()  # it is used in place
        if manifest is None or not output.whole(manifest):
            return False
        settings = training.as_recorded(job.training, manifest)
        return job.tokenizer is not None or manifest.settings == recorded(job.reading, settings)

    def _shards_manifest(self) -> Manifest | None:
        manifest = self.sharding.output.manifest()
        settings = manifest and {name: value for name, value in manifest.settings.items() if name != "valid_files"}
        return manifest if settings == self.sharding.recipe else None


@contextmanager
def steps_of(job: Job) -> Iterator[Steps]:
    with (
        opened(job.corpus, job.folder) as sources,
        sharding_of(sources, job.shards_dir, job.reading, job.sharding) as sharding,
    ):
        yield Steps(job, sharding)
