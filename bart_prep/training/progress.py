"""What the user sees of a training, whatever the engine: the plan, the progress, and how it ended."""

import shlex
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from statistics import harmonic_mean

from bart_prep.base import report
from bart_prep.model.checkpoints import result_of
from bart_prep.model.training_log import Row, progress_of, rows_of
from bart_prep.training.plugin.stopping import StopRequest
from bart_prep.training.training_run import Training

_TAIL = 1 << 17  # the bytes of the log that are searched for new rows


def show_plan(training: Training) -> None:
    origin = f" It starts from {training.start.name}." if training.start else ""
    if checkpoint := training.holdings.checkpoint:
        origin = f" Resuming from {checkpoint.name}."
    report.say(f"Training with {training.engine}, into {_short(training.save_dir)}.{origin}")
    for label, text in training.plan.rows():
        report.say(f"  {label:<15}{text}")


class ProgressDisplay:
    """Follows the training log, which either engine writes: a bar on a terminal, and plain lines anywhere else."""

    def __init__(self, training: Training, stop: StopRequest) -> None:
        self._training, self._stop, self._said_stop = training, stop, False
        self._began = datetime.now().astimezone().replace(microsecond=0)
        self._known = set(rows_of(training.save_dir, _TAIL))
        self._speeds: deque[float] = deque(maxlen=20)
        self._latest: Row | None = None

    @contextmanager
    def showing(self) -> Iterator[None]:
        ended = threading.Event()
        with (self._bar if sys.stderr.isatty() else self._lines)() as show:

            def follow() -> None:
                while not ended.wait(0.25):
                    self._catch_up(show)
                self._catch_up(show)

            follower = threading.Thread(target=follow, daemon=True)
            follower.start()
            try:
                yield
            finally:
                ended.set()
                follower.join()

    def sum_up(self) -> None:
        training, plan = self._training, self._training.plan
        progress = progress_of(training.save_dir)
        update = progress.update if progress else 0
        if self._stop.cause and update < plan.last_update:
            report.say(f"Stopped and saved at update {update:,} of {plan.last_update:,}. The same command resumes.")
            return
        validated = [row for row in rows_of(training.save_dir) if row.valid_loss is not None]
        if 0 < update < plan.last_update and plan.patience and not training.recipe.flags.get("max-epoch"):
            report.say(f"The training ended early, at update {update:,}, since the valid loss kept rising.")
        elif not self._latest:
            report.say(
                f"The training has had its {max(update, plan.last_update):,} updates already. To go on, give more "
                "--passes, or pass it as --from to a new training."
            )
        if row := self._latest:
            seconds = (datetime.now().astimezone() - self._began).total_seconds()
            report.say(
                f"Done: {report.plural(update, 'update')} and {row.tokens:,} tokens. This run took {_time(seconds)}, "
                f"at {harmonic_mean(self._speeds):,.0f} tokens/s and with {row.padding:.1%} of padding."
            )
        if validated:
            best = min(validated, key=lambda row: row.valid_loss or 0)
            report.say(
                f"The valid loss is {validated[-1].valid_loss:.3f} nats per token."
                + f" It was lowest at update {best.update:,}, with {best.valid_loss:.3f}." * (best != validated[-1])
            )
        if result := result_of(training.save_dir):
            model, data = (shlex.quote(_short(path)) for path in (training.save_dir, training.data.out))
            tune = f"finetune PAIRS --from {model} --save-dir tuned"
            use = f"generate {model} FILE" if plan.held_out or not validated else f"evaluate {data} --model {model}"
            report.say(f"The model is in {_short(result)}.")
            report.say(f"Next: bart-prep {tune if plan.command == 'pretrain' else use}")
            report.say(f"  or: bart-prep export-hf {model} -o MODEL")

    def _catch_up(self, show: Callable[[Row, str], None]) -> None:
        if not self._said_stop and (cause := self._stop.cause):
            self._said_stop = True
            report.say(f"Stopping, since {cause}. A checkpoint is saved first; another Ctrl-C gives that up.")
        rows = rows_of(self._training.save_dir, _TAIL)
        for row in rows:
            # When a restart has cut the log, earlier rows come into its tail.
            if row not in self._known and row.tokens and row.time and datetime.fromisoformat(row.time) >= self._began:
                self._latest = row
                self._speeds.append(row.tokens_per_second or 1)
                show(row, self._pace(row))
                if row.valid_loss is not None:
                    report.say(f"Update {row.update:,}: valid loss {row.valid_loss:.3f}")
        self._known = set(rows)

    def _pace(self, row: Row) -> str:
        plan, speed = self._training.plan, harmonic_mean(self._speeds)
        left = max(0, plan.last_update - row.update) * plan.tokens_per_update / speed
        loss = "" if row.train_loss is None else f"loss {row.train_loss:.3f}, "
        return f"{loss}{speed:,.0f} tokens/s, {_time(left)} left"

    @contextmanager
    def _lines(self) -> Iterator[Callable[[Row, str], None]]:
        last = self._training.plan.last_update
        yield lambda row, pace: report.say(
            f"Update {row.update:,} of {last:,}: epoch {row.epoch:,}, learning rate {row.learning_rate:.3g}, {pace}"
        )

    @contextmanager
    def _bar(self) -> Iterator[Callable[[Row, str], None]]:
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn

        columns = (SpinnerColumn(), BarColumn(20), MofNCompleteColumn(), "{task.description}")
        with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
            task = bar.add_task("starting", total=self._training.plan.last_update)
            handlers = [one for one in report.LOGGER.handlers if hasattr(one, "setStream")]
            streams = [one.setStream(sys.stderr) for one in handlers]  # rich's, which prints above the bar
            try:
                yield lambda row, pace: bar.update(task, completed=row.update, description=pace)
            finally:
                for handler, stream in zip(handlers, streams, strict=True):
                    handler.setStream(stream or sys.stderr)


def _short(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _time(seconds: float) -> str:
    """100 gives '100 s', and 10,000 gives '2.8 h'."""
    if seconds < 120:
        return f"{seconds:.0f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 172_800 else f"{seconds / 86_400:,.1f} days"
