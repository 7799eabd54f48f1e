"""A batch of documents that knows where each one came from."""

from dataclasses import dataclass
from typing import Any

from bart_prep.base.batch import Ints, TextBatch
from bart_prep.corpus.read.input_file import InputFile


@dataclass(frozen=True)
class Documents:
    """Some of one file's documents. Leaving one out changes no other's position, so no other's random numbers."""

    texts: TextBatch
    file: InputFile
    positions: Ints  # among the file's documents, from 0
    lines: Ints  # the line where each starts, or its row in a table, from 1
    others: tuple[TextBatch, ...] = ()  # where several fields are read, those after the first

    @property
    def columns(self) -> tuple[TextBatch, ...]:
        return (self.texts, *self.others)

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, rows: Any) -> "Documents":
        """The documents at a slice, an index array or a mask."""
        others = tuple(column[rows] for column in self.others)
        return Documents(self.texts[rows], self.file, self.positions[rows], self.lines[rows], others)
