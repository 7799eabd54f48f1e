"""The one place that knows which fairseq id a tokenizer's id gets.

What the rows of a dictionary that already exists stand for.
"""

import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from bart_prep.base import report
from bart_prep.base.batch import Ids, Ints
from bart_prep.base.errors import DataError
from bart_prep.bpe.vocabulary import ALPHABET
from bart_prep.data.dictionary import (
    BOS,
    BUILT_IN,
    DUMMY_COUNT,
    MASK,
    MBART_25,
    MBART_50,
    MBART_PIECES,
    UNK,
    Dictionary,
    as_loaded,
    checked_languages,
    escape,
    find_language,
    is_filler,
    language_of,
    lists_ids,
    matched_languages,
    starts_with_mbart_pieces,
    tag_of,
)
from bart_prep.tokenizer.interface import Tokenizer, TokenList


class IdMapping:
    """Tokens spelled as fairseq's four, and the model's unknown token, get ids 0 to 3.

    All others follow in the tokenizer's order, then `<mask>` if there was none, then the tags that it lacks.
    With mBART's vocabulary, the released model's tags come before `<mask>`, as they do in that model.
    A language that is given as `de` gets the row of the model's `de_DE`, which the dictionary then spells `[de]`.
    """

    kind: Literal["own", "reordered", "numbered"] = "own"  # `recognizing.py` makes the other two
    symbols: list[str]  # by fairseq's id, as dict.txt spells them
    token_symbols: list[str]  # the same, but with tokens in place of numbers, and the model's own names in tags
    tags: dict[str, int]  # each language's id, by its name in `symbols` and in the order of the ids
    to_fairseq: Ids
    to_tokenizer: Ints  # -1 where the tokenizer has no such token

    def __init__(self, token_list: TokenList, languages: Iterable[str] = ()) -> None:
        languages = checked_languages(languages)
        by_id = symbols_by_id(token_list)
        listed, added = _listed(by_id), released_mbart_tags(token_list, languages)
        if added:
            listed = listed[:MBART_PIECES]
        own = [*added, *tags_in(token_list).values()]
        names = matched_languages(languages, own)
        meant = [names.get(language, language) for language in languages]
        self.token_symbols = list(dict.fromkeys([*BUILT_IN, *listed, *map(tag_of, added), MASK, *map(tag_of, meant)]))
        spellings = {tag_of(language): tag_of(name) for name, language in names.items()}
        self.symbols = [spellings.get(one, one) for one in self.token_symbols] if names else self.token_symbols
        self._link(by_id, {*languages, *own}.difference(names.values()))

    def _link(self, by_id: Sequence[str | None], languages: Collection[str]) -> None:
        """Fills in all that follows from `token_symbols`. A token that has no row becomes `<unk>`."""
        rows: dict[str | None, int] = dict(zip(self.token_symbols, itertools.count()))
        self.mask_id = rows[MASK]
        tags = {tag_of(language): language for language in languages}
        self.tags = {tags[symbol]: id for id, symbol in enumerate(self.symbols) if symbol in tags}
        found = np.fromiter(map(rows.get, by_id, itertools.repeat(-1)), np.int64, len(by_id))
        used = np.flatnonzero(found >= 0)
        self.to_fairseq = np.where(found >= 0, found, UNK).astype(np.uint32)
        self.to_tokenizer = np.full(len(self.symbols), -1)
        self.to_tokenizer[found[used]] = used
        self.same_ids = bool((found[used] == used).all())

    def dictionary(self, count: int | Sequence[int] = DUMMY_COUNT) -> Dictionary:
        """With one count on every row, or a count for each."""
        return Dictionary(self.symbols, [count] * len(self.symbols) if isinstance(count, int) else list(count))


def tokens_by_symbol(token_list: TokenList) -> dict[str, str]:
    spellings = zip(symbols_by_id(token_list), token_list.tokens, strict=True)
    return {symbol: token for symbol, token in spellings if symbol is not None and token is not None}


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
    renamed = {**token_list.stand_ins, **{token: tag_of(language) for token, language in tags_in(token_list).items()}}
    if renamed:
        symbols = [renamed.get(token or "", symbol) for token, symbol in zip(token_list.tokens, symbols, strict=True)]
    return symbols


def tags_in(token_list: TokenList) -> dict[str, str]:
    """By token, the language of each tag that is known to be one. mBART's tokenizers spell them `en_XX`."""
    codes = set(MBART_50).intersection(token_list.tokens) if MBART_25[0] in token_list.tokens else set()
    return {**{code: code for code in MBART_50 if code in codes and codes.issuperset(MBART_25)}, **token_list.tags}


def _listed(by_id: Sequence[str | None]) -> list[str]:
    return [symbol for symbol in by_id if symbol is not None and symbol not in BUILT_IN]


def released_mbart_tags(token_list: TokenList, languages: Collection[str]) -> Sequence[str]:
    """The released model's languages, if these are its pieces without its tags.

    XLM-R's tokenizer.json has the same pieces and then `<mask>`, which stays unless a language is one of mBART's.
    """
    if not languages or not 0 <= len(token_list.tokens) - MBART_PIECES <= len(BUILT_IN) + 1:
        return ()
    listed = _listed(symbols_by_id(token_list))
    rest, named = listed[MBART_PIECES:], set(MBART_50).intersection(languages)
    if (not rest or (rest == [MASK] and named)) and starts_with_mbart_pieces(listed):
        meant = (find_language(language, MBART_50) for language in languages)
        return MBART_25 if set(filter(None, meant)).issubset(MBART_25) else MBART_50
    return ()


def mapping_of(dictionary: Path, tokenizer: Tokenizer, languages: Iterable[str] = ()) -> "ListedMapping":
    """The mapping that a dict.txt stands for. Raises DataError if the file does not belong with the tokenizer.

    `languages` is fairseq's --langs: the tags that the file lacks are appended, and then `<mask>`.
    """
    mapping = ListedMapping(Dictionary.read(dictionary), tokenizer.token_list, languages, tokenizer.special)
    mapping.require_fit(dictionary, tokenizer.path)
    return mapping


class ListedMapping(IdMapping):
    """Follows a dictionary's rows. Its `kind` is one of three:

    own        the tokenizer's tokens in its order, as make-dict writes them, or the first of them
    reordered  its tokens in another order, as fairseq sorts them by frequency
    numbered   ids written as numbers in place of tokens, as in the dictionary of Meta's BART
    """

    def __init__(
        self,
        dictionary: Dictionary,
        token_list: TokenList,
        languages: Iterable[str] = (),
        special: Collection[str] = (),
    ) -> None:
        self._dictionary, languages = dictionary, checked_languages(languages)
        if not token_list.stand_ins.keys().isdisjoint(dictionary.symbols):  # it was made without the model's config
            token_list = replace(token_list, stand_ins={})
        by_id, own_tags = symbols_by_id(token_list), tags_in(token_list)
        known, codes = set(by_id), set(own_tags.values())
        listed = [tag_of(own_tags[symbol]) if symbol in own_tags else symbol for symbol in dictionary.symbols]
        self.symbols = as_loaded(listed, languages)
        # BERT's [CLS] is a special token in brackets too.
        tags = {symbol: language for symbol in self.symbols if symbol[:1] == "[" and (language := language_of(symbol))}
        tags = {
            tag: language
            for tag, language in tags.items()
            if language in (*languages, *codes) or tag not in known or (tag in special and language[0].islower())
        }
        if len(tags) >= len(MBART_25) and not codes and starts_with_mbart_pieces(listed[len(BUILT_IN) :]):
            codes = set(MBART_50)
        names = matched_languages(tags.values(), codes)
        meant = {tag_of(name): tag_of(language) for name, language in names.items()}
        self.token_symbols = [meant.get(symbol, symbol) for symbol in self.symbols] if meant else self.symbols
        if lists_ids(dictionary.symbols):
            self.kind, tokens = "numbered", _tokens_by_number(dictionary.symbols, by_id)
            numbers = [symbol for symbol in listed if symbol.isdecimal()]
            self._foreign = [one for one in numbers if tokens.get(one, BUILT_IN[BOS]) in BUILT_IN[:UNK]]
            # The number of <unk> or <mask> may have a row, but those tokens keep fairseq's own.
            tokens = {one: tokens[one] for one in numbers if tokens.get(one, MASK) not in (*BUILT_IN, MASK)}
            self.token_symbols = [
                tokens.get(one, f"<id:{one}>" if one.isdecimal() else one) for one in self.token_symbols
            ]
        else:
            own = [symbol for symbol in by_id if symbol is not None and symbol not in (*BUILT_IN, MASK)]
            rows = [symbol for symbol in self.token_symbols[len(BUILT_IN) :] if symbol in known and symbol != MASK]
            self.kind = "own" if rows == own[: len(rows)] else "reordered"
            strangers = [one for one in listed[len(BUILT_IN) :] if not (one in known or one in tags or is_filler(one))]
            self._foreign = _spellable(strangers, token_list, special)
        self._link(by_id, tags.values())

    def dictionary(self, count: int | Sequence[int] = DUMMY_COUNT) -> Dictionary:
        """As it was given, with its own counts."""
        return self._dictionary

    def require_fit(self, dictionary: Path, tokenizer: Path) -> None:
        if not self._foreign:
            return
        symbol, many = self._foreign[0], report.plural(len(self._foreign), "such symbol")
        place = f"{dictionary}:{self.symbols.index(symbol) - len(BUILT_IN) + 1}"
        if self.kind == "numbered":
            raise DataError(
                f"{place}: this dictionary lists a tokenizer's ids as numbers, and {symbol} is the id of no ordinary "
                f"token of {tokenizer} ({many}). Name the tokenizer that made the data; for Meta's BART, that is "
                "openai-community/gpt2 or facebook/bart-large-cnn."
            )
        raise DataError(
            f"{place}: {symbol!r} is no token of {tokenizer} ({many}). Name the tokenizer that made the data."
        )


def _tokens_by_number(symbols: Sequence[str], by_id: Sequence[str | None]) -> dict[str, str]:
    """The numbers are the tokenizer's ids, unless the tokenizer was itself made from this dictionary.

    Hugging Face's BART tokenizer was: row 4 of Meta's dictionary is "13", GPT-2's id for a full stop, and that
    tokenizer has the full stop at id 4. It is recognized by its 256 bytes, which have GPT-2's first ids.
    """
    by_row = {number: token for number, token in zip(symbols, by_id, strict=False) if token is not None}
    if all(by_row.get(str(id)) == byte for id, byte in enumerate(sorted(ALPHABET))):
        return by_row
    return {str(id): token for id, token in enumerate(by_id) if token is not None}


def _spellable(strangers: Sequence[str], token_list: TokenList, special: Collection[str]) -> list[str]:
    """SentencePiece without byte fallback writes unknown text as itself, and fairseq then gives that text a row."""
    if not strangers or token_list.unknown is None or "<0x80>" in token_list.tokens:
        return list(strangers)
    alphabet = set("".join(token for token in token_list.tokens if token and token not in (*special, *BUILT_IN)))
    return [symbol for symbol in strangers if alphabet.intersection(symbol)]
