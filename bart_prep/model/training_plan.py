"""SAVE_DIR/plan.json: how long a training is, and in what steps. `planning.py` makes it, and both engines follow it."""

from pathlib import Path

import msgspec

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.base.output import Output

NAME = "plan.json"


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    """Tokens are those of the targets, and a pair counts with its longer side."""

    version: int = 1
    command: str  # pretrain or finetune
    engine: str
    recipe: str  # the built-in one, which may lie under a file of the user's
    parameters: int | None  # None for an architecture other than BART's and mBART's
    data: str  # its folder, relative to the save dir
    tokens_per_sample: int | None  # None for pairs
    asked: str  # the --passes or --tokens that it was made for, if any
    held_out: int  # the pairs that stand in for a valid split

    data_tokens: int  # in one pass
    tokens: int
    passes: float
    updates: int  # the length of the schedule
    last_update: int  # it differs only if the user says so
    learning_rate: float
    warmup_updates: int

    devices: int
    on_cpu: bool
    max_tokens: int | None  # the limits of one device's batch
    batch_size: int | None
    update_freq: int  # each device's batches in an update
    room_per_update: int  # what those limits add up to, which holds when the devices change
    tokens_per_update: int  # the mean of what is really in one
    widths: tuple[int, ...]  # see `BatchSize`

    validate_every: int  # 0 for never
    save_every: int
    log_every: int
    patience: int  # it stops after so many validations that are worse than an earlier one; 0 for never

    @classmethod
    def read(cls, save_dir: Path) -> "Plan | None":
        path = save_dir / NAME
        if not path.is_file():
            return None
        try:
            fields = msgspec.json.decode(path.read_bytes(), type=dict)
            if fields.get("version") != 1:
                raise DataError(f"{path} is from a later bart-prep. Please upgrade.")
            return msgspec.convert(fields, cls)
        except msgspec.DecodeError as error:
            raise DataError(
                f"{path} is damaged: {error}. Remove it, and give the training's numbers in a recipe or after --."
            ) from None

    def write(self, save_dir: Path) -> None:
        Output.for_file(save_dir / NAME).write_atomically(
            save_dir / NAME, msgspec.json.format(msgspec.json.encode(self)) + b"\n"
        )

    def rows(self) -> list[tuple[str, str]]:
        """A label and a text for each part, to show."""
        where = "the CPU" if self.on_cpu else report.plural(self.devices, "GPU")
        limits = [(self.max_tokens, "token"), (self.batch_size, "sample")]
        batch = " and ".join(report.plural(count, noun) for count, noun in limits if count)
        batches = self.devices * self.update_freq
        passes = f"{self.passes:,.1f}" if self.passes >= 1 else f"{self.passes:.2g}"
        schedule = f", of a schedule of {self.updates:,}" if self.last_update != self.updates else ""
        validation = f"every {report.plural(self.validate_every, 'update')}" if self.validate_every else "none"
        if self.held_out:
            validation += f", on {report.plural(self.held_out, 'pair')} held out from training"
        if self.validate_every and self.patience:
            validation += f"; stops after {self.patience:,} in a row that are worse than the best"
        return [
            *([("Parameters", f"{self.parameters:,}")] if self.parameters else []),
            ("Tokens", f"{self.tokens:,}"),
            ("Passes", f"{passes}, of {self.data_tokens:,} tokens each"),
            ("Updates", f"{self.last_update:,}{schedule}"),
            (
                "Batch",
                f"{self.tokens_per_update:,} tokens in an update: {batches:,} batch{'es' * (batches > 1)} of at most "
                f"{batch}, on {where}",
            ),
            (
                "Learning rate",
                f"{self.learning_rate:g}, after a warm-up of {report.plural(self.warmup_updates, 'update')}",
            ),
            ("Validation", validation),
            ("Checkpoints", f"every {report.plural(self.save_every, 'update')}"),
        ]
