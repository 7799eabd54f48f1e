"""Keeps a job from changing the vocabulary under a model that has been trained with it."""

from bart_prep.base.errors import DataError
from bart_prep.base.steps.graph import AnyStep, lasting_before
from bart_prep.base.steps.step import Unfinished
from bart_prep.model.train.save_dirs import checkpoints_of
from bart_prep.pipeline.graph import JobGraph
from bart_prep.tokenizer.kinds.loading import locate, tokenizer_digest, tokenizer_output


class WouldRetrain(DataError):
    """The command line adds the command that keeps the tokenizer."""


def guard_checkpoints(graph: JobGraph) -> None:
    job = graph.job
    if not job.dictionary_path.exists() or not (checkpoints := checkpoints_of(job.folder)):
        return
    harm = f"The checkpoints in {', '.join(map(str, checkpoints))} would no longer fit the data"
    afresh = "To start afresh, move them away or choose another -o."
    if job.tokenizer is None and any(map(_would_change, [*lasting_before(graph.tokenizer), graph.tokenizer])):
        raise WouldRetrain(
            f"The corpus or the settings have changed, so this would train a new tokenizer with other ids. {harm}. "
            f"{afresh} To keep the tokenizer and go on training, use --tokenizer {job.tokenizer_dir}."
        )
    if not job.tokenizer_dir.is_dir() or tokenizer_output(job.tokenizer_dir).pending_path.exists():
        return  # there is nothing to compare with
    if job.tokenizer:
        old, new = (tokenizer_digest(locate(one)) for one in (job.tokenizer_dir, job.tokenizer))
        if old != new:
            raise DataError(f"{job.tokenizer} is not the tokenizer in {job.tokenizer_dir}. {harm}. {afresh}")
    known = graph.dictionary.units()[0].output.manifest()
    if known and list(known.settings.get("languages", ())) != graph.corpus.languages:
        raise DataError(f"The languages have changed, and a model has a row for each one's tag. {harm}. {afresh}")


def _would_change(step: AnyStep) -> bool:
    """False where it would only write lost files again."""
    try:
        return not all(unit.output.made_from(step.recorded(unit), unit.inputs) for unit in step.units())
    except Unfinished:
        return True
