"""Counts the documents of each kind, and keeps a few examples."""

import threading
from collections import Counter

from bart_prep.corpus.clean.dropped import DroppedSample
from bart_prep.corpus.inspect.results import Excerpt, Finding
from bart_prep.corpus.read.documents import Documents

_EXAMPLES, _CANDIDATES = 3, 12  # some candidates may be copies of each other
_EXAMPLE_CHARACTERS = 200


class Findings:
    """Any number of threads may add."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._sample, self._lock = DroppedSample(size=_CANDIDATES), threading.Lock()

    def add(self, documents: Documents, kind: str, file_number: int) -> None:
        if len(documents):
            self._sample.add(documents, kind, kind, file_number)  # with keys of its own, so that the examples vary
            with self._lock:
                self._counts[kind] += len(documents)

    def of(self, kind: str, examined: int, documents: int) -> Finding:
        """Scaled up from those that were examined to all the source's documents."""
        share = self._counts[kind] / max(examined, 1)
        places = {one.text: (one.file, one.line) for one in self._sample.examples() if one.reason == kind}
        chosen = sorted(list(places)[:_EXAMPLES], key=places.__getitem__)
        excerpts = [Excerpt(*places[text], text[:_EXAMPLE_CHARACTERS]) for text in chosen]
        return Finding(round(share * documents), share, excerpts)
