"""What became of the documents that were read.

What became of a corpus's documents, in the form that manifests hold.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.corpus.documents import InputFile
from bart_prep.settings.corpus_settings import PLAIN

BINARY_FILE = "binary file"


class ReadCounts(msgspec.Struct, kw_only=True, omit_defaults=True):
    """What became of the documents that were read. The result of every step that reads text is a subclass."""

    documents: int
    text_bytes: int
    skipped: Counter[str]  # by reason
    replaced: Counter[str]  # by reason, the documents in which U+FFFD replaced bad bytes
    lost: Counter[str] = msgspec.field(default_factory=Counter)  # by file name, the documents that errors cost
    read_as: Counter[str] = msgspec.field(
        default_factory=Counter
    )  # the files that were read in each way, such as "CSV"

    def as_fields(self) -> dict[str, Any]:
        """Returns the keyword arguments that give a subclass these counts."""
        return {name: getattr(self, name) for name in ReadCounts.__struct_fields__}

    def require_text(self, sources: Sequence[InputFile]) -> None:
        if not self.documents:
            others = f" and {report.plural(len(sources) - 1, 'more file')}" if len(sources) > 1 else ""
            cause = f"all was skipped: {report.format_reasons(self.skipped)}" if self.skipped else "it is empty"
            raise DataError(f"{sources[0].name}{others}: no documents, since {cause}. Give a corpus with text in it.")

    def refuse_lost_file(self, file: InputFile) -> None:
        """Stops if errors left nothing of the file. This must be the tally of all of it, and of no other file."""
        if self.lost and not self.text_bytes:
            raise DataError(
                f"{file.name}: no documents, since all was skipped: {report.format_reasons(self.skipped)}. "
                "Run without --on-error to see the first fault; then mend the file or the options, or leave it out."
            )

    def describe_losses(self) -> str:
        """A remark for a summary: how the files were read, and what did not go through unchanged."""
        worst = sorted(self.lost.items(), key=lambda item: (-item[1], item[0]))
        parts = {
            "Read as": format_read_as(self.read_as),
            "Skipped": self.skipped and report.format_reasons(self.skipped),
            "Errors cost most in": report.first_few([f"{name} ({count:,})" for name, count in worst], 3),
            "Mended with U+FFFD": self.replaced and report.format_reasons(self.replaced),
        }
        return "".join(f" {label}: {text}." for label, text in parts.items() if text)


def format_read_as(read_as: Mapping[str, int]) -> str:
    """As in 'text, a document a line (3 files); CSV (1 file)'."""
    return "; ".join(f"{way} ({report.plural(files, 'file')})" for way, files in sorted(read_as.items()))


def total_counts(counts: Iterable[ReadCounts] = ()) -> ReadCounts:
    """Adds up counts. The sum of none is where a reader starts."""
    total = ReadCounts(documents=0, text_bytes=0, skipped=Counter(), replaced=Counter())
    for part in counts:
        total.documents += part.documents
        total.text_bytes += part.text_bytes
        total.skipped.update(part.skipped)
        total.replaced.update(part.replaced)
        total.lost.update(part.lost)
        total.read_as.update(part.read_as)
    return total


class Amount(msgspec.Struct, frozen=True):
    documents: int = 0
    bytes: int = 0

    def __add__(self, other: "Amount") -> "Amount":
        return Amount(self.documents + other.documents, self.bytes + other.bytes)

    def __sub__(self, other: "Amount") -> "Amount":
        return Amount(self.documents - other.documents, self.bytes - other.bytes)


NOTHING = Amount()


def by_reason(counts: Iterable[Mapping[str, Amount]]) -> dict[str, Amount]:
    """Their sum, without the reasons that never applied."""
    added: dict[str, Amount] = {}
    for one in counts:
        for reason, amount in one.items():
            added[reason] = added.get(reason, Amount()) + amount
    return {reason: amount for reason, amount in sorted(added.items()) if amount.documents}


class SourceAccount(msgspec.Struct, kw_only=True):
    """What is read is dropped, held out as valid, or kept. The weight then turns what is kept into what is written."""

    language: str | None
    weight: float  # with --language-alpha applied
    skipped: dict[str, int]  # blank or unreadable, and so not among those read
    read_as: dict[str, int] = {}
    read: Amount
    changed: dict[str, Amount] = {}  # the documents that lost lines or were repaired, and the bytes that this took
    dropped: dict[str, Amount]
    valid: Amount = NOTHING
    kept: Amount
    written: Amount = NOTHING  # in the first epoch


def is_itemized(sources: Mapping[str, Mapping[str, Any]]) -> bool:
    """Whether accounts, as a manifest holds them, have more to tell than the totals do."""
    return any(name != PLAIN or one["dropped"] or one["changed"] or one["weight"] != 1 for name, one in sources.items())
