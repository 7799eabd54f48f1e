"""TMX, the XML of translation memories. A translation unit is a row, and each language in it is a field."""

from collections.abc import Iterator, Sequence
from xml.parsers import expat

import numpy as np

from bart_prep.base.batch import TextBatch
from bart_prep.base.errors import DataError
from bart_prep.corpus.parsing import Field, Rows
from bart_prep.corpus.streams import Chunks

_CODES = ("bpt", "ept", "it", "ph", "ut")  # these hold the formatting of the original file, and no text
_LONGEST_SEARCH = 100_000  # units, for a language that none of them has


class _Units:
    """Collects the units of a file that it is fed piece by piece."""

    def __init__(self, name: str, encoding: str | None, limit: int) -> None:
        self.done: list[tuple[int, dict[str, str]]] = []  # each one's line, and its texts by language
        self._name, self._limit, self._parser = name, limit, expat.ParserCreate(encoding)
        self._line, self._language, self._codes, self._pending = 0, "", 0, 0
        self._texts: dict[str, str] = {}
        self._segment: list[str] | None = None
        self._parser.buffer_text = True
        self._parser.StartElementHandler, self._parser.EndElementHandler = self._start, self._end
        self._parser.CharacterDataHandler, self._parser.SkippedEntityHandler = self._text, self._unknown
        self._parser.ExternalEntityRefHandler = lambda *reference: 0  # an error, where expat would pass over it

    def feed(self, text: bytes, final: bool = False) -> None:
        self._pending += len(text)
        try:
            self._parser.Parse(text, final)
        except (expat.ExpatError, LookupError, ValueError) as error:
            detail = str(error).partition(": line")[0]
            raise self._fault(f"the TMX file is not valid XML ({detail}). Mend it, or pass --encoding") from None
        if self._pending > self._limit + len(text):
            raise self._fault(f"this unit is larger than {self._limit:,} bytes. Raise --max-document-size")

    def _fault(self, problem: str) -> DataError:
        return DataError(f"{self._name}:{self._parser.CurrentLineNumber}: {problem}.")

    def _unknown(self, entity: str, is_parameter: bool) -> None:
        raise self._fault(f"XML has no &{entity};. Write the character itself")

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "tu":
            self._line, self._texts = self._parser.CurrentLineNumber, {}
        elif tag == "tuv":
            self._language = attributes.get("xml:lang") or attributes.get("lang", "")
        elif tag == "seg":
            self._segment = []
        self._codes += tag in _CODES

    def _text(self, text: str) -> None:
        if self._segment is not None and not self._codes:
            self._segment.append(text)

    def _end(self, tag: str) -> None:
        self._codes -= tag in _CODES
        if tag == "seg" and self._segment is not None:
            self._texts.setdefault(self._language, "".join(self._segment))
            self._segment = None
        elif tag == "tu":
            self.done.append((self._line, self._texts))
            self._pending = 0


def _units_of(
    chunks: Chunks, head: bytes, name: str, encoding: str, limit: int
) -> Iterator[list[tuple[int, dict[str, str]]]]:
    """`chunks` are UTF-8 if a byte order mark or the user named their `encoding`. Else the XML names it."""
    units = _Units(name, "utf-8" if encoding != "utf-8" or b"utf-16" in head[:100].lower() else None, limit)
    for chunk in chunks:
        units.feed(chunk)
        yield units.done
        units.done = []
    units.feed(b"", final=True)
    yield units.done


def languages_in(head: bytes, name: str, encoding: str) -> list[str]:
    units = next(_units_of(iter([head]), head, name, encoding, len(head)))
    return list(dict.fromkeys(language for _, texts in units for language in texts))


def variants_of(language: str, present: Sequence[str]) -> list[str]:
    """Those that are the language: EN, or else en-GB and en_US, for en. mBART's de_DE also takes a plain de."""

    def spelled(code: str) -> str:
        return code.lower().replace("_", "-")

    wanted = spelled(language)
    return (
        [one for one in present if spelled(one) == wanted]
        or [one for one in present if spelled(one).startswith(f"{wanted.removesuffix('-xx')}-")]
        or [one for one in present if spelled(one) == wanted.partition("-")[0]]
    )


def tmx_rows(
    chunks: Chunks, head: bytes, name: str, encoding: str, fields: Sequence[Field], limit: int
) -> Iterator[Rows]:
    """A unit that lacks a language has an empty text for it."""
    present: dict[str, None] = {}
    lines = count = 0

    def require_languages() -> None:
        for field in fields:
            if not field.optional and not variants_of(field.name, list(present)):
                raise DataError(f"{name} is TMX, and {field.missing(list(present), 'language')}.")

    for units in filter(None, _units_of(chunks, head, name, encoding, limit)):
        present |= {language: None for _, texts in units for language in texts}
        if (count := count + len(units)) > _LONGEST_SEARCH:
            require_languages()
        columns = []
        for field in fields:
            chosen = {own: variants_of(field.name, own) for own in {tuple(texts) for _, texts in units}}
            for line, texts in units:
                if len(found := chosen[tuple(texts)]) > 1:
                    raise DataError(
                        f"{name}:{line}: this unit has {' and '.join(found)}. Choose one with {field.flag}."
                    )
            columns.append(TextBatch.of("".join(texts[one] for one in chosen[tuple(texts)]) for _, texts in units))
        starts = np.array([line - 1 - lines for line, _ in units], np.int64)
        yield Rows(columns, int(starts[-1]), starts)
        lines += int(starts[-1])
    require_languages()
