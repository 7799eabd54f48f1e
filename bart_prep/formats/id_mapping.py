"""The one place that knows which fairseq id a tokenizer's id gets."""

import itertools
from collections.abc import Collection, Iterable, Sequence
from typing import Literal

import numpy as np

from bart_prep.base.batch import Ids, Ints
from bart_prep.formats.dictionary import ALL_SENTENCE_ENDS, BUILT_IN, DUMMY_COUNT, MASK, UNK, Dictionary, escape
from bart_prep.formats.language_tags import (
    MBART_25,
    MBART_50,
    MBART_PIECES,
    checked_languages,
    starts_with_mbart_pieces,
    tag_of,
)
from bart_prep.tokenizer.kinds.interface import TokenList


class IdMapping:
    """Tokens spelled as fairseq's four, and the model's unknown token, get ids 0 to 3.

    All others follow in the tokenizer's order, then `<mask>` if there was none, then the tags that it lacks.
    With mBART's vocabulary, the released model's tags come before `<mask>`, as they do in that model.
    """

    kind: Literal["own", "reordered", "numbered"] = "own"  # `recognizing.py` makes the other two
    symbols: list[str]  # by fairseq's id, as dict.txt spells them
    token_symbols: list[str]  # the same, but with the token where a numbered dictionary has its number
    tags: dict[str, int]  # each language's id, in the order of the ids
    to_fairseq: Ids
    to_tokenizer: Ints  # -1 where the tokenizer has no such token

    def __init__(self, token_list: TokenList, languages: Iterable[str] = ()) -> None:
        languages = checked_languages(languages)
        by_id = symbols_by_id(token_list)
        listed = [symbol for symbol in by_id if symbol is not None and symbol not in BUILT_IN]
        added = _mbart_tags(listed, languages)
        if added:
            listed = listed[:MBART_PIECES]
        self.symbols = self.token_symbols = list(
            dict.fromkeys([*BUILT_IN, *listed, *map(tag_of, added), MASK, *map(tag_of, languages)])
        )
        self._all_sentence_ends = token_list.all_sentence_ends
        self._link(by_id, {*languages, *added, *mbart_codes_in(token_list)})

    def _link(self, by_id: Sequence[str | None], languages: Collection[str]) -> None:
        """Fills in all that follows from `token_symbols`. A token that has no row becomes `<unk>`."""
        rows: dict[str | None, int] = dict(zip(self.token_symbols, itertools.count()))
        self.mask_id = rows[MASK]
        self.tags = dict(sorted(((one, rows[tag_of(one)]) for one in languages), key=lambda item: item[1]))
        found = np.fromiter(map(rows.get, by_id, itertools.repeat(-1)), np.int64, len(by_id))
        used = np.flatnonzero(found >= 0)
        self.to_fairseq = np.where(found >= 0, found, UNK).astype(np.uint32)
        self.to_tokenizer = np.full(len(self.symbols), -1)
        self.to_tokenizer[found[used]] = used
        self.same_ids = bool((found[used] == used).all())

    def dictionary(self, count: int | Sequence[int] = DUMMY_COUNT) -> Dictionary:
        """With one count on every row, or a count for each."""
        counts = [count] * len(self.symbols) if isinstance(count, int) else list(count)
        if self._all_sentence_ends and "." in self.symbols:
            counts[self.symbols.index(".")] = ALL_SENTENCE_ENDS
        return Dictionary(self.symbols, counts)


def symbols_by_id(token_list: TokenList) -> list[str | None]:
    """How dict.txt spells each of the tokenizer's tokens; None where an id is not used."""
    # Escaping is slow and seldom needed. Of white space, only the space is printable.
    symbols = [
        token
        if token is None or (token and token.isprintable() and " " not in token and "<" not in token)
        else escape(token)
        for token in token_list.tokens
    ]
    if token_list.unknown is not None and token_list.unknown not in BUILT_IN:
        symbols[token_list.tokens.index(token_list.unknown)] = BUILT_IN[UNK]
    if codes := mbart_codes_in(token_list):
        symbols = [tag_of(symbol) if symbol and symbol in codes else symbol for symbol in symbols]
    return symbols


def mbart_codes_in(token_list: TokenList) -> set[str]:
    """Hugging Face's mBART tokenizers spell a tag without its brackets, as `en_XX`."""
    if MBART_25[0] not in token_list.tokens:
        return set()
    codes = set(MBART_50).intersection(token_list.tokens)
    return codes if codes.issuperset(MBART_25) else set()


def _mbart_tags(listed: Sequence[str], languages: Collection[str]) -> Sequence[str]:
    """The released model's languages, if these are its pieces without its tags.

    XLM-R's tokenizer.json has the same pieces and then `<mask>`, which stays unless a language is one of mBART's.
    """
    rest, named = list(listed[MBART_PIECES:]), set(MBART_50).intersection(languages)
    if languages and (not rest or (rest == [MASK] and named)) and starts_with_mbart_pieces(listed):
        return MBART_25 if named.issubset(MBART_25) else MBART_50
    return ()
