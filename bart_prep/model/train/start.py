"""`--from MODEL`: the model that a training starts from, and the record of it in SAVE_DIR/start/.

The record holds the architecture, so resuming needs neither the model nor `--from`.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from bart_prep.base import report
from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.folders import taking_turns
from bart_prep.base.manifest import record_of
from bart_prep.base.output import Output
from bart_prep.formats.dictionary import Dictionary
from bart_prep.formats.language_tags import tag_of
from bart_prep.model.convert.architecture import export_obstacle
from bart_prep.model.convert.opening import open_model
from bart_prep.model.train.data import PairData, TextData
from bart_prep.model.train.recipe import Flags
from bart_prep.tokenizer.kinds.interface import Tokenizer

if TYPE_CHECKING:
    from bart_prep.model.convert.model import Model

_CHECKPOINT = "start.pt"


@dataclass(frozen=True)
class Start:
    name: str  # as the user gave it
    flags: Flags  # the architecture
    languages: tuple[str, ...]  # those of the training's tags
    model: "Model | None"  # with a row for each symbol of the data; None when the training resumes

    @classmethod
    def open(cls, name: str, data: TextData | PairData, tokenizer: Tokenizer | None) -> "Start":
        model = open_model(name)
        known = model.framing.languages
        languages = data.languages if isinstance(data, TextData) else _pair_languages(data, known)
        if known and not languages:
            advice = "Give each source a language" if isinstance(data, TextData) else "Name the languages to `pairs`"
            report.warn(
                f"{name} was trained with language tags ({', '.join(known[:5])}{', ...' * bool(known[5:])}), and "
                f"{data.out} has none of them, so training goes on without tags. {advice} to keep them."
            )
        model = model.fitted(data.dictionary, languages=languages, tokenizer=tokenizer)
        return cls(name, model.flags, languages, model)

    @classmethod
    def resumed(cls, save_dir: Path, name: str | None, data: TextData | PairData) -> "Start | None":
        """What the training in the save dir began with. Refuses another `--from`, which the engine would ignore."""
        manifest = _output(save_dir).manifest()
        record = manifest.settings if manifest else {}
        if record.get("command", data.command) != data.command:
            raise DataError(
                f"{save_dir} holds what `bart-prep {record['command']}` trained, and {data.command} cannot resume it. "
                f"To start from it, pass --from {save_dir} and another --save-dir."
            )
        if name is not None and name != record.get("name") and os.path.realpath(name) != record.get("path"):
            raise DataError(
                f"{save_dir} holds a training that began with {record.get('name', 'other weights')}, and resuming it "
                f"would ignore --from {name}. Choose another --save-dir, or leave out --from to resume."
            )
        return cls(record["name"], record["flags"], tuple(record["languages"]), None) if record else None

    def refuse_contradictions(self, given: Flags, flags: Flags) -> None:
        """With another number of heads, say, the weights would load and compute something else.

        `given` are the flags after --, and `flags` has the recipe's too.
        """
        for flag, value in self.flags.items():
            if given.get(flag, value) != value:
                own = f"has --{flag} {value}" if isinstance(value, str) else f"has no --{flag}"
                raise UsageError(f"The architecture comes from {self.name}, which {own}. Leave that flag out.")
        if obstacle := export_obstacle(flags | self.flags):
            raise UsageError(f"These flags give another architecture than {self.name} has: {obstacle}.")

    def keep(self, save_dir: Path, data: TextData | PairData, *, for_fairseq: bool) -> None:
        if self.model is None:
            return
        output, inputs = _output(save_dir), [*self.model.files, data.dictionary]
        record = {"name": self.name, "path": os.path.realpath(self.name), "command": data.command}
        settings = record | {"for_fairseq": for_fairseq, "flags": self.flags, "languages": list(self.languages)}
        with taking_turns(output.folder):
            if not output.current(settings, inputs):
                with output.writing(inputs) as draft:
                    if for_fairseq:
                        draft.write(_CHECKPOINT, self.model.checkpoint())
                    draft.commit(settings, [record_of(path, output.folder) for path in inputs], {})


def starting_checkpoint(save_dir: Path) -> Path:
    return _output(save_dir).folder / _CHECKPOINT


def forget_start(save_dir: Path) -> None:
    """For a training from random weights, where an earlier one with `--from` saved nothing."""
    _output(save_dir).remove()


def _output(save_dir: Path) -> Output:
    return Output.in_folder(save_dir / "start", "start")


def _pair_languages(data: PairData, known: tuple[str, ...]) -> tuple[str, ...]:
    """Pairs get tags if the model has learned to read tags, and a side is named for a language that has one."""
    symbols, sides = set(Dictionary.read(data.dictionary).symbols), (data.source, data.target)
    tagged = known and any(side in known or tag_of(side) in symbols for side in sides)
    return tuple(dict.fromkeys([*known, *sides])) if tagged else ()
