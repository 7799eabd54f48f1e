"""One training, as `pretrain` or `finetune` hands it to an engine. Nothing here belongs to either engine."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bart_prep.base import report
from bart_prep.formats.dictionary import Dictionary
from bart_prep.model.train import save_dirs
from bart_prep.model.train.data import PairData, TextData, tokenizer_of
from bart_prep.model.train.recipe import Recipe, flags_among
from bart_prep.model.train.start import Start
from bart_prep.tokenizer.kinds.interface import Tokenizer


@dataclass(frozen=True)
class Training:
    engine: str  # fairseq or transformers
    data: TextData | PairData
    recipe: Recipe  # with the architecture of `start`, and without `words`
    save_dir: Path  # absolute
    start: Start | None  # None for a model that began with random weights
    words: tuple[str, ...]  # the user's own arguments for the engine
    tokenizer: Tokenizer | None  # None if neither the data nor `start` tells
    languages: tuple[str, ...]  # those whose tags the model has, in the order of their rows; none for untagged data
    spelled: Dictionary | None  # for pretraining: the data's dictionary, with tokens in place of any numbers

    @classmethod
    def describe(
        cls,
        data: TextData | PairData,
        recipe: Recipe,
        *,
        engine: str,
        save_dir: Path | None,
        model: str | None,
        tokenizer: str | None,
        words: Sequence[str],
    ) -> "Training":
        """Checks that the data, the model to start from and the save dir fit together. It writes nothing."""
        given = flags_among(words)
        named = [*(given.get(name) for name in ("save-dir", "output-dir", "output_dir")), save_dir]
        named += [recipe.flags.get("save-dir"), data.out / "checkpoints"]
        folder = Path(os.path.abspath(next(one for one in named if isinstance(one, str | Path))))
        save_dirs.check(folder, engine, data.dictionary)
        loaded = tokenizer_of(data, tokenizer)
        start = None
        languages = data.languages if isinstance(data, TextData) else ()
        spelled = data.spelled(loaded) if isinstance(data, TextData) else None
        return cls(engine, data, recipe, folder, start, tuple(words), loaded, languages, spelled)

    def settle(self) -> None:
        """Puts into the save dir what it needs to stand alone."""
        if self.tokenizer is None:
            report.warn("The data's tokenizer is not known, so the save dir cannot keep it. Pass --tokenizer.")
        save_dirs.furnish(self.save_dir, self.data.dictionary, self.tokenizer)
        save_dirs.register(self.save_dir, self.data.out)
