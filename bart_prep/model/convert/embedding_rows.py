"""Which token each row of a checkpoint's embeddings stands for."""

from collections.abc import Sequence
from pathlib import Path

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.formats.dictionary import BUILT_IN, MASK, UNK, Dictionary, escape
from bart_prep.formats.id_mapping import IdMapping
from bart_prep.model.checkpoints.reading import Checkpoint, is_filler, lists_ids
from bart_prep.tokenizer.kinds.interface import Tokenizer


def exported_tokens(checkpoint: Checkpoint, tokenizer: Tokenizer, dictionary: Path | None) -> list[str]:
    """The tokens by fairseq's id, and after them those that have no row."""
    if dictionary is None:
        symbols = _own_symbols(checkpoint, tokenizer)
    else:
        symbols = _listed_symbols(checkpoint, tokenizer, dictionary)
    tokens = [token for token in tokenizer.token_list.tokens if token is not None]
    token_of = {escape(token): token for token in tokens}
    rows = [token_of.get(symbol, symbol) for symbol in symbols]
    unknown = tokenizer.token_list.unknown
    if unknown is not None and unknown not in rows:
        rows[UNK] = unknown
    return list(dict.fromkeys([*rows, *tokens, MASK]))


def _own_symbols(checkpoint: Checkpoint, tokenizer: Tokenizer) -> list[str]:
    own = IdMapping(tokenizer.token_list).symbols
    symbols, likely = checkpoint.symbols_by_row(own), checkpoint.likely_dictionary()
    if symbols is None:
        raise DataError(
            f"{checkpoint.path} does not fit {tokenizer.path}: it has {checkpoint.rows:,} embeddings, and the "
            f"tokenizer's dictionary has {len(own):,} symbols. Give the tokenizer that encoded the training data, "
            f"and if fairseq made the dictionary, --dict {likely[0] if likely else 'with its dict.txt'}."
        )
    if likely and likely[1] != symbols:
        raise DataError(
            f"{checkpoint.path} does not fit {tokenizer.path}: {difference(*likely, symbols)}. Give the tokenizer that "
            "encoded the training data, or name the dictionary that the model was trained on with --dict."
        )
    if not likely:
        report.say("The training data's dict.txt is not at hand, so only its size was compared with the tokenizer.")
    return symbols


def difference(path: Path, listed: Sequence[str], wanted: Sequence[str]) -> str:
    row = next(row for row, symbol in enumerate(listed) if symbol != wanted[row])
    return f"id {row} is {listed[row]!r} in {path}, and {wanted[row]!r} in the tokenizer"


def _listed_symbols(checkpoint: Checkpoint, tokenizer: Tokenizer, dictionary: Path) -> list[str]:
    listed = Dictionary.read(dictionary).symbols
    symbols = checkpoint.symbols_by_row(listed)
    if symbols is None:
        raise DataError(
            f"{checkpoint.path} does not fit {dictionary}: it has {checkpoint.rows:,} embeddings, and the dictionary "
            f"has {len({*listed, MASK}):,} symbols with fairseq's own. Give the dict.txt of the first data folder."
        )
    known = {str(id): escape(token) for id, token in enumerate(tokenizer.token_list.tokens) if token is not None}
    if lists_ids(symbols):
        by_id = {id: symbol for id, symbol in known.items() if symbol not in BUILT_IN and not is_filler(symbol)}
        _refuse_strangers([one for one in symbols[4:] if one not in by_id], listed, dictionary, tokenizer)
        return [by_id.get(symbol, symbol) for symbol in symbols]
    tokens = set(known.values())
    strangers = [symbol for symbol in symbols[4:] if symbol not in tokens and not is_filler(symbol)]
    # SentencePiece without byte fallback writes unknown text as itself, and fairseq then gives that text a row.
    alphabet = set("".join(tokens - tokenizer.special))
    falls_back = "<0x80>" in tokens or tokenizer.token_list.unknown is None
    _refuse_strangers(
        [symbol for symbol in strangers if falls_back or alphabet.intersection(symbol)], listed, dictionary, tokenizer
    )
    if strangers:
        report.warn(
            f"{dictionary} has {report.plural(len(strangers), 'symbol')} for text that the tokenizer does not know, "
            f"such as {strangers[0]!r}. They keep their rows, and such text may be encoded as <unk>."
        )
    return symbols


def _refuse_strangers(strangers: Sequence[str], listed: Sequence[str], dictionary: Path, tokenizer: Tokenizer) -> None:
    if strangers := [symbol for symbol in strangers if not is_filler(symbol)]:
        raise DataError(
            f"{dictionary}:{listed.index(strangers[0]) - len(BUILT_IN) + 1}: {strangers[0]!r} is no ordinary token of "
            f"{tokenizer.path} ({report.plural(len(strangers), 'such symbol')}). "
            "Give the tokenizer that encoded the training data."
        )
