"""The three things that `trim` takes: a tokenizer, a fairseq checkpoint and a Hugging Face model.

Each names its inputs and outputs at once, and imports torch only when there is work to do.
"""

import tempfile
from abc import ABC, abstractmethod
from contextlib import ExitStack
from pathlib import Path

from bart_prep.base.errors import DataError
from bart_prep.base.output import Draft, Output
from bart_prep.base.paths import PathLike
from bart_prep.formats.dictionary import UNK
from bart_prep.formats.id_mapping import IdMapping, symbols_by_id
from bart_prep.formats.language_tags import language_of
from bart_prep.model.checkpoints.files import LAST_CHECKPOINT, files_of_folder, tokenizer_beside
from bart_prep.model.resize.writing import keep_tokenizer, kept_tokenizer, pretrained_in
from bart_prep.tokenizer.kinds.interface import Tokenizer
from bart_prep.tokenizer.kinds.loading import files_of, load_tokenizer, locate, tokenizer_output
from bart_prep.tokenizer.resize.trimming import Trimmed, trimmed_file_names


class Trimmable(ABC):
    inputs: list[Path]
    output: Output

    def is_whole(self) -> bool:
        """Whether what it wrote outside `output` is still there."""
        return True

    @abstractmethod
    def names(self) -> list[str]:
        """Files that it will write, so that a clash shows before the long work."""

    @abstractmethod
    def load(self, stack: ExitStack) -> tuple[Tokenizer, list[str]]:
        """The tokenizer, and the tokens that have to stay whatever the corpus uses."""

    @abstractmethod
    def write(self, trimmed: Trimmed, draft: Draft, stack: ExitStack) -> dict[str, int]:
        """Returns a model's parameters before and after."""


class TrimmableTokenizer(Trimmable):
    def __init__(self, name: PathLike, folder: Path) -> None:
        self._tokenizer = load_tokenizer(name)
        self.inputs, self.output = list(files_of(self._tokenizer.path).values()), tokenizer_output(folder)

    def names(self) -> list[str]:
        return trimmed_file_names(self._tokenizer)

    def load(self, stack: ExitStack) -> tuple[Tokenizer, list[str]]:
        return self._tokenizer, []

    def write(self, trimmed: Trimmed, draft: Draft, stack: ExitStack) -> dict[str, int]:
        for name, content in trimmed.files.items():
            draft.write(name, content)
        return {}


class TrimmableCheckpoint(Trimmable):
    """The result is a save dir: checkpoint_last.pt, dict.txt and tokenizer/."""

    def __init__(self, path: Path, tokenizer: PathLike | None, folder: Path) -> None:
        self._path, self._given, self.output = path, tokenizer, Output.in_folder(folder, "model")
        found = tokenizer or tokenizer_beside(path)
        if found is None:
            raise DataError(f"{path} has no tokenizer/ folder beside it. Name its tokenizer with --tokenizer.")
        beside = path.with_name("dict.txt")
        self.inputs = [path, *files_of(locate(found)).values(), *([beside] if beside.is_file() else [])]

    def is_whole(self) -> bool:
        return bool(kept_tokenizer(self.output.folder).current({}))

    def names(self) -> list[str]:
        return [LAST_CHECKPOINT]

    def load(self, stack: ExitStack) -> tuple[Tokenizer, list[str]]:
        from bart_prep.model.checkpoints.reading import Checkpoint
        from bart_prep.model.convert.embedding_rows import vocabulary_of
        from bart_prep.model.resize.fairseq_checkpoint import require_one_vocabulary

        self._checkpoint = Checkpoint.read(self._path)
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

    def write(self, trimmed: Trimmed, draft: Draft, stack: ExitStack) -> dict[str, int]:
        from bart_prep.model.checkpoints.rows import RowPlan
        from bart_prep.model.resize.fairseq_checkpoint import count_parameters, write_resized

        mapping, before = IdMapping(trimmed.tokenizer.token_list, self._languages), count_parameters(self._checkpoint)
        # A token that the old dictionary lacked was <unk> to the model.
        plan = RowPlan(len(self._rows), [[self._rows.get(symbol, UNK)] for symbol in mapping.symbols])
        draft.write("dict.txt", mapping.dictionary().to_bytes())
        write_resized(self._checkpoint, plan, draft.open(LAST_CHECKPOINT))
        keep_tokenizer(self.output.folder, trimmed.files, self.inputs)
        return {"parameters_before": before, "parameters_after": count_parameters(self._checkpoint)}


class TrimmablePretrained(Trimmable):
    def __init__(self, source: Path, folder: Path) -> None:
        self._source, self.inputs, self.output = source, files_of_folder(source), Output.in_folder(folder, "model")

    def names(self) -> list[str]:
        return ["model.safetensors", "tokenizer.json"]

    def load(self, stack: ExitStack) -> tuple[Tokenizer, list[str]]:
        from bart_prep.model.checkpoints.pretrained import load_model
        from bart_prep.model.resize.hugging_face import ids_in_settings, tokenizer_with_row_ids

        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._model, tokenizer = load_model(self._source), tokenizer_with_row_ids(self._source, scratch)
        tokens, named = tokenizer.token_list.tokens, ids_in_settings(self._model)
        return tokenizer, [token for id, token in enumerate(tokens) if id in named and token]

    def write(self, trimmed: Trimmed, draft: Draft, stack: ExitStack) -> dict[str, int]:
        from bart_prep.model.resize.hugging_face import keep_rows

        before = self._model.num_parameters()
        keep_rows(self._model, trimmed.old_ids.tolist())
        stack.enter_context(pretrained_in(draft, self.output.folder, self._model, trimmed.files))
        return {"parameters_before": before, "parameters_after": self._model.num_parameters()}
