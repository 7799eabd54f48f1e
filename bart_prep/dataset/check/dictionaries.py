"""Checks that the folders' dictionaries agree with each other, with the tokenizer, and with the languages."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from bart_prep.base.errors import DataError
from bart_prep.base.paths import PathLike
from bart_prep.dataset.check.scanning import FolderScan
from bart_prep.formats.data_folders import DataFolder
from bart_prep.formats.dictionary import BUILT_IN, MASK, Dictionary
from bart_prep.formats.id_mapping import IdMapping
from bart_prep.formats.language_tags import MBART_50, MBART_PIECES, starts_with_mbart_pieces, tag_of
from bart_prep.formats.recognizing import ListedMapping
from bart_prep.tokenizer.kinds.interface import TokenList


def first_dictionaries(folders: Sequence[DataFolder], scans: Sequence[FolderScan], errors: list[str]) -> list[Path]:
    """The ones that fairseq reads. Each later one of the same name that differs is an error."""
    firsts: dict[str, tuple[Path, str]] = {}
    for folder, found in zip(folders, scans, strict=True):
        for name, digest in found.dictionaries.items():
            path = folder.path / name
            first, first_digest = firsts.setdefault(path.name, (path, digest))
            if digest != first_digest:
                difference = _difference(Dictionary.read(path).symbols, Dictionary.read(first).symbols)
                errors.append(
                    f"{path} differs from {first} ({difference}). fairseq reads only the first "
                    "dictionary, so these ids would be misread. Encode every shard with one tokenizer."
                )
    return [path for path, _ in firsts.values()]


def against_tokenizer(path: Path, tokenizer: PathLike, token_list: TokenList) -> Iterator[str]:
    """Yields warnings, and raises DataError if the ids are not the tokenizer's."""
    dictionary = Dictionary.read(path)
    mapping = ListedMapping(dictionary, token_list)
    if mapping.kind == "numbered":
        mapping.require_fit(path, Path(tokenizer))
        return
    symbols, expected = mapping.symbols[: len(dictionary)], IdMapping(token_list, mapping.tags).symbols
    if symbols != expected[: len(symbols)]:
        raise DataError(
            f"{path} differs from the dictionary of {tokenizer} ({_difference(symbols, expected)}). "
            "Name the tokenizer that made the data, or encode it again."
        )
    if symbols != expected and [*symbols, MASK] != expected:  # fairseq appends a missing <mask> itself
        yield (
            f"{path} has only the first {len(symbols):,} of the {len(expected):,} symbols of {tokenizer}. The "
            "ids are right, as after extend-tokenizer, but a model of the full size needs the full dictionary."
        )


def against_languages(path: Path, folder: DataFolder) -> Iterator[str]:
    """Yields warnings, and raises DataError if fairseq would give the tags other ids than the released mBART's."""
    codes = [language for language in folder.languages if language in MBART_50]
    if folder.kind != "multilingual" and not codes:
        return
    listed = Dictionary.read(path).symbols[len(BUILT_IN) :]
    if codes and listed[MBART_PIECES:] == [MASK] and starts_with_mbart_pieces(listed):
        raise DataError(
            f"{path} is mBART's dictionary with <mask> at the end, so fairseq would put every tag one id too high. "
            f"Make it with: bart-prep make-dict TOKENIZER --languages {','.join(folder.languages)}"
        )
    untagged = [language for language in folder.languages if tag_of(language) not in listed]
    if untagged and folder.kind == "multilingual":
        yield (
            f"{path} has no tag for {', '.join(untagged)}. fairseq's --add-lang-token appends them, so their ids "
            "depend on the order of --langs. bart-prep make-dict --languages fixes the ids."
        )


def _difference(symbols: Sequence[str], others: Sequence[str]) -> str:
    for id, (symbol, other) in enumerate(zip(symbols, others, strict=False)):
        if symbol != other:
            return f"id {id} is {symbol!r}, not {other!r}"
    return f"{len(symbols):,} symbols, not {len(others):,}"
