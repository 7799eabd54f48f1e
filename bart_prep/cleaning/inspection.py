"""One pass over one source.

The `inspect` step.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.base.html import check_page_path, write_page
from bart_prep.base.paths import PathLike
from bart_prep.base.report import Advance
from bart_prep.base.workers import Workers
from bart_prep.cleaning.characters import signatures
from bart_prep.cleaning.cleaner import Cleaner, require_fields
from bart_prep.cleaning.editing import Lines, stripped
from bart_prep.cleaning.inspect_profile import EXACT_BELOW, SIGNS, Profile, finding, new_ledger
from bart_prep.cleaning.inspect_repeats import HashSample, MostRepeated, NearSample
from bart_prep.cleaning.inspect_report import advice_for, dedup_advice, line_limit, parts_of
from bart_prep.cleaning.inspect_results import CorpusReport, SourceReport
from bart_prep.corpus.documents import Documents, InputFile
from bart_prep.corpus.random_keys import position_keys
from bart_prep.corpus.read_counts import ReadCounts, total_counts
from bart_prep.corpus.reader import Reader
from bart_prep.corpus.sources import Corpus, EmptySource, Sources
from bart_prep.settings.corpus_settings import FilterSettings, ReadSettings, ShardSettings
from bart_prep.settings.declaration import settings_from

# Of a source with N times these bytes on disk, one document in N gets the close look.
PROFILE_BYTES = 5_000_000
_LARGEST_STRIDE = 32


class SourceScan:
    """What is gathered does not depend on the order in which the batches come."""

    def __init__(
        self, files: Sequence[InputFile], filtering: FilterSettings, normalized: bool, near: NearSample
    ) -> None:
        self.documents, self.tally, self._largest = MostRepeated(), total_counts(), 0
        self._files, self._filtering, self._normalized, self._near = files, filtering, normalized, near
        self._stride = min(max(sum(file.size for file in files) // PROFILE_BYTES, 1), _LARGEST_STRIDE)
        self.cleaner, self._profile, self._lines = Cleaner(filtering), Profile(), MostRepeated()
        self.cleaner.ledger = new_ledger(self.cleaner.patterns)

    def read(self, reading: ReadSettings, workers: Workers, advance: Advance) -> None:
        def read_file(file: InputFile) -> tuple[int, ReadCounts]:
            reader = Reader(file, reading, workers, advance, extra=self.cleaner.fields)
            return max(reader.map(self._add), default=0), reader.counts

        largest, tallies = zip(*workers.map_streams(read_file, self._files), strict=True)
        self._largest, self.tally = max(largest), total_counts(tally for tally in tallies)
        self.documents.counted.settle()
        self._lines.counted.settle()

    def _add(self, documents: Documents) -> int:
        """Returns the size of the largest."""
        keys = position_keys(("inspect", documents.file.number), documents.positions)
        hashes = signatures(documents.texts, self._normalized)[:, 0]
        self.documents.add(documents, keys, hashes)
        self._near.add(documents.texts, hashes)
        self._add_lines(documents)
        chosen = keys % np.uint64(self._stride) == 0
        if documents.file.number == 0:
            chosen |= documents.positions == 0  # a source may be a few huge documents
        self._profile.add(documents[np.flatnonzero(chosen)])
        self.cleaner.filter(self.cleaner.edit(documents))
        return int(documents.texts.lengths.max(initial=0))

    def _add_lines(self, documents: Documents) -> None:
        """Each distinct line of each document that has several."""
        lines = Lines.of(documents)
        if len(lines.texts) > len(documents):
            texts, owners = stripped(lines.texts), lines.owners()
            rows = np.flatnonzero((texts.lengths > 0) & (np.diff(lines.offsets)[owners] > 1))
            each = replace(documents[owners[rows]], texts=texts[rows])
            hashes = signatures(each.texts)[:, 0]
            keys = position_keys(("lines", documents.file.number), each.positions + hashes.view(np.int64))
            keys, firsts = np.unique(keys, return_index=True)
            self._lines.add(each[firsts], keys, hashes[firsts])

    def report(self, earlier: HashSample) -> SourceReport:
        """`earlier` has the hashes of the sources before this one."""
        documents, profile, hashes, cleaner = self.tally.documents, self._profile, self.documents.counted, self.cleaner
        own_duplicates, names = hashes.duplicates(), [file.name for file in self._files]
        in_earlier = round(hashes.share_in(earlier) * (documents - own_duplicates))
        sampled, limit = profile.documents < documents, line_limit(documents, self._filtering)
        is_estimate = {
            "lengths": sampled or profile.percentiles()["p99"] >= EXACT_BELOW,
            **dict.fromkeys(["histograms", "scripts", "signs"], sampled),
            **dict.fromkeys(["duplicate_share", "in_earlier_sources"], not (hashes.complete and earlier.complete)),
            "most_repeated": not self.documents.complete,
            "repeated_lines": not self._lines.complete,
            "repeated_line_share": not self._lines.counted.complete,
        }
        reasons = dict.fromkeys([*cleaner.filter_reasons, *cleaner.ledger.dropped])
        found = SourceReport(
            name=self._files[0].source,
            files=len(self._files),
            documents=documents,
            bytes=self.tally.text_bytes,
            largest_bytes=self._largest,
            read_as=dict(sorted(self.tally.read_as.items())),
            skipped=dict(sorted(self.tally.skipped.items())),
            replaced=dict(sorted(self.tally.replaced.items())),
            lengths=profile.percentiles(),
            histograms=profile.histograms(),
            scripts=profile.scripts(),
            duplicate_share=(own_duplicates + in_earlier) / documents,
            in_earlier_sources=in_earlier,
            most_repeated=self.documents.top(names),
            repeated_lines=self._lines.top(names),
            line_limit=limit,
            repeated_line_share=self._lines.counted.share_above(limit),
            signs={name: finding(profile.signs, name, profile.documents, documents) for name in SIGNS},
            dropped={reason: finding(cleaner.ledger, reason, documents, documents) for reason in reasons},
            changed={reason: finding(cleaner.ledger, reason, documents, documents) for reason in cleaner.edit_reasons},
            recommended={},
            notes=[],
            estimates=[key for key, is_one in is_estimate.items() if is_one],
        )
        recommended, notes = advice_for(found, self._filtering)
        return replace(found, recommended=recommended, notes=notes)


def inspect(
    corpus: Sources,
    *,
    reading: ReadSettings | None = None,
    filtering: FilterSettings | None = None,
    dedup: str = "none",
    similarity: float = ShardSettings.similarity,
    html: PathLike | None = None,
    threads: int | None = None,
) -> CorpusReport:
    """Reads a corpus once and says what it holds. It writes nothing but a page to `html`, if that is given.

    Exact copies count as duplicates. With `dedup` "normalized" or "near", so do those in another case, spacing or form.
    """
    normalized = settings_from(ShardSettings, {"dedup": dedup}).dedup in ("normalized", "near")
    near = NearSample(ShardSettings(dedup="near", similarity=similarity).similarity)
    with Workers(threads) as workers, Corpus(corpus, reading or ReadSettings(), filtering=filtering) as opened:
        if html is not None:
            check_page_path(Path(html), opened.paths())
        sources = list(_scanned(opened, normalized, near, workers))
    documents = sum(source.documents for source in sources)
    share = sum(round(source.duplicate_share * source.documents) for source in sources) / documents
    near_share, sampled = near.share() * (1 - share), any("duplicate_share" in one.estimates for one in sources)
    result = CorpusReport(
        documents=documents,
        bytes=sum(source.bytes for source in sources),
        duplicate_share=share,
        near_duplicate_share=near_share,
        estimates=["duplicate_share"] * sampled + ["near_duplicate_share"] * (sampled or not near.complete),
        recommended=dedup_advice(share, near_share, dedup),
        sources=sources,
    )
    if html is not None:
        write_page(Path(html), "Corpus inspected", parts_of(result))
    return result


def _scanned(corpus: Corpus, normalized: bool, near: NearSample, workers: Workers) -> Iterator[SourceReport]:
    earlier = HashSample()
    with report.progress("Inspecting", corpus.size) as advance:
        for number, source in enumerate(corpus.sources):
            files = [file for file in corpus.files if file.source == source.name]
            scan = SourceScan(files, corpus.filtering_of(source), normalized, near)
            with corpus.naming_source(files[0]):
                scan.read(corpus.reading, workers, advance)
            try:
                scan.tally.require_text(files)
                require_fields(scan.cleaner.ledger.dropped, scan.tally.documents, files[0].name)
            except DataError as error:
                if corpus.plain:
                    raise
                raise EmptySource(f"Source {source.name}: {error}", number) from None
            yield scan.report(earlier)
            if source is not corpus.sources[-1]:
                earlier.absorb(scan.documents.counted)
