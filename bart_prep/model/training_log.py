"""Reads and writes SAVE_DIR/training-log.jsonl, which has a line for each logged update, in one form for both engines.

    {"version": 2, "engine": "fairseq", "update": 100, "train_loss": 7.25, "learning_rate": 4.5e-06, "tokens": 51200000}

Lines of version 1 are read too. They have only the losses, with fairseq's in bits. A validation has a line of its own
there, and updates are repeated after a restart.

The plug-in carries a copy of this module, so it keeps to Python 3.8 and the standard library.
"""

from __future__ import annotations

import json
import math
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

LOG_NAME = "training-log.jsonl"
_TAIL_BYTES = 1 << 20  # the end of the log that is searched for the latest values


class LogRow(NamedTuple):
    """The figures of one logged update. The fields are the keys of the log, and of what `status --json` prints."""

    engine: str
    update: int
    train_loss: float | None = None  # the mean since the row before, in nats per target token
    valid_loss: float | None = None
    learning_rate: float | None = None
    tokens: int | None = None  # since the training began; a pair counts with its longer side
    tokens_per_second: float | None = None
    padding: float | None = None  # its share of the batches, since the training began or resumed
    epoch: int | None = None
    time: str | None = None
    unit: str = "nats"  # of the losses; it is not written to the log

    def __str__(self) -> str:
        losses = (("training", self.train_loss), ("valid", self.valid_loss))
        text = "".join(f", {name} loss {loss:.3f}" for name, loss in losses if loss is not None)
        return f"update {self.update:,}{text}" + (f" ({self.unit} per token)" if text else "")


def append_row(save_dir: Path, row: LogRow) -> None:
    """Adds a row to the log. Only one process of a training may call it."""
    fields = {name: value for name, value in row._asdict().items() if value is not None and name != "unit"}
    for name, value in fields.items():
        if isinstance(value, float):  # JSON has no number for NaN or infinity
            fields[name] = float(f"{value:.6g}") if math.isfinite(value) else str(value)
    with Path(save_dir, LOG_NAME).open("a") as file:
        file.write(json.dumps({"version": 2, **fields}) + "\n")


def rewind_log(save_dir: Path, update: int) -> None:
    """Drops the updates after this one, which are about to be made again, and whatever a kill left of a line."""
    path = Path(save_dir, LOG_NAME)
    if path.exists():
        kept = [line for line in path.read_bytes().splitlines() if (row := _parse(line)) and row.update <= update]
        temporary = path.with_name(f".{LOG_NAME}.tmp")
        temporary.write_bytes(b"".join(line + b"\n" for line in kept))
        temporary.replace(path)


def read_rows(save_dir: Path, last_bytes: int | None = None) -> list[LogRow]:
    """Returns one row for each logged update, in rising order. With `last_bytes`, only the end of the log is read."""
    try:
        with Path(save_dir, LOG_NAME).open("rb") as file:
            if last_bytes:
                size = file.seek(0, os.SEEK_END)
                file.seek(max(0, size - last_bytes))
            lines = file.read().splitlines()
    except (FileNotFoundError, NotADirectoryError):
        return []
    rows: list[LogRow] = []
    for row in filter(None, map(_parse, lines)):
        while rows and rows[-1].update > row.update:  # these updates were made again after a restart
            rows.pop()
        if rows and rows[-1].update == row.update:
            row = _merge(rows.pop(), row)
        rows.append(row)
    return rows


def read_progress(save_dir: Path) -> LogRow | None:
    """Returns a row with the latest of each value, or None if nothing was logged. It reads only the end of the log."""
    latest = None
    for row in read_rows(save_dir, _TAIL_BYTES):
        latest = _merge(latest or row, row)
    return latest


def _merge(earlier: LogRow, later: LogRow) -> LogRow:
    """Returns the later row, with the earlier one's values where it has none."""
    return LogRow._make(earlier[index] if value is None else value for index, value in enumerate(later))


def _parse(line: bytes) -> LogRow | None:
    """Returns the row in a line of either version, or None if the line is damaged."""
    with suppress(ValueError, KeyError, TypeError):
        fields = json.loads(line)
        nats_per_unit = math.log(2) if (fields["version"], fields["engine"]) == (1, "fairseq") else 1
        for name in ("train_loss", "valid_loss"):
            if name in fields:
                fields[name] = float(fields[name]) * nats_per_unit
        fields["update"] = int(fields["update"])
        return LogRow(**{name: fields[name] for name in LogRow._fields if name in fields})
    return None
