"""What each process of either engine does after an update: count, agree on whether to stop, and write the log."""

from __future__ import annotations

import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

from . import training_log
from .stopping import StopRequest

_SECONDS_UNSAVED = 1800  # the most that a crash may cost


class Bookkeeper:
    """`add_up` gives the sums of some numbers over all processes. The one that `leads` writes the log."""

    def __init__(
        self,
        save_dir: Path,
        engine: str,
        stop: StopRequest,
        add_up: Callable[[list[float]], list[float]],
        *,
        leads: bool,
        paired: bool,
    ) -> None:
        self._save_dir, self._stop, self._add_up, self._leads, self._paired = save_dir, stop, add_up, leads, paired
        self._latest = self._written = training_log.Row(engine, 0, tokens=0)
        self._batches: list[tuple[Any, Any, int]] = []
        self._losses: list[tuple[float, float]] = []
        self._filled = self._room = 0.0
        self._saved_at = self._written_at = time.monotonic()
        self.stopping = self.save_due = False

    def begin(self, update: int) -> None:
        """`update` is that of the checkpoint which the training goes on from, or 0."""
        tokens = None if update else 0
        if self._leads:
            training_log.rewind(self._save_dir, update)
            logged = training_log.progress_of(self._save_dir)
            tokens = logged.tokens if logged and logged.update == update else tokens
        self._latest = self._written = self._latest._replace(update=update, tokens=tokens)
        self._saved_at = self._written_at = time.monotonic()

    def count(self, source: Any, target: Any) -> None:
        """Notes a batch. Each side is a tensor that is true for the tokens, and false for the padding."""
        self._batches.append((source.sum(1), target.sum(1), source.numel() + target.numel()))

    def add_loss(self, nats: float, weight: float) -> None:
        self._losses.append((nats, weight))

    def end_update(self, update: int, epoch: int, learning_rate: float) -> None:
        """All processes come to the same `stopping` and `save_due`, though only one may have been told."""
        batches, self._batches = self._batches, []
        own = [
            sum((source.maximum(target) if self._paired else target).sum() for source, target, _ in batches),
            sum(source.sum() + target.sum() for source, target, _ in batches),
            sum(room for _, _, room in batches),
            self._stop.cause is not None,
            time.monotonic() > self._saved_at + _SECONDS_UNSAVED,
        ]
        tokens, filled, room, stops, overdue = self._add_up(list(map(float, own)))
        self._filled, self._room = self._filled + filled, self._room + room
        self.stopping, self.save_due = bool(stops), bool(stops or overdue)
        if self._latest.tokens is None:  # the log does not tell, so the earlier updates are taken to be like this one
            self._latest = self._written = self._latest._replace(tokens=int(tokens) * self._latest.update)
        total = (self._latest.tokens or 0) + int(tokens)
        self._latest = self._latest._replace(update=update, epoch=epoch, learning_rate=learning_rate, tokens=total)

    def write(self, valid_loss: float | None = None) -> None:
        """Logs the latest update, unless that has been done. Call it before a save, which then has its row."""
        if self._latest.update == self._written.update:
            return
        now, weight = time.monotonic(), sum(weight for _, weight in self._losses)
        row = self._latest._replace(
            train_loss=sum(loss * share for loss, share in self._losses) / weight if weight else None,
            valid_loss=valid_loss,
            tokens_per_second=((self._latest.tokens or 0) - (self._written.tokens or 0)) / (now - self._written_at),
            padding=1 - self._filled / max(self._room, 1),
            time=datetime.now().astimezone().isoformat(timespec="seconds"),
        )
        self._written, self._written_at, self._losses = row, now, []
        if self._leads:
            training_log.append(self._save_dir, row)

    def saved(self) -> None:
        self._saved_at = time.monotonic()
