"""What `inspect` finds in each source. Its JSON has the same keys."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Excerpt:
    """A short piece of a document, and where the document starts."""

    file: str
    line: int
    text: str
    mark: list[int] = field(default_factory=lambda: [0, 0], kw_only=True)  # the span of `text` that matters


@dataclass(frozen=True)
class Repeated(Excerpt):
    """The start of a document or line that has many copies."""

    copies: int


@dataclass(frozen=True)
class Finding:
    """The documents of a source that have something in common."""

    documents: int
    share: float
    examples: list[Excerpt]


@dataclass(frozen=True)
class SourceReport:
    """What one source holds, before cleaning."""

    name: str
    files: int
    documents: int
    bytes: int
    largest_bytes: int
    read_as: dict[str, int]  # how many files were read in each way
    skipped: dict[str, int]  # by the reader, and not among the documents
    replaced: dict[str, int]
    lengths: dict[str, int]  # percentiles, in characters
    histograms: dict[str, list[float]]
    scripts: dict[str, float]  # each script's share of the letters
    duplicate_share: float  # the documents that repeat an earlier one, of this source or an earlier source
    in_earlier_sources: int  # the source's distinct documents that an earlier source has too
    most_repeated: list[Repeated]
    repeated_lines: list[Repeated]  # `copies` counts the documents that hold one
    line_limit: int  # the given or the recommended --max-line-repeats
    repeated_line_share: float  # of the lines, those that this limit removes
    signs: dict[str, Finding]  # of junk
    dropped: dict[str, Finding]  # by the given filters
    changed: dict[str, Finding]  # by --fix-text and --drop-line
    recommended: dict[str, Any]  # filter settings, by config key
    notes: list[str]
    estimates: list[str]  # the keys above whose figures come from a sample
