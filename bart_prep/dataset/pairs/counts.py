"""What became of each split's pairs: the counts in a pair folder's manifest, and the summary made of them."""

from collections import Counter

import msgspec

from bart_prep.base import report
from bart_prep.corpus.read.tally import Tally


class SideCounts(msgspec.Struct):
    """As written. Tokens and lengths leave out each sequence's `</s>`."""

    tokens: int
    lengths: dict[str, int]  # p50, p90, p99 and max


class SplitCounts(msgspec.Struct):
    pairs: int  # those that were kept
    truncated: int
    dropped: dict[str, int]  # by reason
    skipped: dict[str, int]  # what could not be read, by reason
    lost: dict[str, int]  # the same, by file
    replaced: dict[str, int]
    source: SideCounts
    target: SideCounts
    sources_in_train: int = 0  # of valid and test pairs

    def summary(self, name: str) -> str:
        parts = [f"{name}: {report.plural(self.pairs, 'pair')}."]
        if self.truncated:
            parts.append(f"Truncated: {report.plural(self.truncated, 'source')}.")
        if self.dropped:
            parts.append(f"Dropped: {report.reasons_text(self.dropped)}.")
        if name != "train":
            parts.append(f"Sources that also occur in train: {self.sources_in_train:,}.")
        tally = Tally(skipped=Counter(self.skipped), replaced=Counter(self.replaced), lost=Counter(self.lost))
        lines = [" ".join(parts) + tally.losses()]
        for label, side in (("source", self.source), ("target", self.target)):
            lengths = ", ".join(f"{key} {length:,}" for key, length in side.lengths.items())
            lines.append(f"  {label}: {report.plural(side.tokens, 'token')}; lengths {lengths}")
        return "\n".join(lines)


class PairCounts(msgspec.Struct, omit_defaults=True):
    tokenizer_path: str
    train: SplitCounts
    valid: SplitCounts | None = None
    test: SplitCounts | None = None

    def by_split(self) -> dict[str, SplitCounts]:
        splits = {"train": self.train, "valid": self.valid, "test": self.test}
        return {name: counts for name, counts in splits.items() if counts}
