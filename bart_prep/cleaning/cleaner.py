"""All that is done to a document by its own record alone, in order: `edit`, then `filter`.

One pass over a part of the corpus. Each pass cleans it anew, which costs less than storing the cleaned text.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from bart_prep.base import report
from bart_prep.base.batch import Bytes, Ints, TextBatch
from bart_prep.base.errors import DataError
from bart_prep.base.workers import Workers
from bart_prep.cleaning import editing, filters
from bart_prep.cleaning.dropped import Ledger
from bart_prep.cleaning.editing import Lines, stripped
from bart_prep.cleaning.filters import Filters, Pattern
from bart_prep.corpus.documents import Documents
from bart_prep.corpus.parts import Part
from bart_prep.corpus.read_counts import Amount
from bart_prep.corpus.workspace import Workspace
from bart_prep.settings.corpus_settings import Condition, FilterSettings

NO_FIELD, MOJIBAKE, REPEATED_LINES, NOTHING_LEFT = "no field", "mojibake", "repeated lines", "no line left"


class Cleaner:
    """Any number of threads may use one. What it takes is written in `ledger`."""

    def __init__(self, settings: FilterSettings, ledger: Ledger | None = None) -> None:
        self.ledger, self._fixes, self._filters = ledger or Ledger(), settings.fix_text, Filters(settings)
        self._conditions = {f"where: {text}": Condition.parse(text) for text in settings.where}
        self._line_patterns = {f"line pattern: {text}": Pattern("--drop-line", text) for text in settings.drop_line}
        self._patterns = {f"pattern: {text}": Pattern("--drop", text) for text in settings.drop}
        self.patterns = self._line_patterns | self._patterns
        self.fields = list(dict.fromkeys(one.field for one in self._conditions.values()))  # for the reader
        self.filter_reasons = [*self._conditions, *self._filters.reasons, *self._patterns]
        self.drop_reasons = [*(f"{NO_FIELD}: {field}" for field in self.fields), NOTHING_LEFT, *self.filter_reasons]
        self.edit_reasons = [MOJIBAKE] * self._fixes + list(self._line_patterns)

    def edit(self, documents: Documents) -> Documents:
        """`--where`, `--fix-text` and `--drop-line`."""
        for column, field in enumerate(self.fields):
            documents = self.drop(
                documents, np.flatnonzero(documents.others[column].lengths == 0), f"{NO_FIELD}: {field}"
            )
        for reason, condition in self._conditions.items():
            values = documents.others[self.fields.index(condition.field)]
            rows = filters.failing(condition, values)
            self.ledger.drop(replace(documents, others=(values,))[rows], reason, beside="value")
            documents = _without(documents, rows)
        if self._fixes:
            documents = self._repaired(documents)
        for reason, pattern in self._line_patterns.items():
            lines = Lines.of(documents)
            documents = self.remove(documents, lines, _matching(pattern, documents, lines), reason)
        return documents

    def filter(self, documents: Documents) -> Documents:
        if self._filters.reasons:
            verdicts = self._filters.judge(documents.texts)
            for verdict, reason in enumerate(self._filters.reasons, 1):
                self.ledger.drop(documents[np.flatnonzero(verdicts == verdict)], reason)
            documents = _without(documents, np.flatnonzero(verdicts))
        for reason, pattern in self._patterns.items():
            documents = self.drop(documents, pattern.rows_in(documents), reason)
        return documents

    def drop(self, documents: Documents, rows: Ints, reason: str) -> Documents:
        self.ledger.drop(documents[rows], reason)
        return _without(documents, rows)

    def remove(self, documents: Documents, lines: Lines, rows: Ints, reason: str) -> Documents:
        """The documents without these rows of their `lines`."""
        if not len(rows):
            return documents
        return self._edited(documents, lines.without(rows), lines.only(rows), reason)

    def _repaired(self, documents: Documents) -> Documents:
        lines = Lines.of(documents)
        if not (repairs := editing.repairs(lines.texts)):
            return documents
        new, rows = Lines(lines.texts.replace(repairs), lines.offsets), np.array(list(repairs))
        return self._edited(documents, new, lines.only(rows), MOJIBAKE, new.only(rows).joined())

    def _edited(
        self, documents: Documents, new: Lines, touched: Lines, reason: str, repaired: TextBatch | None = None
    ) -> Documents:
        edited, rows = new.put_into(documents), np.flatnonzero(np.diff(touched.offsets))
        parts = replace(documents, texts=touched.joined(), others=() if repaired is None else (repaired,))[rows]
        lost = int(documents.texts.lengths.sum() - edited.texts.lengths.sum())
        self.ledger.change(parts, reason, lost, beside="" if repaired is None else "repaired")
        empty = rows[stripped(edited.texts[rows]).lengths == 0]
        self.ledger.sample.add(documents[empty], NOTHING_LEFT)
        self.ledger.drop(edited[empty], NOTHING_LEFT, sampled=False)
        return _without(edited, empty)


def require_fields(dropped: Mapping[str, Amount], documents: int, name: str) -> None:
    """Stops if none of a source's documents has the fields that `--where` compares."""
    lacking = {
        reason.partition(": ")[2]: one.documents for reason, one in dropped.items() if reason.startswith(NO_FIELD)
    }
    if lacking and sum(lacking.values()) == documents:
        raise DataError(
            f"{name}: no record has a value in the field {' and in '.join(lacking)}, which --where compares. "
            "Check the spelling; a.b is the field b inside a."
        )


def _without(documents: Documents, rows: Ints) -> Documents:
    return documents[np.delete(np.arange(len(documents)), rows)] if len(rows) else documents


def _matching(pattern: Pattern, documents: Documents, lines: Lines) -> Ints:
    rows = lines.filled()
    texts = lines.texts[rows]
    texts = replace(texts, ends=texts.ends - (texts.data[texts.ends - 1] == ord("\r")))
    return rows[pattern.rows_in(replace(documents[lines.owners()[rows]], texts=texts))]


T = TypeVar("T")
Repeats = Callable[[int, int], Bytes]  # from a line's number in the part and a count, to which of those lines go


class Cleaned(NamedTuple):
    """A block of documents as it was read, and what is left of it."""

    read: Documents
    left: Documents
    offset: int  # plus a document's position, its number in the part

    @property
    def numbers(self) -> Ints:
        return self.left.positions + self.offset

    @property
    def places(self) -> Ints:
        """Where each document that is left stands in `read`."""
        return np.searchsorted(self.read.positions, self.left.positions)


class CleanPass:
    def __init__(
        self,
        space: Workspace,
        part: Part,
        workers: Workers,
        advance: report.Advance = lambda amount: None,
        block_size: int | None = None,
    ) -> None:
        """Files that are not trained on stay as they are."""
        self._space, self.part, self._workers = space, part, workers
        self.cleaner = Cleaner(filtering_of(space, part))
        self.readers = space.index.readers(part, workers, advance, block_size=block_size, extra=self.cleaner.fields)

    def edited(self, work: Callable[[Cleaned], T]) -> Iterator[T]:
        """`work` for each block, up to where repeated lines are removed."""

        def edit(offset: int, read: Documents) -> T:
            return work(Cleaned(read, self.cleaner.edit(read), offset))

        offset = -self._space.index.before(self.part).documents
        with self._space.corpus.naming_source(self.part.files[0]):
            for reader in self.readers:
                yield from reader.map(partial(edit, offset))
                offset += reader.counts.documents

    def filtered(self, work: Callable[[Cleaned], T], repeats: Repeats | None) -> Iterator[T]:
        """`work` for each block, after the filters."""

        def finish(block: Cleaned) -> T:
            return work(block._replace(left=self.cleaner.filter(block.left)))

        def numbered(repeats: Repeats) -> Iterator[tuple[Cleaned, Lines, Bytes]]:
            first = 0
            for block, lines in self.edited(lambda block: (block, Lines.of(block.left))):
                yield block, lines, repeats(first, len(lines.texts))
                first += len(lines.texts)

        def remove(job: tuple[Cleaned, Lines, Bytes]) -> T:
            block, lines, repeated = job
            left = self.cleaner.remove(block.left, lines, np.flatnonzero(repeated), REPEATED_LINES)
            return finish(block._replace(left=left))

        return self._workers.map(remove, numbered(repeats)) if repeats else self.edited(finish)


def filtering_of(space: Workspace, part: Part) -> FilterSettings:
    corpus = space.corpus
    return corpus.filtering_of(corpus.sources[corpus.number_of(part.files[0])]) if part.first >= 0 else FilterSettings()
