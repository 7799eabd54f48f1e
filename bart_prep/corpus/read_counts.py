"""What became of the documents that were read.

What became of a corpus's documents, in the form that manifests hold.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.corpus.documents import InputFile
from bart_prep.settings.corpus_settings import PLAIN

BINARY_FILE = "binary file"


@dataclass
class Tally:
    documents: int = 0
    text_bytes: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    replaced: Counter[str] = field(default_factory=Counter)
    lost: Counter[str] = field(default_factory=Counter)  # by file name, the documents skipped because of errors
    read_as: Counter[str] = field(default_factory=Counter)  # the files that were read in each way, such as "CSV"

    @classmethod
    def total(cls, counts: Iterable[dict[str, Any]]) -> "Tally":
        """The sum of tallies in the form that manifests hold."""
        tally = cls()
        for one in counts:
            tally.documents += one["documents"]
            tally.text_bytes += one["text_bytes"]
            tally.skipped.update(one["skipped"])
            tally.replaced.update(one["replaced"])
            tally.lost.update(one.get("lost", {}))
            tally.read_as.update(one.get("read_as", {}))
        return tally

    def to_counts(self) -> dict[str, Any]:
        counters = {"skipped": self.skipped, "replaced": self.replaced}
        counters |= {name: one for name, one in (("lost", self.lost), ("read_as", self.read_as)) if one}
        in_order = {name: dict(sorted(one.items())) for name, one in counters.items()}
        return {"documents": self.documents, "text_bytes": self.text_bytes, **in_order}

    def require_text(self, sources: Sequence[InputFile]) -> None:
        if not self.documents:
            others = f" and {report.plural(len(sources) - 1, 'more file')}" if len(sources) > 1 else ""
            cause = f"all was skipped: {report.reasons_text(self.skipped)}" if self.skipped else "it is empty"
            raise DataError(f"{sources[0].name}{others}: no documents, since {cause}. Give a corpus with text in it.")

    def refuse_lost_file(self, file: InputFile) -> None:
        """Stops if errors left nothing of the file. This must be the tally of all of it, and of no other file."""
        if self.lost and not self.text_bytes:
            raise DataError(
                f"{file.name}: no documents, since all was skipped: {report.reasons_text(self.skipped)}. "
                "Run without --on-error to see the first fault; then mend the file or the options, or leave it out."
            )

    def losses(self) -> str:
        """A remark for a summary: how the files were read, and what did not go through unchanged."""
        worst = sorted(self.lost.items(), key=lambda item: (-item[1], item[0]))
        parts = {
            "Read as": ways_text(self.read_as),
            "Skipped": self.skipped and report.reasons_text(self.skipped),
            "Errors cost most in": report.some([f"{name} ({count:,})" for name, count in worst], 3),
            "Mended with U+FFFD": self.replaced and report.reasons_text(self.replaced),
        }
        return "".join(f" {label}: {text}." for label, text in parts.items() if text)


def ways_text(read_as: Mapping[str, int]) -> str:
    """As in 'text, a document a line (3 files); CSV (1 file)'."""
    return "; ".join(f"{way} ({report.plural(files, 'file')})" for way, files in sorted(read_as.items()))


class ReadCounts(msgspec.Struct, kw_only=True, omit_defaults=True):
    """A `Tally`. The result of every step that reads text begins with these fields."""

    documents: int
    text_bytes: int
    skipped: dict[str, int]
    replaced: dict[str, int]
    lost: dict[str, int] = {}
    read_as: dict[str, int] = {}


def total(counts: Iterable[ReadCounts | Tally]) -> Tally:
    names = ReadCounts.__struct_fields__
    return Tally.total({name: getattr(one, name) for name in names} for one in counts)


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
