"""Counts the documents of each kind, and keeps a few examples."""

import threading
from collections import Counter

from bart_prep.corpus.clean.dropped import DroppedSample
from bart_prep.corpus.inspect.results import Excerpt, Finding
from bart_prep.corpus.read.documents import Documents

_EXAMPLES = 3
_EXAMPLE_CHARACTERS = 200


class Findings:
    """Any number of threads may add."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._sample, self._lock = DroppedSample(size=_EXAMPLES), threading.Lock()

    def add(self, documents: Documents, kind: str, file_number: int) -> None:
        if len(documents):
            self._sample.add(documents, kind, kind, file_number)  # with keys of its own, so that the examples vary
            with self._lock:
                self._counts[kind] += len(documents)

    def of(self, kind: str, examined: int, documents: int) -> Finding:
        """Scaled up from those that were examined to all the source's documents."""
        share = self._counts[kind] / max(examined, 1)
        examples = sorted((one.file, one.line, one.text) for one in self._sample.examples() if one.reason == kind)
        excerpts = [Excerpt(file, line, text[:_EXAMPLE_CHARACTERS]) for file, line, text in examples]
        return Finding(round(share * documents), share, excerpts)
