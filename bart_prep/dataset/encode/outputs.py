"""Which outputs `encode` makes of its inputs, and which of them are done."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bart_prep.base.errors import UsageError
from bart_prep.base.manifest import FileRecord, Manifest
from bart_prep.base.options import recorded
from bart_prep.base.output import Output
from bart_prep.base.paths import Paths, as_list
from bart_prep.corpus.read.files import InputFile, find, opened, shards_in
from bart_prep.formats.data_folders import data_output
from bart_prep.settings.encoding import EncodeSettings
from bart_prep.settings.reading import ReadSettings

_SHARD_NAME = re.compile(r"shard-\d{5,}")


@dataclass(frozen=True)
class EncodeJob:
    """One output: a data folder, or a file of encoded text."""

    target: Path
    splits: dict[str, InputFile]  # train, valid or both
    stage: int | None
    recipe: dict[str, Any]

    @property
    def is_text(self) -> bool:
        return self.recipe.get("format") == "text"

    @property
    def output(self) -> Output:
        return Output.single(self.target) if self.is_text else data_output(self.target)

    def done(self) -> Manifest | None:
        """Like `Output.current`, but a shard that has been deleted counts as what its manifest says it was."""
        output = self.output
        manifest = output.manifest()
        if manifest is None or manifest.settings != self.recipe or len(manifest.inputs) != len(self.splits):
            return None
        same = all(map(self._is_same, manifest.inputs, self.splits.values()))
        return manifest if same and output.whole(manifest) else None

    def _is_same(self, used: FileRecord, source: InputFile) -> bool:
        if source.recorded and not source.path.exists():
            return source.recorded.xxh3 == used.xxh3
        return used.matches(source.path, self.output.folder)


@dataclass(frozen=True)
class EncodeInputs:
    train: Sequence[InputFile]
    valid: InputFile | None
    whole_layout: bool  # they are all that one `shard` wrote


def inputs_in_shard_folder(folder: Path) -> EncodeInputs | None:
    shards = shards_in(folder)
    return _with_valid(shards, folder, whole_layout=True) if shards else None


@contextmanager
def encode_inputs(inputs: Paths, output_dir: Path, keep_lines: bool) -> Iterator[EncodeInputs]:
    arguments = as_list(inputs)
    folder = Path(arguments[0]) if len(arguments) == 1 and Path(arguments[0]).is_dir() and not keep_lines else None
    if folder and (layout := inputs_in_shard_folder(folder)):
        yield layout
        return
    with nullcontext(find(arguments[0], output_dir)) if folder else opened(arguments, output_dir) as sources:
        yield _with_valid(sources, folder, whole_layout=False)


def _with_valid(sources: Sequence[InputFile], folder: Path | None, whole_layout: bool) -> EncodeInputs:
    valid = [one for one in sources if one.path.parent == folder and one.plain_name.stem == "valid"]
    if len(valid) != 1 or len(sources) == 1:
        return EncodeInputs(sources, None, whole_layout)
    return EncodeInputs([source for source in sources if source is not valid[0]], valid[0], whole_layout)


def encode_jobs(
    inputs: EncodeInputs, folder: Path, tokenizer_digest: str, reading: ReadSettings, settings: EncodeSettings
) -> list[EncodeJob]:
    """The jobs, in training order; valid text comes last."""
    if settings.keep_lines:
        if reading.documents != "lines":
            raise UsageError("--keep-lines keeps each line, so it cannot go with --documents blank-line.")
        settings = replace(settings, format="text", max_length=0)
    epochs = 1 + max(source.epoch for source in inputs.train)
    if len(settings.stages) not in (0, 1, epochs):
        raise UsageError(
            f"--stages names {len(settings.stages)} sizes, one for each epoch, but the input has {epochs}. "
            f"Give a folder from: bart-prep shard --epochs {len(settings.stages)}"
        )

    def job(splits: dict[str, InputFile]) -> EncodeJob:
        source = next(iter(splits.values()))
        own = replace(settings, stages=(), dropout=settings.dropout if "train" in splits else 0)
        recipe = recorded(replace(own, seed=own.seed if own.dropout else 0)) | {"tokenizer": tokenizer_digest}
        recipe |= {} if source.recorded else recorded(reading)
        stage = None
        if settings.stages and "train" in splits:
            stage = recipe["stage"] = settings.stages[source.epoch % len(settings.stages)]
        return EncodeJob(folder / _output_name(source, settings), splits, stage, recipe)

    valid = {"valid": inputs.valid} if inputs.valid else {}
    if settings.format == "bin":
        jobs = [job({"train": source, **valid}) for source in inputs.train]
    else:
        jobs = [*(job({"train": source}) for source in inputs.train), *([job(valid)] if valid else [])]
    taken: dict[Path, EncodeJob] = {}
    for one in jobs:
        if taken.setdefault(one.target, one) is not one:
            first, second = (next(iter(rival.splits.values())).name for rival in (taken[one.target], one))
            hint = "Rename one, or shard them together; for a language pair, pass --keep-lines."
            raise UsageError(f"{first} and {second} would both become {one.target}. {hint}")
    return jobs


def _output_name(source: InputFile, settings: EncodeSettings) -> str:
    name = source.plain_name
    if settings.keep_lines:
        return f"{name.stem}.bpe{name.suffix}"
    return f"{name.stem}.bpe" if settings.format == "text" else name.stem


def remove_leftovers(jobs: Sequence[EncodeJob], folder: Path) -> None:
    """Removes what `encode` made of shards that an earlier layout had, and this one has not."""
    wanted = {job.target.name for job in jobs}
    for path in sorted(folder.iterdir()):
        if path.name in wanted:
            continue
        with suppress(FileNotFoundError):  # another task is removing it too
            if jobs[0].is_text and path.suffix == ".bpe" and (_SHARD_NAME.fullmatch(path.stem) or path.stem == "valid"):
                Output.single(path).remove()
            elif not jobs[0].is_text and _SHARD_NAME.fullmatch(path.name):
                data_output(path).remove()
