"""What the user gave `pretrain` or `finetune` besides the data, and the engine that follows from it.

One training, as `pretrain` or `finetune` hands it to an engine. Nothing here belongs to either engine.
"""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

from bart_prep.base import report
from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.programs import Fairseq
from bart_prep.data.dictionary import Dictionary, as_loaded, checked_languages
from bart_prep.data.folders import DataFolder
from bart_prep.data.id_mapping import mapping_of
from bart_prep.data.model_description import NO_TAG, Description, Framing
from bart_prep.model.architecture import export_obstacle
from bart_prep.model.training_log import rows_of
from bart_prep.model.training_plan import Plan
from bart_prep.tokenizer.interface import Tokenizer
from bart_prep.tokenizer.loading import load_tokenizer
from bart_prep.training import planning
from bart_prep.training import save_dir as save_dirs
from bart_prep.training.planning import Extent
from bart_prep.training.recipe import Flags, Recipe, flags_among, words_of
from bart_prep.training.starting_model import Start, forget_start
from bart_prep.training.trainer_arguments import as_recipe_flags
from bart_prep.training.training_data import PairData, TextData, verify

_PACKAGES = ("torch", "transformers", "accelerate")


@dataclass(frozen=True, kw_only=True)
class Request:
    """The fields are the commands' options."""

    words: tuple[str, ...]  # the user's own arguments for the engine
    save_dir: Path | None
    config: Path | None
    model: str | None
    tokenizer: str | None
    passes: float | None
    tokens: int | None
    engine: str
    fairseq_env: Path | None
    container: Path | None
    dry_run: bool
    settled: bool  # this is one process of a launcher, and the save dir has been made ready for it

    def __post_init__(self) -> None:
        if self.passes and self.tokens:
            raise UsageError("Give --passes or --tokens, not both.")
        if self.words and not self.words[0].startswith("-"):
            raise UsageError(
                f"The command takes one folder, and then the engine's flags after --. {self.words[0]} is neither."
            )

    @property
    def fairseq(self) -> Fairseq:
        alternative = "To train without fairseq: pip install 'bart-prep[train]', for --engine transformers."
        return Fairseq(self.fairseq_env, self.container, optional=self.dry_run, alternative=alternative)

    def engine_for(self, save_dir: Path) -> str:
        """Refuses one that is not installed, before any long work."""
        missing = [package for package in _PACKAGES if find_spec(package) is None]
        named = self.fairseq_env or self.container
        found = named or os.environ.get("BART_PREP_FAIRSEQ_ENV") or shutil.which("fairseq-train")
        engine = self.engine
        if engine == "auto":
            engine = save_dirs.engine_in(save_dir) or ("fairseq" if found or missing else "transformers")
        if engine == "fairseq" and not self.dry_run:
            self.fairseq.command("fairseq-train")
        if self.engine == "transformers" and named:
            raise UsageError("--fairseq-env and --container say where fairseq is, and --engine transformers uses none.")
        if engine == "transformers" and missing:
            names = " ".join(missing)
            raise UsageError(f"--engine transformers needs the packages of bart-prep[train]: pip install {names}")
        return engine

    def command_line(self, data: TextData | PairData) -> list[str]:
        options = {name.replace("_", "-"): value for name, value in vars(self).items()} | {"from": self.model}
        names = ["engine", "save-dir", "config", "from", "tokenizer", "passes", "tokens"]
        names += ["fairseq-env", "container"] * (self.engine == "fairseq")
        words = words_of({name: str(options[name]) for name in names if options[name]})
        return [data.command, str(data.out), *words, *["--settled"] * self.settled, "--", *self.words]


@dataclass(frozen=True)
class Training:
    request: Request
    engine: str  # fairseq or transformers
    data: TextData | PairData
    plan: Plan
    recipe: Recipe  # with the architecture of `start`, the user's flags, and the plan's numbers
    save_dir: Path  # absolute
    holdings: save_dirs.Holdings
    start: Start | None  # None for a model that began with random weights
    tokenizer: Tokenizer | None  # None if neither the data nor `start` tells
    languages: tuple[str, ...]  # those whose tags the model has, in the order of their rows; none for untagged data
    spelled: Dictionary | None  # for pretraining: the data's dictionary, with tokens in place of any numbers

    @classmethod
    def describe(cls, data: TextData | PairData, request: Request) -> "Training":
        """Checks that the data, the model to start from and the save dir fit together. It writes nothing."""
        recipe, model = Recipe.load(request.config, data.recipes), request.model
        folder = _save_dir(flags_among(request.words), request.save_dir, recipe, data)
        engine = request.engine_for(folder)
        given = flags_among(request.words) if engine == "fairseq" else as_recipe_flags(request.words)
        recipe = recipe.under(given)
        flags = recipe.flags
        holdings = save_dirs.Holdings.of(folder, engine, flags, verify=not request.settled)
        if resuming := holdings.checkpoint is not None:
            save_dirs.refuse_other_symbols(folder, data.dictionary)
        if isinstance(data, TextData) and isinstance(named := flags.get("langs"), str):
            data = replace(data, languages=checked_languages(named))  # as for one language's text, to give it a tag

        recorded = resuming or request.settled
        loaded = _tokenizer_of(data, request.tokenizer, folder if recorded else None)
        start = Start.resumed(folder, model, data) if recorded else None
        if model and not recorded:
            start = Start.open(model, data, loaded, recipe.name)
            if start.fairseq_obstacle and engine == "fairseq" and request.engine == "auto":
                report.say(f"fairseq cannot train {model}: {start.fairseq_obstacle}. So transformers does.")
                return cls.describe(data, replace(request, engine="transformers"))
        if start:
            start.refuse_contradictions(given, flags)
            recipe, loaded = recipe.under(start.flags), loaded or (start.model.tokenizer if start.model else None)
        elif isinstance(data, PairData):
            raise UsageError(f"{folder} has no fine-tuning to resume. Give --from MODEL and an empty --save-dir.")
        elif not resuming and engine == "fairseq" and (obstacle := export_obstacle(flags)):
            report.warn(f"export-hf, generate and --from will not take this model: {obstacle}.")

        if isinstance(data, TextData) and data.languages == (NO_TAG,):
            data = replace(data, languages=())
        languages = start.languages if start else data.languages if isinstance(data, TextData) else ()
        spelled = data.spelled(loaded) if isinstance(data, TextData) else None

        earlier = Plan.read(folder) if resuming else None
        # The command that --dry-run prints stores no plan, and gets the same one again. Its log tells it apart.
        fresh = not resuming or (not earlier and any(row.tokens for row in rows_of(folder)[:1]))
        recipe = planning.resumed(recipe, earlier) if earlier else recipe
        if not data.has_valid and not flags.get("disable-validation"):
            if isinstance(data, PairData) and (fresh or (earlier and earlier.held_out)):
                data = data.holding_out(folder)
            if not data.has_valid:
                report.warn(f"{data.out} has no valid split, so training will not validate.")
        if isinstance(data, PairData):
            special = sum(map(len, start.description.framing.around(None, target=True))) - 1 if start else 0
            extent = Extent.of_pairs(data, special, recipe)
        else:
            extent = Extent.of_text(data, spelled or data.spelled(loaded), recipe)
        planner = planning.Planner(
            data=data,
            save_dir=folder,
            extent=extent,
            engine=engine,
            budget=planning.Budget(request.passes, request.tokens),
            embeddings=len(as_loaded(Dictionary.read(data.dictionary).symbols, languages)),
            from_a_model=start is not None,
            resuming=not fresh,
            earlier=earlier,
        )
        plan, recipe = planner.plan(recipe)
        return cls(request, engine, data, plan, recipe, folder, holdings, start, loaded, languages, spelled)

    @property
    def resuming(self) -> bool:
        return self.holdings.checkpoint is not None

    def command_line(self, *, settled: bool) -> list[str]:
        """The words after `bart-prep` that repeat this training."""
        request = replace(self.request, engine=self.engine, save_dir=self.save_dir, settled=settled)
        return request.command_line(self.data)

    @property
    def description(self) -> Description:
        if self.start:
            return self.start.description
        saved = (Description.saved(self.save_dir) if self.resuming else None) or Description()  # as `trim` leaves one
        return replace(saved, framing=saved.framing.with_tags(self.languages))

    @property
    def framing(self) -> Framing:
        return self.description.framing

    def settle(self) -> None:
        """Puts into the save dir what the engine starts from, and what the checkpoints need to stand alone."""
        if self.start:
            self.start.keep(self.save_dir, self.data, for_fairseq=self.engine == "fairseq")
        elif not self.resuming:
            forget_start(self.save_dir)
        if self.tokenizer is None:
            report.warn("The data's tokenizer is not known, so the save dir cannot keep it. Pass --tokenizer.")
        save_dirs.furnish(self.save_dir, self.data.dictionary, self.tokenizer, resuming=self.resuming)
        self.description.save(self.save_dir)
        save_dirs.register(self.save_dir, self.data.out)
        if isinstance(self.data, PairData):
            self.data.write_copy()

    def get_ready(self, *, verifying: bool = True) -> None:
        """For a training that is about to start. A dry run must leave alone what a running one may be using."""
        if verifying:
            verify(self.data)
        self.settle()
        self.holdings.mend(self.save_dir, self.engine, self.recipe.flags)
        self.plan.write(self.save_dir)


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
