"""The `make-dict` step."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from bart_prep.base import report
from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.manifest import FileRecord, record_file
from bart_prep.base.output import Draft, Output
from bart_prep.base.paths import PathLike, Paths, as_list
from bart_prep.base.steps import FinishedUnit, Step, UnfinishedError, Unit
from bart_prep.base.workers import Workers
from bart_prep.data.dictionary import (
    BUILT_IN,
    DUMMY_COUNT,
    Dictionary,
    checked_languages,
    starts_with_mbart_pieces,
    tag_of,
)
from bart_prep.data.id_mapping import IdMapping
from bart_prep.tokenizer.loading import load_token_list, locate_token_list, made_of


def make_dict(
    tokenizer: PathLike,
    output: PathLike,
    *,
    count: int | None = None,
    counts_from: Paths = (),
    languages: Sequence[str] = (),
    threads: int | None = None,
) -> Path:
    """Writes a tokenizer's dict.txt, with one dummy count or the frequencies in encoded data. Returns its path.

    Each of `languages` gets a tag, such as `[sv]`.
    """
    path = Path(output)
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Name the file to write, as in {path / 'dict.txt'}.")
    if count is not None and as_list(counts_from):
        raise UsageError("Give --count or --counts-from, not both.")
    source, token_list = load_token_list(tokenizer)
    mapping = IdMapping(token_list, languages)
    dictionary = mapping.dictionary(DUMMY_COUNT if count is None else count)
    if as_list(counts_from):
        from bart_prep.data.preprocess_dictionaries import frequencies

        dictionary = mapping.dictionary(frequencies(counts_from, mapping.symbols, threads))
    with Workers(1) as workers:
        DictionaryStep(source, path, languages, content=dictionary).run(workers)
    _announce(mapping, path, languages)
    return path


class DictionaryCounts(msgspec.Struct):
    symbols: int


class DictionaryStep(Step[Unit, DictionaryCounts]):
    """Writes the tokenizer's dictionary; or `content`, which the caller has made of it with other counts."""

    name, result_type, verify_checksums = "dictionary", DictionaryCounts, True

    def __init__(
        self, tokenizer: PathLike, path: Path, languages: Sequence[str] = (), *, content: Dictionary | None = None
    ) -> None:
        self._tokenizer, self._path, self._content = tokenizer, path, content
        self._languages = list(checked_languages(languages))

    def plan_units(self) -> list[Unit]:
        try:
            if isinstance(self._tokenizer, Path) and not self._tokenizer.exists():  # it is no name on the Hub
                raise DataError(f"The tokenizer {self._tokenizer} does not exist yet. Run the command that makes it.")
            source = locate_token_list(self._tokenizer)
        except DataError as error:
            raise UnfinishedError(str(error)) from None
        settings = {"languages": self._languages} if self._languages else {}
        return [
            Unit(name=self._path.name, output=Output.for_file(self._path), settings=settings, inputs=made_of(source))
        ]

    def read_finished(self, unit: Unit) -> FinishedUnit[Unit, DictionaryCounts] | None:
        """The manifest does not say what the counts are, so given ones are compared with the file's."""
        finished = super().read_finished(unit)
        return None if finished and self._content and self._content.to_bytes() != self._path.read_bytes() else finished

    def write(
        self, unit: Unit, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[DictionaryCounts, list[FileRecord]]:
        dictionary = self._content
        if dictionary is None:
            mapping = IdMapping(load_token_list(next(unit.paths))[1], self._languages)
            dictionary = mapping.dictionary()
            _announce(mapping, self._path, self._languages)
        draft.write(self._path.name, dictionary.to_bytes())
        return DictionaryCounts(len(dictionary)), [record_file(path, self._path.parent) for path in unit.paths]


def _announce(mapping: IdMapping, path: Path, languages: Sequence[str]) -> None:
    report.say(
        f"Wrote {path}: {len(mapping.symbols):,} symbols with fairseq's own four, and <mask> at id {mapping.mask_id}."
    )
    if languages:
        ids = (f"{tag_of(language)} {mapping.tags[language]}" for language in checked_languages(languages))
        report.say(f"The tags' ids: {', '.join(ids)}.")
    elif not mapping.tags and starts_with_mbart_pieces(mapping.symbols[len(BUILT_IN) :]):
        report.warn(
            "This is the vocabulary of XLM-R and mBART, with <mask> where XLM-R has it. For mBART, name a language, "
            "as in --languages en_XX, or fairseq will give every tag a wrong id."
        )
    if not mapping.same_ids:
        report.say(
            "fairseq's ids differ from the tokenizer's, since fairseq puts <s> <pad> </s> <unk> at 0 to 3 and leaves "
            "no gaps. bart-prep maps between the two, and export-hf makes them agree again."
        )
