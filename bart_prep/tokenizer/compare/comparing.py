"""The `compare` step."""

import os
from collections.abc import Sequence
from pathlib import Path

from bart_prep.base import report
from bart_prep.base.errors import UsageError
from bart_prep.base.pages.page import check_page_path, write_page
from bart_prep.base.paths import PathLike, Paths, as_list
from bart_prep.base.workers import Workers
from bart_prep.corpus.read.files import opened
from bart_prep.settings.comparing import CompareSettings
from bart_prep.settings.reading import ReadSettings
from bart_prep.tokenizer.compare.counting import count_text
from bart_prep.tokenizer.compare.metrics import TokenizerMetrics, metrics_of
from bart_prep.tokenizer.compare.page import parts_of
from bart_prep.tokenizer.compare.shrinking import learned_tokens, shrunk, size_of
from bart_prep.tokenizer.kinds.interface import Tokenizer
from bart_prep.tokenizer.kinds.loading import load_tokenizer


def compare(
    tokenizers: Paths,
    text: Paths,
    *,
    settings: CompareSettings | None = None,
    reading: ReadSettings | None = None,
    html: PathLike | None = None,
    threads: int | None = None,
) -> list[TokenizerMetrics]:
    """Measures tokenizers on held-out text, and writes a page to `html` if that is given.

    Returns a result for each tokenizer, in order; before it come those for its smaller `settings.sizes`.
    """
    names, settings, reading = as_list(tokenizers), settings or CompareSettings(), reading or ReadSettings()
    if not names:
        raise UsageError("Name at least one tokenizer.")
    if len(settings.loss) not in (0, len(names)):
        raise UsageError(
            f"--loss needs one value for each tokenizer, in order: {len(names)}, not {len(settings.loss)}."
        )
    page, results = None if html is None else Path(html), []
    with Workers(threads) as workers, opened(text) as sources:
        os.environ.setdefault("RAYON_NUM_THREADS", str(workers.threads))
        loaded = [load_tokenizer(name) for name in names]
        sweeps = _smaller_sizes(names, loaded, settings.sizes)
        if page:
            inputs = [*(source.path for source in sources), *(tokenizer.path for tokenizer in loaded)]
            check_page_path(page, inputs)
        passes = len(names) + sum(map(len, sweeps))
        with report.progress("Comparing", passes * sum(source.size for source in sources)) as advance:
            for name, whole, sizes, loss in zip(
                names, loaded, sweeps, settings.loss or [None] * len(names), strict=True
            ):
                for size in [*sizes, None]:
                    tokenizer = whole if size is None else shrunk(whole, size)
                    encode = tokenizer.encoder()
                    counts = count_text(tokenizer, encode, sources, reading, workers, advance)
                    if dropped := tokenizer.take_dropped():
                        report.warn(f"{name} has no token for {dropped:,} characters, and leaves them out.")
                    results.append(metrics_of(name, tokenizer, encode, counts, settings, None if size else loss))
    report.say(f"Read {report.plural(counts.tally.documents, 'document')}.{counts.tally.losses()}")
    if page:
        write_page(page, "Tokenizers compared", parts_of(results, settings))
    return results


def _smaller_sizes(names: Sequence[str], tokenizers: Sequence[Tokenizer], sizes: Sequence[int]) -> list[list[int]]:
    """For each tokenizer, those of the sizes that it can be cut to. Every size must suit some tokenizer."""
    if not sizes:
        return [[] for _ in names]
    sweeps, remarks, unmet = [], [], set(sizes)
    for name, tokenizer in zip(names, tokenizers, strict=True):
        largest = size_of(tokenizer)
        smallest = largest - len(learned_tokens(tokenizer))
        possible = {size for size in sizes if smallest <= size <= largest}
        sweeps.append(sorted(possible - {largest}))
        unmet -= possible
        if possible != set(sizes):
            limits = (
                f"has sizes from {smallest} to {largest}" if smallest < largest else "has no BPE merges to leave out"
            )
            remarks.append(f"{name} {limits}")
    if unmet:
        raise UsageError(f"--sizes: no tokenizer can be cut to {min(unmet)}, since {'; '.join(remarks)}.")
    for remark in remarks:
        report.warn(f"{remark}, so some of --sizes are left out for it.")
    return sweeps
