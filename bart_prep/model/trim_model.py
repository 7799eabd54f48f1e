"""The three things that `trim` takes: a tokenizer, a fairseq checkpoint and a Hugging Face model.

Each names its inputs and outputs at once, and imports torch only when there is work to do.

The `trim` step. A tokenizer alone is trimmed without torch.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from bart_prep.base import report
from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.output import Output, lock_folder
from bart_prep.base.paths import PathLike, Paths
from bart_prep.base.steps import Unit
from bart_prep.base.workers import Workers
from bart_prep.corpus.files import InputFile, opened
from bart_prep.corpus.read_counts import ReadCounts
from bart_prep.corpus.sampling import Sample
from bart_prep.data.dictionary import UNK, language_of
from bart_prep.data.id_mapping import IdMapping, symbols_by_id
from bart_prep.model.checkpoints import (
    LAST_CHECKPOINT,
    files_of_folder,
    locate_model,
    names_a_model,
    require_packages,
    tokenizer_beside,
)
from bart_prep.model.model_output import Destination, ModelStep, Product, add_pretrained
from bart_prep.settings.corpus_settings import ReadSettings
from bart_prep.settings.declaration import recorded_settings
from bart_prep.settings.tokenizer_settings import TrimSettings
from bart_prep.tokenizer.interface import Tokenizer
from bart_prep.tokenizer.loading import files_of, load_tokenizer, locate, tokenizer_output
from bart_prep.tokenizer.trim_tokenizer import Trimmed, trim_tokenizer, trimmed_file_names

Counts = dict[str, Any]


class Trimmable(ABC):
    inputs: list[Path]
    to: Destination

    @abstractmethod
    def load(self) -> tuple[Tokenizer, list[str]]:
        """The tokenizer, and the tokens that have to stay whatever the corpus uses."""

    @abstractmethod
    def cut(self, trimmed: Trimmed) -> Product[Counts]:
        """The counts are a model's parameters before and after."""


class TrimmableTokenizer(Trimmable):
    def __init__(self, name: PathLike, folder: Path) -> None:
        self._tokenizer = load_tokenizer(name)
        self.inputs = list(files_of(self._tokenizer.path).values())
        self.to = Destination(tokenizer_output(folder), trimmed_file_names(self._tokenizer))

    def load(self) -> tuple[Tokenizer, list[str]]:
        return self._tokenizer, []

    def cut(self, trimmed: Trimmed) -> Product[Counts]:
        return Product({}, trimmed.files)


class TrimmableCheckpoint(Trimmable):
    """The result is a save dir: checkpoint_last.pt, dict.txt and tokenizer/."""

    def __init__(self, path: Path, tokenizer: PathLike | None, folder: Path) -> None:
        self._path, self._given = path, tokenizer
        self.to = Destination(Output.in_folder(folder, "model"), [LAST_CHECKPOINT], is_save_dir=True)
        found = tokenizer or tokenizer_beside(path)
        if found is None:
            raise DataError(f"{path} has no tokenizer/ folder beside it. Name its tokenizer with --tokenizer.")
        beside = path.with_name("dict.txt")
        self.inputs = [path, *files_of(locate(found)).values(), *([beside] if beside.is_file() else [])]

    def load(self) -> tuple[Tokenizer, list[str]]:
        from bart_prep.model.embedding_rows import vocabulary_of
        from bart_prep.model.fairseq_checkpoints import FairseqCheckpoint
        from bart_prep.model.resize_weights import require_one_vocabulary

        self._checkpoint = FairseqCheckpoint.read(self._path)
        require_one_vocabulary(self._checkpoint)
        likely = self._checkpoint.likely_dictionary()
        given = load_tokenizer(self._given) if self._given else None
        tokenizer, _, symbols = vocabulary_of(self._checkpoint, given, likely and likely[0])
        assert tokenizer and symbols
        self._rows = {symbol: row for row, symbol in enumerate(symbols)}
        known = set(symbols_by_id(tokenizer.token_list))
        added = (language_of(symbol) for symbol in symbols if symbol not in known)  # tags that only dict.txt has
        self._languages = [*filter(None, added), *self._checkpoint.languages]
        return tokenizer, []

    def cut(self, trimmed: Trimmed) -> Product[Counts]:
        from bart_prep.model.resize_weights import count_parameters, description_beside, resize, save
        from bart_prep.model.weight_rows import RowPlan

        mapping, before = IdMapping(trimmed.tokenizer.token_list, self._languages), count_parameters(self._checkpoint)
        # A token that the old dictionary lacked was <unk> to the model.
        plan = RowPlan(len(self._rows), [[self._rows.get(symbol, UNK)] for symbol in mapping.symbols])
        resize(self._checkpoint, plan)
        return Product(
            {"parameters_before": before, "parameters_after": count_parameters(self._checkpoint)},
            {"dict.txt": mapping.dictionary().to_bytes(), **description_beside(self._path)},
            partial(save, self._checkpoint, LAST_CHECKPOINT),
            trimmed.files,
        )


class TrimmablePretrained(Trimmable):
    def __init__(self, source: Path, folder: Path) -> None:
        self._source, self.inputs = source, files_of_folder(source)
        self.to = Destination(Output.in_folder(folder, "model"), ["model.safetensors", "tokenizer.json"])

    def load(self) -> tuple[Tokenizer, list[str]]:
        from bart_prep.model.resize_weights import ids_in_settings
        from bart_prep.model.transformers_models import checked_tokenizer, load_model

        self._model = load_model(self._source)
        tokenizer = checked_tokenizer(self._source, self._model.config.vocab_size)
        tokens, named = tokenizer.token_list.tokens, ids_in_settings(self._model)
        return tokenizer, [token for id, token in enumerate(tokens) if id in named and token]

    def cut(self, trimmed: Trimmed) -> Product[Counts]:
        from bart_prep.model.resize_weights import keep_rows

        before = self._model.num_parameters()
        keep_rows(self._model, trimmed.old_ids.tolist())
        counts = {"parameters_before": before, "parameters_after": self._model.num_parameters()}
        return Product(counts, trimmed.files, partial(add_pretrained, self._model, self.to.output))


_COUNTS = ("entries_before", "entries_after", "characters", "tokens_before", "tokens_after")


def trim(
    source: PathLike,
    corpus: Paths,
    output_dir: PathLike,
    *,
    tokenizer: PathLike | None = None,
    tokenizer_only: bool = False,
    settings: TrimSettings | None = None,
    reading: ReadSettings | None = None,
    threads: int | None = None,
) -> Path:
    """Cuts a tokenizer, or a model with its tokenizer, down to the tokens that a corpus uses. Returns the new folder.

    `tokenizer` is for a fairseq checkpoint whose folder has none. `tokenizer_only` leaves a model's weights out.
    """
    folder, settings, reading = Path(output_dir), settings or TrimSettings(), reading or ReadSettings()
    old = _trimmable(source, tokenizer, tokenizer_only, folder)
    with Workers(threads) as workers, lock_folder(folder), opened(corpus, folder, splits=None) as files:
        TrimModel(old, files, settings, reading).run(workers)
    return folder


class TrimModel(ModelStep[Counts]):
    name, result_type = "trim", Counts

    def __init__(self, old: Trimmable, files: Sequence[InputFile], settings: TrimSettings, reading: ReadSettings):
        self._old, self._files, self._trimming, self._reading = old, files, settings, reading
        record = recorded_settings(reading, settings) | {"trimmed": True}
        super().__init__(old.to, old.inputs, record, [file.path for file in files])

    def make_product(self, workers: Workers) -> Product[Counts]:
        loaded, needed = self._old.load()
        sample = Sample(self._files, self._reading, self._trimming, workers)
        trimmed = trim_tokenizer(loaded, sample, self._trimming, keep=needed)
        product = self._old.cut(trimmed)
        counts = product.result | {name: getattr(trimmed, name) for name in _COUNTS} | sample.counts().as_fields()
        return replace(product, result=counts, corpus=sample.records(self.to.output.folder))

    def conclude(self, units: Sequence[Unit], results: Sequence[Counts]) -> None:
        if not results:
            report.say(f"{self.to.output.folder} is up to date.")
        _announce(self.to.output.folder, results[0] if results else self.results()[0].result)


def _trimmable(source: PathLike, tokenizer: PathLike | None, tokenizer_only: bool, folder: Path) -> Trimmable:
    model = locate_model(source) if not tokenizer_only and names_a_model(source) else None
    if model and model.is_file():
        require_packages("Trimming a checkpoint", "torch")
        return TrimmableCheckpoint(model, tokenizer, folder)
    if tokenizer:
        raise UsageError(f"--tokenizer is for trimming a fairseq checkpoint. Leave it out for {source}.")
    if model:
        require_packages("Trimming a model without --tokenizer-only", "torch", "transformers")
        return TrimmablePretrained(model, folder)
    return TrimmableTokenizer(source, folder)


def _announce(folder: Path, counts: Counts) -> None:
    sizes = [
        f"{name.capitalize()}: {counts[f'{name}_before']:,} before, {counts[f'{name}_after']:,} after."
        for name in ("entries", "parameters")
        if f"{name}_before" in counts
    ]
    read = {name: counts[name] for name in ReadCounts.__struct_fields__ if name in counts}
    before, after = (counts["characters"] / max(counts[name], 1) for name in ("tokens_before", "tokens_after"))
    report.say(
        f"{folder} holds the trimmed {'model and its tokenizer' if sizes[1:] else 'tokenizer'}. {' '.join(sizes)} "
        f"Characters per token: {before:.3f} before, {after:.3f} after.{ReadCounts(**read).describe_losses()}"
    )
