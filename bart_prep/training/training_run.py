"""One training as `pretrain` and `finetune` hand it to an engine, and what an engine must be able to do with it.

`training_setup.py` makes a `Training` from a `TrainingRequest`. Nothing here belongs to either engine.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Protocol

from bart_prep.base.errors import UsageError
from bart_prep.base.output import lock_folder
from bart_prep.data.dictionary import Dictionary
from bart_prep.data.model_description import ModelDescription, SpecialTokenLayout
from bart_prep.denoising.spelling import Array
from bart_prep.model.training_record import Plan, TrainingRecord
from bart_prep.tokenizer.interface import LoadedTokenizer
from bart_prep.training.batching import BatchSize
from bart_prep.training.launch import Devices
from bart_prep.training.plugin.stopping import StopRequest
from bart_prep.training.recipe import Flags, Recipe, format_flags
from bart_prep.training.save_dir import ResumePoint, copy_dictionary, copy_tokenizer, note_save_dir, set_aside
from bart_prep.training.starting_model import StartingModel, start_output
from bart_prep.training.training_data import PairData, TrainingData, verify_checksums


@dataclass(frozen=True, kw_only=True)
class TrainingRequest:
    """The options of `pretrain` or `finetune`."""

    engine_arguments: tuple[str, ...]  # what follows --
    save_dir: Path | None
    config: Path | None
    model: str | None  # --from
    tokenizer: str | None
    passes: float | None
    tokens: int | None
    engine: str
    fairseq_env: Path | None
    container: Path | None
    dry_run: bool
    preview: int | None = None  # the number of samples to show in place of training
    for_tasks: bool = False  # whether a dry run is to prepare the save dir, for the tasks of a SLURM job
    settled: bool = False  # whether a launcher started this process, after the save dir had been prepared

    def __post_init__(self) -> None:
        if self.dry_run and self.preview:
            raise UsageError("Give --dry-run or --preview, not both.")
        if self.passes is not None and not 0 < self.passes <= 10**6:
            raise UsageError(f"--passes must be above 0 and at most a million, not {self.passes:g}.")
        if self.passes and self.tokens:
            raise UsageError("Give --passes or --tokens, not both.")
        if self.engine_arguments and not (first := self.engine_arguments[0]).startswith("-"):
            raise UsageError(f"The command takes one folder, and then the engine's flags after --. {first} is neither.")

    @property
    def budget(self) -> str:
        """The flag that sets the training's length, or "" if there is none."""
        if self.passes:
            return f"--passes {self.passes:g}"
        return f"--tokens {self.tokens}" if self.tokens else ""


class SamplePreview(NamedTuple):
    """A noised sample, as `pretrain --preview` shows it."""

    source: str
    target: str
    source_tokens: int
    target_tokens: int


class Engine(Protocol):
    """A program that trains. The modules `fairseq_engine` and `transformers_engine` are the two engines."""

    NAME: str
    UPDATES_SPAN_FOLDERS: bool  # if not, each data folder ends with a smaller update
    PADS_TO_FIXED_WIDTHS: bool  # whether batches of text have only a few widths

    def recipe_flags(self, arguments: tuple[str, ...]) -> Flags:
        """Returns the user's arguments after -- as the flags of a recipe."""

    def find_resume_point(self, save_dir: Path, recipe: Recipe, verify: bool) -> ResumePoint:
        """Finds the checkpoint to go on from, and changes nothing. Without `verify`, it takes each for intact."""

    def find_devices(self, recipe: Recipe, request: TrainingRequest) -> Devices:
        """Asks the engine's own PyTorch for its GPUs, unless the recipe trains on the CPU."""

    def count_batches(self, lengths: Array, size: BatchSize) -> int:
        """Returns how many batches it makes of samples with these lengths."""

    def prepare_save_dir(self, training: "Training") -> None:
        """Writes what only this engine needs in the save dir, which is locked meanwhile."""

    def command(self, training: "Training") -> list[str]:
        """Returns what one process of the training runs. It refuses what the engine cannot do."""

    def run(self, training: "Training", stop: StopRequest) -> int:
        """Trains, and returns the exit status."""

    def preview(self, training: "Training", count: int) -> list[SamplePreview]:
        """Returns the first samples of a pretraining."""


@dataclass(frozen=True)
class Training:
    """A training that has been checked and planned."""

    request: TrainingRequest
    engine: Engine
    data: TrainingData
    plan: Plan
    recipe: Recipe  # with the user's flags, the architecture of `start`, and the plan's numbers
    save_dir: Path  # absolute
    resume_point: ResumePoint
    start: StartingModel | None  # None for a model that began with random weights
    tokenizer: LoadedTokenizer | None  # None if neither the data nor `start` has one
    languages: tuple[str, ...]  # those whose tags the model has, in the order of their embeddings
    spelled: Dictionary | None  # for pretraining, the data's dictionary with tokens in place of any numbers

    @property
    def resuming(self) -> bool:
        return self.resume_point.checkpoint is not None

    @property
    def description(self) -> ModelDescription:
        """The description of the model that the training makes."""
        if self.start:
            return self.start.description
        saved = ModelDescription.load(self.save_dir) if self.resuming else None  # `trim` leaves one, for example
        description = saved or ModelDescription()
        return replace(description, framing=description.framing.with_tags(self.languages))

    @property
    def framing(self) -> SpecialTokenLayout:
        return self.description.framing

    def command_line(self, *, settled: bool) -> list[str]:
        """Returns the arguments of a bart-prep command that repeats this training."""
        request = self.request
        if settled and request.config and request.config.is_fifo():
            raise UsageError(f"Each process reads the recipe, and {request.config} is a pipe. Save it to a file.")
        options = {
            "engine": self.engine.NAME,
            "save-dir": self.save_dir,
            "config": request.config,
            "from": request.model,
            "tokenizer": request.tokenizer,
            "passes": request.passes,
            "tokens": request.tokens,
            "fairseq-env": request.fairseq_env,
            "container": request.container,
        }
        flags: Flags = {name: str(value) for name, value in options.items() if value}
        flags["settled"] = settled
        return [self.data.command, str(self.data.out), *format_flags(flags), "--", *request.engine_arguments]

    def prepare_to_train(self) -> None:
        """Sets damaged checkpoints aside, adds this start to the record, and fills the save dir.

        Only the process that has claimed the save dir may call it.
        """
        verify_checksums(self.data)
        record = TrainingRecord.read(self.save_dir) if self.resuming else TrainingRecord()
        record.add_start(self.save_dir, self.plan, self.data.out, resuming=self.resuming)
        for checkpoint in self.resume_point.damaged:
            set_aside(checkpoint)
        self.fill_save_dir(record)

    def fill_save_dir(self, record: TrainingRecord) -> None:
        """Writes what the engine starts from, and what the checkpoints need to stand alone. A dry run may call it."""
        save_dir = self.save_dir
        record.command = self.data.command
        record.origin = self.start.origin if self.start else None
        with lock_folder(save_dir):
            if not self.start and not self.resuming:
                start_output(save_dir).remove()  # an earlier training with --from may have saved nothing else
            self.engine.prepare_save_dir(self)
            copy_dictionary(save_dir, self.data.dictionary, resuming=self.resuming)
            copy_tokenizer(save_dir, self.tokenizer, resuming=self.resuming)
            self.description.save(save_dir)
            record.write(save_dir)
        note_save_dir(save_dir, self.data.out)
        if isinstance(self.data, PairData):
            self.data.write_copy()
