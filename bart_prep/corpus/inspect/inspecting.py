"""The `inspect` step."""

from collections.abc import Iterator
from pathlib import Path

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.base.options import pick
from bart_prep.base.pages.page import check_page_path, write_page
from bart_prep.base.paths import PathLike
from bart_prep.base.workers import Workers
from bart_prep.corpus.corpus import Corpus, EmptySource, Sources
from bart_prep.corpus.inspect.duplicates import HashSample
from bart_prep.corpus.inspect.page import parts_of
from bart_prep.corpus.inspect.results import CorpusReport, SourceReport
from bart_prep.corpus.inspect.survey import Survey
from bart_prep.settings.filtering import FilterSettings
from bart_prep.settings.reading import ReadSettings
from bart_prep.settings.sharding import ShardSettings


def inspect(
    corpus: Sources,
    *,
    reading: ReadSettings | None = None,
    filtering: FilterSettings | None = None,
    dedup: str = "none",
    html: PathLike | None = None,
    threads: int | None = None,
) -> CorpusReport:
    """Reads a corpus once and says what it holds. It writes nothing but a page to `html`, if that is given.

    Exact copies count as duplicates; with `dedup="normalized"`, so do those that differ in case, spacing or form.
    """
    normalized = pick(ShardSettings, {"dedup": dedup}).dedup == "normalized"
    with Workers(threads) as workers, Corpus(corpus, reading or ReadSettings(), filtering=filtering) as opened:
        if html is not None:
            check_page_path(Path(html), opened.paths())
        sources = list(_surveyed(opened, normalized, workers))
    documents = sum(source.documents for source in sources)
    duplicates = sum(round(source.duplicate_share * source.documents) for source in sources)
    result = CorpusReport(
        documents=documents,
        bytes=sum(source.bytes for source in sources),
        duplicate_share=duplicates / documents,
        estimates=["duplicate_share"] * any("duplicate_share" in source.estimates for source in sources),
        recommended={"dedup": "exact"} if duplicates and dedup == "none" else {},
        sources=sources,
    )
    if html is not None:
        write_page(Path(html), "Corpus inspected", parts_of(result))
    return result


def _surveyed(corpus: Corpus, normalized: bool, workers: Workers) -> Iterator[SourceReport]:
    earlier = HashSample()
    with report.progress("Inspecting", sum(file.size for file in corpus.files)) as advance:
        for number, source in enumerate(corpus.sources):
            files = [file for file in corpus.files if file.source == source.name]
            survey = Survey(source.name, files, corpus.filtering_of(source), normalized)
            survey.read(corpus.reading, workers, advance)
            try:
                survey.tally.require_text(files)
            except DataError as error:
                if corpus.plain:
                    raise
                raise EmptySource("paths", f"Source {source.name}: {error}", number) from None
            yield survey.report(earlier)
            if source is not corpus.sources[-1]:
                earlier.absorb(survey.hashes)
