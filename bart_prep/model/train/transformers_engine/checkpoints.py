"""The Trainer's folders SAVE_DIR/checkpoint-N, and what we keep in them in order to resume. It needs no torch."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from bart_prep.base import report
from bart_prep.base.errors import DataError, UsageError
from bart_prep.model.plugin.training_log import progress_of
from bart_prep.model.train.transformers_engine.batches import Position, digest_of_sizes
from bart_prep.model.train.transformers_engine.sources import Split

KEY = "bart_prep"  # in the `stateful_callbacks` of trainer_state.json
_STATE = "trainer_state.json"  # the Trainer writes it last


@dataclass(frozen=True)
class Resumption:
    position: Position
    sampling: dict[str, int]  # the settings without which the position would mean other samples
    architecture: dict[str, str | bool]
    version: int = 1

    def position_in(self, train: Split, sampling: dict[str, int], *, give_up: bool) -> Position:
        """Where to go on. `give_up` is the user's wish to start the next folder whatever is left of this one."""
        position, following = self.position, Position(self.position.epoch + 1)
        if give_up:
            return following
        for name, value in sampling.items():
            if self.sampling.get(name, value) != value:
                why = "" if name == "seed" else " (or max-tokens, where that is less)"
                raise UsageError(
                    f"The checkpoint's place in the data depends on {name}{why}, which was {self.sampling[name]} and "
                    f"is now {value}. Change it back, or go on with the next data folder: -- --ignore_data_skip"
                )
        if digest_of_sizes(train.sizes_of(position.epoch)) != position.digest:
            report.warn(
                f"The data has changed since the checkpoint, so its place in epoch {position.epoch} no longer fits. "
                "Training goes on with the next data folder."
            )
            return following
        return position

    def at(self, position: Position) -> Any:
        """For JSON."""
        return msgspec.to_builtins(replace(self, position=position))


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    update: int
    resumption: Resumption

    @classmethod
    def read(cls, folder: Path) -> "Checkpoint":
        try:
            state = json.loads((folder / _STATE).read_bytes())
            kept = state["stateful_callbacks"][KEY]
            if kept["version"] != Resumption.version:
                raise UsageError(f"{folder} is from a later bart-prep. Upgrade to resume from it.")
            return cls(folder, state["global_step"], msgspec.convert(kept, Resumption))
        except (OSError, ValueError, msgspec.DecodeError, KeyError, TypeError):
            raise DataError(
                f"{folder} is not a whole checkpoint of bart-prep's. Remove it to start again, or pass it to --from "
                "and choose another --save-dir."
            ) from None

    @classmethod
    def newest(cls, save_dir: Path) -> "Checkpoint | None":
        """A kill can leave the last one unfinished. If that was the very first, the training starts again."""
        numbered = [path for path in save_dir.glob("checkpoint-*") if path.name.partition("-")[2].isdecimal()]
        folders = sorted(numbered, key=lambda path: -int(path.name.partition("-")[2]))
        for folder in folders:
            with suppress(DataError):
                found = cls.read(folder)
                if folder != folders[0]:
                    report.warn(f"{folders[0]} is unfinished. Resuming from {folder.name} instead.")
                return found
        if len(folders) == 1 and not (folders[0] / _STATE).exists() and progress_of(save_dir):
            report.warn(f"{folders[0]} is unfinished, and there is no earlier checkpoint. Starting again.")
            return None
        return cls.read(folders[0]) if folders else None
