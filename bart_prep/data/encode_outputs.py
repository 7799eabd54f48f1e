"""Which outputs `encode` makes of its inputs."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from bart_prep.base.errors import UsageError
from bart_prep.base.output import Output
from bart_prep.base.paths import Paths, as_list
from bart_prep.base.steps import Unit
from bart_prep.corpus.files import InputFile, opened
from bart_prep.corpus.shard_folders import Sharded, is_valid, sharded_in, shards_in
from bart_prep.corpus.sources import as_input
from bart_prep.data.folders import data_output
from bart_prep.settings.corpus_settings import ReadSettings
from bart_prep.settings.data_settings import EncodeSettings
from bart_prep.settings.declaration import recorded_settings

_SHARD_NAME = re.compile(r"shard-\d{5,}")


@dataclass(frozen=True, kw_only=True)
class EncodeUnit(Unit):
    """A data folder, one language's part of one, or a file of encoded text."""

    target: Path
    splits: dict[str, InputFile]  # train, valid or both
    stage: int | None

    @property
    def is_text(self) -> bool:
        return self.settings.get("format") == "text"

    @property
    def language(self) -> str | None:
        return next(iter(self.splits.values())).language if "languages" in self.settings else None

    @property
    def shared_dictionary(self) -> Output | None:
        """fairseq wants a dictionary above the languages' folders. The first language's unit writes it."""
        first = self.language and self.language == self.settings["languages"][0]
        return Output.for_file(self.target.parent / "dict.txt") if first else None


@dataclass(frozen=True)
class EncodeInputs:
    train: Sequence[InputFile]
    valid: Sequence[InputFile]  # none, one, or one for each language
    layout: Sharded | None = None  # if they are all that one `shard` wrote

    @classmethod
    def of_shards(cls, shards: Sequence[InputFile], layout: Sharded | None) -> "EncodeInputs":
        return cls([one for one in shards if not is_valid(one)], list(filter(is_valid, shards)), layout)

    @property
    def languages(self) -> list[str]:
        return sorted({file.language for file in self.train if file.language})


@contextmanager
def encode_inputs(inputs: Paths, output_dir: Path, keep_lines: bool) -> Iterator[EncodeInputs]:
    arguments = as_list(inputs)
    folder = Path(arguments[0]) if len(arguments) == 1 and Path(arguments[0]).is_dir() and not keep_lines else None
    if folder and (shards := shards_in(folder)):
        yield EncodeInputs.of_shards(shards, sharded_in(folder))
        return
    splits = None if keep_lines else ("train", "valid") if folder else ("train",)
    with opened(arguments, output_dir, splits=splits) as files:
        for file in files:
            if file.language:
                raise UsageError(f"{file.name} is one language of a shard. Name its folder, {file.path.parent}, alone.")
        valid = [one for one in files if one.path.parent == folder and one.plain_name.stem == "valid"]
        valid = valid if len(valid) == 1 < len(files) else [one for one in files if folder and one.split == "valid"]
        if 1 < len(valid) < len(files):
            raise UsageError(f"{folder} has several validation files. Name the files to encode, or use `run`.")
        valid = valid if len(valid) < len(files) else []
        yield EncodeInputs([file for file in files if file not in valid], valid)


def encode_units(
    inputs: EncodeInputs, folder: Path, tokenizer_digest: str, reading: ReadSettings, settings: EncodeSettings
) -> list[EncodeUnit]:
    """In training order; valid text comes last."""
    if settings.keep_lines:
        if reading.documents not in ("auto", "lines"):
            raise UsageError(f"--keep-lines keeps each line, so it cannot go with --documents {reading.documents}.")
        settings = replace(settings, format="text", max_length=0)
    epochs, languages = 1 + max(file.epoch for file in inputs.train), inputs.languages
    if len(settings.stages) not in (0, 1, epochs):
        raise UsageError(
            f"--stages names {len(settings.stages)} sizes, one for each epoch, but the input has {epochs}. "
            f"Give a folder from: bart-prep shard --epochs {len(settings.stages)}"
        )
    check_format(settings, languages)
    # Shards are known by what they were made from, so that they need never be stored.
    layout = inputs.layout
    origin = {"shuffle": layout.origin, "shards": layout.count, "epochs": epochs} if layout and layout.origin else {}

    def unit(splits: dict[str, InputFile]) -> EncodeUnit:
        file = next(iter(splits.values()))
        own = replace(settings, stages=(), dropout=settings.dropout if "train" in splits else 0)
        kept = (
            recorded_settings(replace(own, seed=own.seed if own.dropout else 0))
            | {"tokenizer": tokenizer_digest}
            | origin
        )
        kept |= {} if file.recorded else recorded_settings(reading)
        kept |= {"languages": languages} if languages else {}
        stage = None
        if settings.stages and "train" in splits:
            stage = kept["stage"] = settings.stages[file.epoch % len(settings.stages)]
        name = _output_name(file, settings)
        return EncodeUnit(
            name=name,
            output=Output.for_file(folder / name) if settings.format == "text" else data_output(folder / name),
            settings=kept,
            inputs=[] if origin else list(map(as_input, splits.values())),
            size=sum(one.recorded.size if one.recorded else one.size for one in splits.values()),
            target=folder / name,
            splits=splits,
            stage=stage,
        )

    valid = {file.language: {"valid": file} for file in inputs.valid}
    if settings.format == "bin":
        units = [unit({"train": file, **valid.get(file.language, {})}) for file in inputs.train]
    else:
        units = [*(unit({"train": file}) for file in inputs.train), *map(unit, valid.values())]
    taken: dict[Path, EncodeUnit] = {}
    for one in units:
        if taken.setdefault(one.target, one) is not one:
            first, second = (next(iter(rival.splits.values())).name for rival in (taken[one.target], one))
            hint = "Rename one, or shard them together; for a language pair, pass --keep-lines."
            raise UsageError(f"{first} and {second} would both become {one.target}. {hint}")
    return units


def check_format(settings: EncodeSettings, languages: Sequence[str]) -> None:
    if languages and settings.format == "text":
        raise UsageError("Sources with a language become fairseq's multilingual folders, so leave out --format text.")


def _output_name(file: InputFile, settings: EncodeSettings) -> str:
    name = file.plain_name
    if file.language:
        return f"{name.name.partition('.')[0]}/{file.language}"
    if settings.keep_lines:
        return f"{name.stem}.bpe{name.suffix}"
    return f"{name.stem}.bpe" if settings.format == "text" else name.stem


def clear_other_layout(unit: EncodeUnit) -> None:
    """Where a shard's folder had other languages, or none, removes what would be in the way or pass for data."""
    if unit.shared_dictionary:
        if data_output(unit.target.parent).owned_names():
            data_output(unit.target.parent).remove()
        _remove_languages(unit.target.parent, unit.settings["languages"])
    elif not unit.language and not unit.is_text and Output.for_file(unit.target / "dict.txt").manifest():
        _remove_languages(unit.target, ())


def remove_leftovers(units: Sequence[EncodeUnit], folder: Path) -> None:
    """Removes what `encode` made of shards that an earlier layout had, and this one has not."""
    wanted, is_text = {unit.name.partition("/")[0] for unit in units}, units[0].is_text
    for path in sorted(folder.iterdir()):
        if path.name in wanted:
            continue
        with suppress(FileNotFoundError):  # another task is removing it too
            if is_text and path.suffix == ".bpe" and (_SHARD_NAME.fullmatch(path.stem) or path.stem == "valid"):
                Output.for_file(path).remove()
            elif not is_text and _SHARD_NAME.fullmatch(path.name) and path.is_dir():
                _remove_languages(path, ())
                data_output(path).remove()


def _remove_languages(folder: Path, kept: Sequence[str]) -> None:
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        if path.name not in kept and path.is_dir() and data_output(path).owned_names():
            data_output(path).remove()
    if not kept and Output.for_file(folder / "dict.txt").owned_names():
        Output.for_file(folder / "dict.txt").remove()
