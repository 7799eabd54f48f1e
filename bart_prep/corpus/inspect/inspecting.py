"""The `inspect` step."""

from pathlib import Path

from bart_prep.base import report
from bart_prep.base.errors import UsageError
from bart_prep.base.pages.page import check_page_path, write_page
from bart_prep.base.paths import PathLike, Paths
from bart_prep.base.workers import Workers
from bart_prep.corpus.inspect.duplicates import HashSample
from bart_prep.corpus.inspect.page import parts_of
from bart_prep.corpus.inspect.results import CorpusReport
from bart_prep.corpus.inspect.survey import Survey
from bart_prep.corpus.read.files import opened
from bart_prep.settings.filtering import FilterSettings
from bart_prep.settings.reading import ReadSettings

DEDUP_CHOICES = ("none", "exact", "normalized")


def inspect(
    corpus: Paths,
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
    if dedup not in DEDUP_CHOICES:
        raise UsageError(f"--dedup must be one of {', '.join(DEDUP_CHOICES)}, not {dedup!r}.")
    earlier, sources = HashSample(), []
    with Workers(threads) as workers, opened(corpus) as files:
        if html is not None:
            check_page_path(Path(html), [file.path for file in files])
        with report.progress("Inspecting", sum(file.size for file in files)) as advance:
            survey = Survey("corpus", files, filtering or FilterSettings(), dedup == "normalized")
            survey.read(reading or ReadSettings(), workers, advance)
            sources.append(survey.report(earlier))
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
