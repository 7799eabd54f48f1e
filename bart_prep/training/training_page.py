"""The page of `status --html`, which draws a training's log as charts and lists its plan."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from bart_prep.base.errors import DataError
from bart_prep.base.html import check_page_path, colour_class, escape_text, line_chart, write_page
from bart_prep.model.training_log import LogRow, read_progress, read_rows
from bart_prep.model.training_record import TrainingRecord
from bart_prep.training.save_dir import find_save_dirs

# For the title of each chart, the names of its lines and the fields of the log that they show.
_CHARTS = {
    "Loss, in nats per token": {"Training": "train_loss", "Valid": "valid_loss"},
    "Learning rate": {"Learning rate": "learning_rate"},
    "Speed, in tokens per second": {"Speed": "tokens_per_second"},
}


def write_training_page(folder: Path, page: Path) -> None:
    """Writes the page for a save dir, or for all the trainings on the data in `folder`."""
    save_dirs = [folder] if read_progress(folder) else list(filter(read_progress, find_save_dirs(folder)))
    if not save_dirs:
        raise DataError(f"{folder} has no training that has logged an update, so there is nothing to draw.")
    check_page_path(page, [])
    write_page(page, "Training", (part for save_dir in save_dirs for part in _draw_training(save_dir)))


def _draw_training(save_dir: Path) -> Iterator[str]:
    """Yields the HTML for one training."""
    rows = read_rows(save_dir)
    yield f"<h2>{escape_text(str(save_dir))}</h2>\n<p>At {escape_text(str(read_progress(save_dir)))}.</p>"
    for title, fields in _CHARTS.items():
        yield f"<h3>{title}</h3>"
        yield from _draw_chart(title, rows, fields)
    if plan := TrainingRecord.read(save_dir).plan:
        items = (f"<dt>{label}</dt><dd>{escape_text(text)}</dd>" for label, text in plan.describe().items())
        yield f"<h3>The plan</h3>\n<dl>{''.join(items)}</dl>"


def _draw_chart(title: str, rows: Sequence[LogRow], fields: Mapping[str, str]) -> Iterator[str]:
    """Yields the HTML of one chart, after a note on any values that cannot be drawn."""
    lines = {}
    for name, field in fields.items():
        logged = [(row.update, float(value)) for row in rows if (value := getattr(row, field)) is not None]
        if broken := [update for update, value in logged if not math.isfinite(value)]:
            yield f"<p><b>{name}: NaN or infinite, first at update {broken[0]:,} and last at {broken[-1]:,}.</b></p>"
        if points := [(update, value) for update, value in logged if math.isfinite(value)]:
            lines[name] = points
    shows_losses = len(fields) > 1
    if shows_losses:
        legend = "".join(f'<li class="{colour_class(number)}">{name}</li>' for number, name in enumerate(lines))
        yield f"<ul>{legend}</ul>"
    if lines:
        yield line_chart(title, lines, "Update", from_zero=not shows_losses)
    else:
        yield "<p>The log has no values for this.</p>"
