"""One pass over one source."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from bart_prep.base.report import Advance
from bart_prep.base.workers import Workers
from bart_prep.corpus.clean.filters import Filters
from bart_prep.corpus.clean.signatures import signatures
from bart_prep.corpus.inspect import most_repeated
from bart_prep.corpus.inspect.advice import advice_for
from bart_prep.corpus.inspect.duplicates import HashSample
from bart_prep.corpus.inspect.findings import Findings
from bart_prep.corpus.inspect.profile import EXACT_BELOW, Profile
from bart_prep.corpus.inspect.results import SourceReport
from bart_prep.corpus.inspect.signs import SIGNS
from bart_prep.corpus.random_keys import position_keys
from bart_prep.corpus.read.documents import Documents
from bart_prep.corpus.read.input_file import InputFile
from bart_prep.corpus.read.reader import Reader
from bart_prep.corpus.read.tally import Tally
from bart_prep.settings.filtering import FilterSettings
from bart_prep.settings.reading import ReadSettings

# Of a source with N times these bytes on disk, one document in N gets the close look.
PROFILE_BYTES = 5_000_000
_LARGEST_STRIDE = 32


class Survey:
    """What is gathered does not depend on the order in which the batches come."""

    def __init__(self, name: str, files: Sequence[InputFile], filtering: FilterSettings, normalized: bool) -> None:
        self.hashes, self.tally, self._largest = HashSample(), Tally(), 0
        self._name, self._files, self._filtering, self._normalized = name, files, filtering, normalized
        self._stride = min(max(sum(file.size for file in files) // PROFILE_BYTES, 1), _LARGEST_STRIDE)
        self._filters, self._dropped = Filters(filtering), Findings()
        self._profile, self._repeated = Profile(), most_repeated.MostRepeated()

    def read(self, reading: ReadSettings, workers: Workers, advance: Advance) -> None:
        def read_file(number: int) -> tuple[int, Tally]:
            reader = Reader(self._files[number], reading, workers, advance)
            return max(reader.map(partial(self._add, number)), default=0), reader.tally

        largest, tallies = zip(*workers.each(read_file, range(len(self._files))), strict=True)
        self._largest, self.tally = max(largest), Tally.total(tally.to_counts() for tally in tallies)
        self.hashes.settle()

    def _add(self, file_number: int, documents: Documents) -> int:
        """Returns the size of the largest."""
        keys = position_keys(("inspect", file_number), documents.positions)
        hashes = signatures(documents.texts, self._normalized)[:, 0]
        self.hashes.add(hashes)
        self._repeated.add(documents, file_number, keys, hashes)
        chosen = keys % np.uint64(self._stride) == 0
        if file_number == 0:
            chosen |= documents.positions == 0  # a source may be a few huge documents
        self._profile.add(documents[np.flatnonzero(chosen)], file_number)
        if self._filters.active:
            verdicts = self._filters.judge(documents.texts)
            for verdict, reason in enumerate(self._filters.reasons, 1):
                self._dropped.add(documents[np.flatnonzero(verdicts == verdict)], reason, file_number)
        return int(documents.texts.lengths.max(initial=0))

    def report(self, earlier: HashSample) -> SourceReport:
        """`earlier` has the hashes of the sources before this one."""
        documents, profile, own_duplicates = self.tally.documents, self._profile, self.hashes.duplicates()
        in_earlier = round(self.hashes.share_in(earlier) * (documents - own_duplicates))
        signs = {name: profile.signs.of(name, profile.documents, documents) for name in SIGNS}
        dropped = {reason: self._dropped.of(reason, documents, documents) for reason in self._filters.reasons}
        recommended, notes = advice_for(signs, profile.scripts(), dropped, self._filtering)
        sampled, counted = profile.documents < documents, self.hashes.complete and earlier.complete
        is_estimate = {
            "lengths": sampled or profile.percentiles()["p99"] >= EXACT_BELOW,
            **dict.fromkeys(["histograms", "scripts", "signs"], sampled),
            **dict.fromkeys(["duplicate_share", "in_earlier_sources"], not counted),
            "most_repeated": documents > most_repeated.CAPACITY or not self.hashes.complete,
        }
        return SourceReport(
            name=self._name,
            files=len(self._files),
            documents=documents,
            bytes=self.tally.text_bytes,
            largest_bytes=self._largest,
            skipped=dict(sorted(self.tally.skipped.items())),
            replaced=dict(sorted(self.tally.replaced.items())),
            lengths=profile.percentiles(),
            histograms=profile.histograms(),
            scripts=profile.scripts(),
            duplicate_share=(own_duplicates + in_earlier) / documents,
            in_earlier_sources=in_earlier,
            most_repeated=self._repeated.top(self.hashes, [file.name for file in self._files]),
            signs=signs,
            dropped=dropped,
            recommended=recommended,
            notes=notes,
            estimates=[key for key, is_one in is_estimate.items() if is_one],
        )
