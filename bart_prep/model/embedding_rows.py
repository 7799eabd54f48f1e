"""Which token each row of a model's embeddings stands for."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.data.dictionary import (
    BUILT_IN,
    MASK,
    Dictionary,
    is_filler,
    language_of,
    languages_in,
    lists_ids,
    matched_languages,
    tag_of,
)
from bart_prep.data.id_mapping import IdMapping, ListedMapping, mapping_of, symbols_by_id, tokens_by_symbol
from bart_prep.data.model_description import Framing
from bart_prep.model.checkpoints import tokenizer_beside
from bart_prep.model.fairseq_checkpoints import FairseqCheckpoint
from bart_prep.tokenizer.interface import Tokenizer
from bart_prep.tokenizer.loading import load_tokenizer


def vocabulary_of(
    checkpoint: FairseqCheckpoint, tokenizer: Tokenizer | None, dictionary: Path | None
) -> tuple[Tokenizer | None, Path | None, list[str] | None]:
    """The tokenizer and the dictionary, which are the folder's own unless they are given, and the rows' symbols."""
    if tokenizer is None:
        if dictionary is None and (likely := checkpoint.likely_dictionary()):
            dictionary = likely[0]
        if own := tokenizer_beside(checkpoint.path):
            tokenizer = load_tokenizer(own)
    return tokenizer, dictionary, _row_symbols(checkpoint, tokenizer, dictionary)


def _row_symbols(
    checkpoint: FairseqCheckpoint, tokenizer: Tokenizer | None, dictionary: Path | None
) -> list[str] | None:
    """The symbol of each row. Where a dictionary has numbers, it takes the tokenizer to make tokens of them."""
    if dictionary:
        return _listed_symbols(checkpoint, tokenizer, dictionary)
    if tokenizer is None:
        return None
    likely = checkpoint.likely_dictionary()
    own = IdMapping(tokenizer.token_list, checkpoint.languages).symbols
    if likely and (lists_ids(likely[1]) or _ordinary(likely[1]) == _ordinary(own)):  # it may have more tags
        return _listed_symbols(checkpoint, tokenizer, likely[0])
    symbols = checkpoint.symbols_by_row(own)
    if symbols is None:
        raise DataError(
            f"{checkpoint.path} does not fit {tokenizer.path}: it has {checkpoint.rows:,} embeddings, and the "
            f"tokenizer's dictionary has {len(own):,} symbols{_with_tags(checkpoint)}. Give the tokenizer that encoded "
            "the training data, and if fairseq made the dictionary, "
            f"--dict {likely[0] if likely else 'with its dict.txt'}."
        )
    if likely and likely[1] != symbols:
        raise DataError(
            f"{checkpoint.path} does not fit {tokenizer.path}: {difference(*likely, symbols)}. Give the tokenizer that "
            "encoded the training data, or name the dictionary that the model was trained on with --dict."
        )
    if not likely:
        report.say("The training data's dict.txt is not at hand, so only its size was compared with the tokenizer.")
    return spelled(symbols, tokenizer)


def difference(path: Path, listed: Sequence[str], wanted: Sequence[str]) -> str:
    row = next(row for row, symbol in enumerate(listed) if symbol != wanted[row])
    return f"id {row} is {listed[row]!r} in {path}, and {wanted[row]!r} in the tokenizer"


def _with_tags(checkpoint: FairseqCheckpoint) -> str:
    return f", counting the tags of {', '.join(checkpoint.languages)}" if checkpoint.languages else ""


def _listed_symbols(checkpoint: FairseqCheckpoint, tokenizer: Tokenizer | None, dictionary: Path) -> list[str]:
    listed = Dictionary.read(dictionary).symbols
    symbols = checkpoint.symbols_by_row(listed)
    if symbols is None:
        raise DataError(
            f"{checkpoint.path} does not fit {dictionary}: it has {checkpoint.rows:,} embeddings, and the dictionary "
            f"has {len({*listed, MASK}):,} symbols with fairseq's own. Give the dict.txt of the first data folder."
        )
    if tokenizer is None:
        return symbols
    symbols = mapping_of(dictionary, tokenizer, checkpoint.languages).token_symbols[: checkpoint.rows]
    known = set(symbols_by_id(tokenizer.token_list))
    if strangers := [symbol for symbol in _ordinary(symbols) if symbol not in known and not lists_ids(listed)]:
        report.warn(
            f"{dictionary} has {report.plural(len(strangers), 'symbol')} for text that the tokenizer does not know, "
            f"such as {strangers[0]!r}. They keep their rows, and such text may be encoded as <unk>."
        )
    return symbols


def exported_tokens(symbols: Sequence[str], tokenizer: Tokenizer) -> list[str]:
    """The tokens by fairseq's id, and after them those that have no row."""
    token_of = tokens_by_symbol(tokenizer.token_list)
    rows = [token_of.get(symbol, symbol) for symbol in symbols]
    return list(dict.fromkeys([*rows, *filter(None, tokenizer.token_list.tokens), token_of.get(MASK, MASK)]))


def spelled(symbols: list[str], tokenizer: Tokenizer | None) -> list[str]:
    """A dictionary's symbols with tokens in place of any numbers, and the tokenizer's own names in its tags."""
    if tokenizer is None:
        return symbols
    return ListedMapping(Dictionary(symbols, []), tokenizer.token_list).token_symbols[: len(symbols)]


def with_own_names(framing: Framing, symbols: Sequence[str]) -> Framing:
    """With `de_DE` for `de`, if that is the tag among the symbols, and without languages that have none there."""
    present = languages_in(symbols)
    framing = framing.named_as(present)
    return replace(framing, languages=tuple(filter(present.__contains__, framing.languages)))


def matching_rows(own: Sequence[str], wanted: Sequence[str], model: Path, dictionary: Path) -> list[int | None]:
    """For each wanted symbol, the model's row for it. Only <mask>, tags and padding may lack one, or have moved."""
    ours, theirs = _ordinary(own), _ordinary(wanted)
    if ours != theirs:
        advice = "Prepare the data with the model's tokenizer, or with --srcdict and the model's dictionary."
        pairs = ((one, other) for one, other in zip(ours, theirs, strict=False) if one != other)
        if first := next(pairs, None):
            cause = f"id {wanted.index(first[1])} is {first[1]!r} there, and {first[0]!r} in the model"
        else:
            cause = f"it has {len(wanted):,} symbols, and the model has {len(own):,}"
            advice = "If the tokenizer was extended, run extend-model first." if theirs[len(ours) :] else advice
        raise DataError(f"{dictionary} is not the vocabulary of {model}: {cause}. {advice}")
    rows = {symbol: row for row, symbol in enumerate(own)}
    for name, language in matched_languages(languages_in(wanted), languages_in(own)).items():
        rows[tag_of(name)] = rows[tag_of(language)]
    return [rows.get(symbol) for symbol in wanted]


def _ordinary(symbols: Sequence[str]) -> list[str]:
    return [symbol for symbol in symbols[len(BUILT_IN) :] if not is_filler(symbol) and not language_of(symbol)]
