"""Language tags, which dict.txt spells as `[sv]`, and the ones that the released mBART models have.

fairseq's dict.txt: a symbol and a count on each line, after four symbols that fairseq puts first itself.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.manifest import digest_of
from bart_prep.tokenizer.auto_tokenizer import MBART_25 as MBART_25
from bart_prep.tokenizer.auto_tokenizer import MBART_50 as MBART_50

MBART_PIECES = 249_997  # without fairseq's four. XLM-R has the same ones.
_MBART_DIGEST = "663f96fcc1e1c14a"
_TAG = re.compile(r"\[([A-Za-z][A-Za-z0-9_-]*)\]")


def tag_of(language: str) -> str:
    return f"[{language}]"


def language_of(symbol: str) -> str | None:
    """The language, if the symbol has the form of a tag."""
    match = _TAG.fullmatch(symbol)
    return match[1] if match else None


def languages_in(symbols: Iterable[str]) -> list[str]:
    return [language for symbol in symbols if symbol[:1] == "[" and (language := language_of(symbol))]


def find_language(name: str, languages: Collection[str]) -> str | None:
    """The one of a model's `languages` that a name means: `de`, `deu_Latn` and `de-DE` all find `de_DE`."""
    if name in languages:
        return name
    if not languages or not (wanted := _parts(name)):
        return None

    def fits(language: str) -> bool:
        parts = _parts(language)
        return bool(parts) and all(
            not ours or theirs in (None, ours) for ours, theirs in zip(wanted, parts, strict=True)
        )

    found = list(filter(fits, languages))
    return found[0] if len(found) == 1 else None


def is_language_code(name: str) -> bool:
    return bool(_parts(name))


def _parts(name: str) -> tuple[str | None, ...]:
    """The language, the script and the country; empty for what is no language's code."""
    import langcodes

    if not langcodes.tag_is_valid(code := name.removesuffix("_XX")):
        return ()
    found = langcodes.Language.get(code).prefer_macrolanguage()
    return (found.language, found.script, found.territory) if found.language else ()


def matched_languages(names: Collection[str], languages: Collection[str]) -> dict[str, str]:
    """For each name that is another one for a language, that language. No two names get the same."""
    found = {name: find_language(name, languages) for name in names}
    taken = list(found.values())
    return {name: one for name, one in found.items() if one and one != name and taken.count(one) == 1}


def checked_languages(languages: str | Iterable[str]) -> tuple[str, ...]:
    """Each language once, from a list or from `sv,en`."""
    names = [name for part in ([languages] if isinstance(languages, str) else languages) for name in part.split(",")]
    for name in names:
        if not language_of(tag_of(name)):
            raise UsageError(
                f"{name!r} cannot name a language. Start with a letter, and use only A-Z, a-z, 0-9, _ and -, "
                "as in sv or en_XX."
            )
    return tuple(dict.fromkeys(names))


def starts_with_mbart_pieces(symbols: Sequence[str]) -> bool:
    """Whether these symbols, without fairseq's four, start with mBART's SentencePiece vocabulary."""
    return len(symbols) >= MBART_PIECES and digest_of("\n".join(symbols[:MBART_PIECES]).encode()) == _MBART_DIGEST


BUILT_IN = ("<s>", "<pad>", "</s>", "<unk>")
BOS, PAD, EOS, UNK = range(4)
MASK = "<mask>"
DUMMY_COUNT = 12345

# fairseq splits lines at white space, so a symbol spells it as <U+0020>. A "<" that starts such a form is spelled too.
_TO_ESCAPE = re.compile(r"\s|<(?=U\+(?:[0-9A-F]{4})?>)")
_ESCAPED = re.compile(r"<U\+([0-9A-F]{4})?>")
_PADDING = re.compile(r"madeupword\d+")


def is_filler(symbol: str) -> bool:
    """Whether fairseq adds this symbol to a dictionary by itself."""
    return symbol == MASK or bool(_PADDING.fullmatch(symbol))


def lists_ids(symbols: Sequence[str]) -> bool:
    """Whether the dictionary was made from text that held ids in place of tokens, as Meta's BART's was."""
    listed = symbols[len(BUILT_IN) :]
    numbers = (one.isascii() and one.isdecimal() for one in listed if not is_filler(one) and not language_of(one))
    return next(numbers, False) and all(numbers)


def escape(token: str) -> str:
    return _TO_ESCAPE.sub(lambda match: f"<U+{ord(match[0]):04X}>", token) or "<U+>"


def unescape(symbol: str) -> str:
    return _ESCAPED.sub(lambda match: chr(int(match[1], 16)) if match[1] else "", symbol)


@dataclass(frozen=True)
class Dictionary:
    """By fairseq's id, so the built-in symbols are included."""

    symbols: Sequence[str]
    counts: Sequence[int]

    def __len__(self) -> int:
        return len(self.symbols)

    @property
    def dtype(self) -> type[np.uint16] | type[np.uint32]:
        """What fairseq stores ids as."""
        return np.uint16 if len(self) < 65500 else np.uint32

    def to_bytes(self) -> bytes:
        rows = zip(self.symbols[len(BUILT_IN) :], self.counts[len(BUILT_IN) :], strict=True)
        return "".join([f"{symbol} {count}\n" for symbol, count in rows]).encode()

    @classmethod
    def read(cls, path: Path) -> "Dictionary":
        """Reads it as fairseq does, but refuses what fairseq would misread."""
        if not path.is_file():
            raise DataError(f"{path} does not exist. Make it with: bart-prep make-dict TOKENIZER -o {path}")
        content = path.read_bytes()
        if content.startswith(b"\xef\xbb\xbf"):
            raise DataError(f"{path}:1: fairseq would take the byte order mark for part of a symbol. Save it without.")
        lines = dict.fromkeys(BUILT_IN, 0)
        counts = [1] * len(BUILT_IN)
        for number, line in enumerate(content.splitlines(), 1):
            symbol, count = _parse_line(line, f"{path}:{number}")
            if symbol in BUILT_IN:
                raise DataError(
                    f"{path}:{number}: fairseq adds {symbol} itself, and fails on a second. Remove the line."
                )
            if symbol in lines:
                raise DataError(f"{path}:{number}: {symbol!r} is on line {lines[symbol]} too. Remove one of them.")
            lines[symbol] = number
            counts.append(count)
        if len(lines) == len(BUILT_IN):
            raise DataError(f"{path} is empty. Make it with: bart-prep make-dict TOKENIZER -o {path}")
        return cls(list(lines), counts)


def _parse_line(line: bytes, place: str) -> tuple[str, int]:
    try:
        symbol, space, count = line.decode().rstrip().rpartition(" ")
    except UnicodeDecodeError:
        raise DataError(f"{place}: this line is not UTF-8. Save the dictionary as UTF-8.") from None
    if count == "#fairseq:overwrite":
        raise DataError(f"{place}: #fairseq:overwrite shifts every later id. Remove the repeated symbol instead.")
    try:
        if space:
            return symbol, int(count)
    except ValueError:
        pass
    raise DataError(
        f"{place}: expected a symbol, a space and a whole number, not {line[:60].decode(errors='replace')!r}. "
        "bart-prep make-dict writes a dictionary from a tokenizer or a .vocab."
    )


def as_loaded(symbols: Iterable[str], languages: Iterable[str]) -> list[str]:
    """A dictionary's symbols once a denoising task has added the tags and the `<mask>` that it lacks."""
    return list(dict.fromkeys([*symbols, *map(tag_of, languages), MASK]))
