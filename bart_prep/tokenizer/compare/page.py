"""The results as one HTML page that needs no script and no other file."""

from collections.abc import Sequence
from html import escape
from importlib.resources import files
from string import Template

from bart_prep.base import report
from bart_prep.settings.comparing import CompareSettings
from bart_prep.tokenizer.compare.charts import colours_of, length_histograms, size_curve
from bart_prep.tokenizer.compare.metrics import TokenizerMetrics
from bart_prep.tokenizer.compare.table import label_of, rows_of, summary_of, visible


def page_of(results: Sequence[TokenizerMetrics], settings: CompareSettings) -> str:
    template = Template(files("bart_prep.tokenizer.compare").joinpath("page.html").read_text("utf-8"))
    histograms = zip(results, length_histograms(results), strict=True)
    return template.substitute(
        summary=escape(summary_of(results[0], settings)),
        headings="".join(f'<th scope="col">{escape(visible(result.tokenizer))}</th>' for result in results),
        rows="\n".join(
            f'<tr><th scope="row">{escape(label)}</th>{"".join(f"<td>{cell}</td>" for cell in cells)}</tr>'
            for label, cells in rows_of(results, settings).items()
        ),
        legend="".join(
            f'<li class="{colour}">{escape(visible(name))}</li>' for name, colour in colours_of(results).items()
        ),
        curve=size_curve(results),
        histograms="\n".join(
            f"<figure><figcaption>{escape(label_of(result))}</figcaption>{chart}</figure>"
            for result, chart in histograms
        ),
        samples="\n".join(
            f"<dl>{''.join(_sample(result, result.samples[number]) for result in results)}</dl>"
            for number in range(len(results[0].samples))
        ),
    )


def _sample(result: TokenizerMetrics, tokens: Sequence[str]) -> str:
    spans = "".join(f"<span>{escape(visible(token))}</span>" for token in tokens)
    return f'<dt>{escape(label_of(result))}: {report.plural(len(tokens), "token")}</dt><dd dir="auto">{spans}</dd>'
