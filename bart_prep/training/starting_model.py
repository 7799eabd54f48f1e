"""`--from MODEL`: the model that a training starts from, and the record of it in SAVE_DIR/start/.

The record holds the architecture, so resuming needs neither the model nor `--from`.
"""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.manifest import record_file
from bart_prep.base.output import Output, lock_folder
from bart_prep.data.dictionary import Dictionary, matched_languages, tag_of
from bart_prep.data.model_description import NO_TAG, Description, Framing, pair_tags
from bart_prep.model.architecture import export_obstacle
from bart_prep.model.opening import open_model
from bart_prep.model.search import TRANSLATION, usual_search
from bart_prep.tokenizer.interface import Tokenizer
from bart_prep.training.recipe import Flags
from bart_prep.training.training_data import PairData, TextData

if TYPE_CHECKING:
    from bart_prep.model.conversion import Bart

_CHECKPOINT = "start.pt"


@dataclass(frozen=True)
class Start:
    name: str  # as the user gave it
    flags: Flags  # the architecture
    languages: tuple[str, ...]  # those of the training's tags, as the data names them
    description: Description  # of the model that the training makes
    model: "Bart | None"  # with a row for each symbol of the data; None when the training resumes

    @classmethod
    def open(cls, name: str, data: TextData | PairData, tokenizer: Tokenizer | None, recipe: str) -> "Start":
        """`recipe` is the name of a fine-tuning's built-in recipe, whose search a model without its own gets."""
        model = open_model(name)
        model.description.check_trainable(model.path)
        if isinstance(data, TextData):
            languages = _text_languages(data, model.framing, name)
            alone = languages * 2 if len(languages) == 1 else ()
            description = model.description.trained_as(model.framing.with_tags(languages, alone))
        else:
            tags = _pair_tags(data, model.framing)
            description = model.description.trained_as(model.framing.with_tags(tags, tags))
            languages = description.framing.languages
            if description.search.keys().isdisjoint(["num_beams", "do_sample"]):
                usual = usual_search(recipe, data.out / data.prefix("train", data.target).name)
                description = replace(description, search=usual | description.search)
        model = model.fitted(data.dictionary, languages=languages, tokenizer=tokenizer, description=description)
        return cls(name, model.flags, languages, model.description, model)

    @property
    def fairseq_obstacle(self) -> str | None:
        return self.model.fairseq_obstacle if self.model else None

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
        if not record:
            return None
        languages = tuple(record["languages"])
        # A save dir without a description has the forms of fairseq's stock tasks.
        stock = Framing() if isinstance(data, TextData) else Framing("TEXT </s>")
        direction, search = ((data.source, data.target), TRANSLATION) if isinstance(data, PairData) else ((), {})
        description = Description.saved(save_dir) or Description(stock.with_tags(languages, direction), search)
        if isinstance(data, TextData) and data.languages not in ((), (NO_TAG,), languages):
            languages = _text_languages(data, description.framing, record["name"])
            if not set(languages) <= set(record["languages"]):  # the data has gained a language
                description = replace(description, framing=description.framing.with_tags(languages))
        if isinstance(data, PairData):
            own, tags = description.framing, _pair_tags(data, description.framing)
            if own.with_tags(tags, tags) != own:
                raise DataError(
                    f"{data.out} has other language tags than the training in {save_dir}. "
                    f"To start from that, pass --from {save_dir} and another --save-dir."
                )
        return cls(record["name"], record["flags"], languages, description, None)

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
        with lock_folder(output.folder):
            if not output.up_to_date(settings, inputs):
                with output.writing(inputs) as draft:
                    if for_fairseq:
                        draft.write(_CHECKPOINT, self.model.checkpoint())
                    draft.commit(settings, [record_file(path, output.folder) for path in inputs], {})


def starting_checkpoint(save_dir: Path) -> Path:
    return _output(save_dir).folder / _CHECKPOINT


def forget_start(save_dir: Path) -> None:
    """For a training from random weights, where an earlier one with `--from` saved nothing."""
    _output(save_dir).remove()


def _output(save_dir: Path) -> Output:
    return Output.in_folder(save_dir / "start", "start")


def _pair_tags(data: PairData, own: Framing) -> list[str]:
    """Those that `pairs` chose. Other data has only the names of its two sides."""
    recorded = pair_tags(data.out)
    return own.tags_for((data.source, data.target)) if recorded is None else recorded


def _text_languages(data: TextData, own: Framing, name: str) -> tuple[str, ...]:
    """A model with tags trains without them only if the user asks for that, and never with two for one language."""
    if data.languages == (NO_TAG,):
        return ()
    advice = f'Name it in a recipe, as in langs = "de". To train without tags, say langs = "{NO_TAG}".'
    own.check_text_languages(data.languages, name, advice)
    symbols, meant = set(Dictionary.read(data.dictionary).symbols), matched_languages(data.languages, own.languages)
    twice = {given: language for given, language in meant.items() if tag_of(language) in symbols}
    for given in (one for one in twice if tag_of(one) in symbols):
        raise DataError(
            f"{data.dictionary} has a new tag for {given} beside {twice[given]}, which {name} knows. "
            f"Name the language {twice[given]}, and prepare the data again."
        )
    return tuple(twice.get(one, one) for one in data.languages) or own.languages
