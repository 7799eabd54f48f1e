"""SAVE_DIR/training-log.jsonl: a line for each logged update, in one form for both engines. It needs only Python.

    {"version": 2, "engine": "fairseq", "update": 100, "train_loss": 7.25, "learning_rate": 4.5e-06, "tokens": 51200000}

Version 1 had only the losses, with fairseq's in bits. It gave a validation a line of its own, and repeated updates
after a restart.
"""

from __future__ import annotations

import json
import math
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

NAME = "training-log.jsonl"
_LOSSES = ("train_loss", "valid_loss")


class Row(NamedTuple):
    engine: str
    update: int
    train_loss: float | None = None  # in nats per target token, since the row before
    valid_loss: float | None = None
    learning_rate: float | None = None
    tokens: int | None = None  # since the training began; a pair counts with its longer side
    tokens_per_second: float | None = None
    padding: float | None = None  # its share of the batches, since the training began or resumed
    epoch: int | None = None
    time: str | None = None
    unit: str = "nats"

    def __str__(self) -> str:
        losses = (("training", self.train_loss), ("valid", self.valid_loss))
        known = "".join(f", {name} loss {loss:.3f}" for name, loss in losses if loss is not None)
        return f"update {self.update:,}{known}" + (f" ({self.unit} per token)" if known else "")


def append(save_dir: Path, row: Row) -> None:
    """Only one process of a training may call it."""
    fields = {name: value for name, value in row._asdict().items() if value is not None and name != "unit"}
    for name, value in fields.items():
        if isinstance(value, float):
            fields[name] = float(f"{value:.6g}") if math.isfinite(value) else str(value)
    with Path(save_dir, NAME).open("a") as file:
        file.write(json.dumps({"version": 2, **fields}) + "\n")


def rewind(save_dir: Path, update: int) -> None:
    """Drops the updates after this one, which are about to be made again, and whatever a kill left of a line."""
    path = Path(save_dir, NAME)
    if path.exists():
        lines = path.read_bytes().splitlines()
        kept = (line for line in lines if getattr(_parsed(line), "update", math.inf) <= update)
        draft = path.with_name(f".{NAME}.tmp")
        draft.write_bytes(b"".join(line + b"\n" for line in kept))
        draft.replace(path)


def rows_of(save_dir: Path, last_bytes: int | None = None) -> list[Row]:
    """One for each update, in rising order. With `last_bytes`, only the end of the log is read."""
    try:
        with Path(save_dir, NAME).open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - last_bytes) if last_bytes else 0)
            lines = file.read().splitlines()
    except (FileNotFoundError, NotADirectoryError):
        return []
    rows: list[Row] = []
    for row in filter(None, map(_parsed, lines)):
        while rows and rows[-1].update > row.update:
            rows.pop()
        rows.append(_filled(row, rows.pop()) if rows and rows[-1].update == row.update else row)
    return rows


def progress_of(save_dir: Path) -> Row | None:
    """The latest of each value; None if nothing was logged. It is as quick after a month of training."""
    latest = None
    for row in rows_of(save_dir, 1 << 20):
        latest = _filled(row, latest or row)
    return latest


def _filled(row: Row, earlier: Row) -> Row:
    return Row._make(earlier[at] if value is None else value for at, value in enumerate(row))


def _parsed(line: bytes) -> Row | None:
    with suppress(ValueError, KeyError, TypeError):
        found: dict[str, Any] = json.loads(line)
        scale = math.log(2) if (found["version"], found["engine"]) == (1, "fairseq") else 1
        found.update({name: float(found[name]) * scale for name in _LOSSES if name in found})
        found["update"] = int(found["update"])
        return Row(**{name: found[name] for name in Row._fields if name in found})
    return None
