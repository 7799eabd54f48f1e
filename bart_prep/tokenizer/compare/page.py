"""What the page of `compare` holds."""

from collections.abc import Iterator, Sequence

from bart_prep.base import report
from bart_prep.base.pages.page import figures, safe, table
from bart_prep.settings.comparing import CompareSettings
from bart_prep.tokenizer.compare.charts import colours_of, length_histograms, size_curve
from bart_prep.tokenizer.compare.metrics import TokenizerMetrics
from bart_prep.tokenizer.compare.table import label_of, rows_of, summary_of


def parts_of(results: Sequence[TokenizerMetrics], settings: CompareSettings) -> Iterator[str]:
    yield f"<p>{safe(summary_of(results[0], settings))}</p>"
    yield table([result.tokenizer for result in results], rows_of(results, settings))
    legend = "".join(f'<li class="{colour}">{safe(name)}</li>' for name, colour in colours_of(results).items())
    yield f"<h2>Compression by size</h2>\n<ul>{legend}</ul>"
    yield size_curve(results)
    yield "<h2>Token lengths</h2>"
    yield "<p>The share of the text's tokens by their length in bytes, a leading space included.</p>"
    yield figures(zip(map(label_of, results), length_histograms(results), strict=True))
    yield "<h2>Samples</h2>"
    yield r"<p>Each patch of colour is one token. <code>\xe4</code> is one byte of a character.</p>"
    for number in range(len(results[0].samples)):
        yield f"<dl>{''.join(_sample(result, result.samples[number]) for result in results)}</dl>"


def _sample(result: TokenizerMetrics, tokens: Sequence[str]) -> str:
    spans = "".join(f"<span>{safe(token)}</span>" for token in tokens)
    return f'<dt>{safe(label_of(result))}: {report.plural(len(tokens), "token")}</dt><dd dir="auto">{spans}</dd>'
