"""One training, as `pretrain` or `finetune` hands it to an engine. Nothing here belongs to either engine."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from bart_prep.base import report
from bart_prep.base.errors import DataError, UsageError
from bart_prep.formats.data_folders import DataFolder
from bart_prep.formats.dictionary import Dictionary
from bart_prep.formats.language_tags import checked_languages
from bart_prep.formats.recognizing import mapping_of
from bart_prep.model.convert.architecture import export_obstacle
from bart_prep.model.convert.framing import Framing
from bart_prep.model.train import save_dirs
from bart_prep.model.train.data import PairData, TextData
from bart_prep.model.train.recipe import Flags, Recipe, flags_among, words_of
from bart_prep.model.train.start import Start, forget_start
from bart_prep.tokenizer.kinds.interface import Tokenizer
from bart_prep.tokenizer.kinds.loading import load_tokenizer


@dataclass(frozen=True)
class Training:
    engine: str  # fairseq or transformers
    data: TextData | PairData
    recipe: Recipe  # with the architecture of `start`, and without `words`
    save_dir: Path  # absolute
    resuming: bool  # whether it holds a checkpoint to go on from
    start: Start | None  # None for a model that began with random weights
    words: tuple[str, ...]  # the user's own arguments for the engine
    command_line: tuple[str, ...]  # the words after `bart-prep` that repeat this training
    tokenizer: Tokenizer | None  # None if neither the data nor `start` tells
    languages: tuple[str, ...]  # those whose tags the model has, in the order of their rows; none for untagged data
    spelled: Dictionary | None  # for pretraining: the data's dictionary, with tokens in place of any numbers

    @classmethod
    def describe(
        cls,
        data: TextData | PairData,
        *,
        config: Path | None,
        engine: str,
        save_dir: Path | None,
        model: str | None,
        tokenizer: str | None,
        words: Sequence[str],
    ) -> "Training":
        """Checks that the data, the model to start from and the save dir fit together. It writes nothing."""
        recipe, given = Recipe.load(config, data.recipes), flags_among(words)
        folder = _save_dir(given, save_dir, recipe, data)
        flags = recipe.flags | given if engine == "fairseq" else recipe.flags
        resuming = save_dirs.check(folder, engine, data.dictionary, flags)
        if isinstance(data, TextData) and isinstance(named := flags.get("langs"), str):
            data = replace(data, languages=checked_languages(named))  # as for one language's text, to give it a tag

        loaded = _tokenizer_of(data, tokenizer, folder if resuming else None)
        start = Start.resumed(folder, model, data) if resuming else Start.open(model, data, loaded) if model else None
        if start:
            start.refuse_contradictions(given, flags)
            recipe, loaded = recipe.under(start.flags), loaded or (start.model.tokenizer if start.model else None)
        elif isinstance(data, PairData):
            raise UsageError(f"{folder} has no fine-tuning to resume. Give --from MODEL and an empty --save-dir.")
        elif not resuming and engine == "fairseq" and (obstacle := export_obstacle(flags)):
            report.warn(f"export-hf, generate and --from will not take this model: {obstacle}.")

        languages = data.languages if isinstance(data, TextData) else start.languages if start else ()
        spelled = data.spelled(loaded) if isinstance(data, TextData) else None
        options = {"engine": engine, "save-dir": folder, "config": config, "from": model, "tokenizer": tokenizer}
        option_words = words_of({name: str(value) for name, value in options.items() if value})
        line = (data.command, str(data.out), *option_words, "--", *words)
        return cls(engine, data, recipe, folder, resuming, start, tuple(words), line, loaded, languages, spelled)

    @property
    def framing(self) -> Framing:
        """Pairs have no <s>, as in fairseq's stock tasks and its own recipes for fine-tuning BART."""
        if isinstance(self.data, TextData):
            return Framing(True, self.languages)
        return Framing(False, self.languages, *((self.data.source, self.data.target) if self.languages else ()))

    def settle(self) -> None:
        """Puts into the save dir what the engine starts from, and what the checkpoints need to stand alone."""
        if self.start:
            self.start.keep(self.save_dir, self.data, for_fairseq=self.engine == "fairseq")
        elif not self.resuming:
            forget_start(self.save_dir)
        if self.tokenizer is None:
            report.warn("The data's tokenizer is not known, so the save dir cannot keep it. Pass --tokenizer.")
        save_dirs.furnish(self.save_dir, self.data.dictionary, self.tokenizer, resuming=self.resuming)
        save_dirs.register(self.save_dir, self.data.out)


def _save_dir(given: Flags, option: Path | None, recipe: Recipe, data: TextData | PairData) -> Path:
    """What follows -- wins here too, in either engine's spelling."""
    named = [*map(given.get, ("save-dir", "output-dir", "output_dir")), option, recipe.flags.get("save-dir")]
    return Path(os.path.abspath(next((one for one in named if isinstance(one, str | Path)), data.out / "checkpoints")))


def _tokenizer_of(data: TextData | PairData, name: str | None, save_dir: Path | None) -> Tokenizer | None:
    """The one that the user named, else the one that made the data, else the one that the save dir keeps."""
    if name:
        tokenizer = load_tokenizer(name)
        mapping_of(data.dictionary, tokenizer)  # refuses one that does not fit
        return tokenizer
    with suppress(DataError):
        found = DataFolder.of(data.folders[0]).tokenizer()
        if found := found or (load_tokenizer(save_dir / "tokenizer") if save_dir else None):
            mapping_of(data.dictionary, found)
            return found
    return None
