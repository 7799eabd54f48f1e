"""SAVE_DIR/training-log.jsonl: a training's losses, in one form for both engines. It needs only Python itself.

    {"version": 1, "time": "2025-03-01T12:00:00+00:00", "engine": "fairseq", "update": 100, "train_loss": 7.25}

A loss is per token, and in the unit that its engine prints. After a resumption the updates since the last checkpoint
appear again, so the last line is the one that counts.
"""

from __future__ import annotations

import json
import math
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

NAME = "training-log.jsonl"
_UNITS = {"fairseq": "bits", "transformers": "nats"}
_TAIL = 1 << 20  # `progress_of` reads this many bytes, so that it is as quick after a month of training


class Progress(NamedTuple):
    engine: str
    update: int
    train_loss: float | None
    valid_loss: float | None
    unit: str  # of the losses, per token

    def __str__(self) -> str:
        losses = (("training", self.train_loss), ("valid", self.valid_loss))
        known = "".join(f", {name} loss {loss:.3f}" for name, loss in losses if loss is not None)
        return f"update {self.update:,}{known}" + (f" ({self.unit} per token)" if known else "")


def append(save_dir: Path, engine: str, update: int, **losses: float) -> None:
    """`losses` are train_loss, valid_loss or both. Only one process of a training may call it."""
    time = datetime.now().astimezone().isoformat(timespec="seconds")
    row: dict[str, Any] = {"version": 1, "time": time, "engine": engine, "update": update}
    row.update((name, round(loss, 4) if math.isfinite(loss) else str(loss)) for name, loss in losses.items())
    with Path(save_dir, NAME).open("a+b") as file:
        file.seek(max(0, file.seek(0, 2) - 1))
        start = "" if file.read() in (b"", b"\n") else "\n"  # a kill can leave half a line
        file.write(f"{start}{json.dumps(row)}\n".encode())


def progress_of(save_dir: Path) -> Progress | None:
    """How far the training has come; None if it has logged nothing."""
    try:
        with Path(save_dir, NAME).open("rb") as file:
            file.seek(max(0, file.seek(0, 2) - _TAIL))
            lines = file.read().splitlines()
    except (FileNotFoundError, NotADirectoryError):
        return None
    latest = None
    for line in lines:
        with suppress(ValueError, KeyError, TypeError):
            row = json.loads(line)
            losses = [
                float(row[name]) if name in row else getattr(latest, name, None)
                for name in ("train_loss", "valid_loss")
            ]
            latest = Progress(row["engine"], int(row["update"]), losses[0], losses[1], _UNITS[row["engine"]])
    return latest
