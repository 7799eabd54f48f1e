"""The engines behind one interface, so that `pretrain` and `finetune` need not know which one trains."""

from pathlib import Path
from typing import Protocol

from bart_prep.base import report
from bart_prep.base.errors import UsageError
from bart_prep.base.fairseq_programs import Fairseq
from bart_prep.model.train.fairseq_engine.engine import FairseqTraining
from bart_prep.model.train.fairseq_engine.preview import preview
from bart_prep.model.train.launching import run_to_end
from bart_prep.model.train.training import Training
from bart_prep.model.train.transformers_engine import engine as transformers_engine


class Engine(Protocol):
    def command(self, training: Training) -> list[str]:
        """What one process of the training runs. It refuses what the engine cannot do."""

    def run(self, training: Training) -> int:
        """Trains, and returns the exit status."""

    def preview(self, training: Training, count: int) -> list[tuple[str, str, int, int]]:
        """The input, the target and their numbers of tokens, for the first samples of a pretraining."""


class FairseqEngine:
    def __init__(self, fairseq: Fairseq) -> None:
        self._fairseq = fairseq

    def command(self, training: Training) -> list[str]:
        prepared = FairseqTraining.prepare(training)
        words = prepared.command(self._fairseq)
        prepared.announce()
        return words

    def run(self, training: Training) -> int:
        if status := run_to_end(self.command(training)):
            report.say(f"fairseq-train ended with status {status}. --dry-run prints the command that was run.")
        return status

    def preview(self, training: Training, count: int) -> list[tuple[str, str, int, int]]:
        return preview(FairseqTraining.prepare(training), self._fairseq, count)


def engine_named(name: str, fairseq_env: Path | None, container: Path | None, *, dry_run: bool) -> Engine:
    if name == "fairseq":
        alternative = "To train without fairseq, pass --engine transformers."
        fairseq = Fairseq(fairseq_env, container, optional=dry_run, alternative=alternative)
        if not dry_run:
            fairseq.command("fairseq-train")  # fails before any long work
        return FairseqEngine(fairseq)
    if fairseq_env or container:
        raise UsageError("--fairseq-env and --container say where fairseq is, and --engine transformers uses none.")
    return transformers_engine
