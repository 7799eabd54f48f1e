"""The engines behind one interface, so that `pretrain` and `finetune` need not know which one trains."""

import os
from contextlib import nullcontext
from typing import Protocol

from bart_prep.training import fairseq_engine, transformers_engine
from bart_prep.training.plugin.stopping import RELAY, StopRequest
from bart_prep.training.progress import ProgressDisplay, show_plan
from bart_prep.training.training_run import Training


class Engine(Protocol):
    def command(self, training: Training) -> list[str]:
        """What one process of the training runs. It refuses what the engine cannot do."""

    def run(self, training: Training, stop: StopRequest) -> int:
        """Trains, and returns the exit status."""

    def preview(self, training: Training, count: int) -> list[tuple[str, str, int, int]]:
        """The input, the target and their numbers of tokens, for the first samples of a pretraining."""


def engine_of(training: Training) -> Engine:
    return fairseq_engine if training.engine == "fairseq" else transformers_engine


def train(training: Training) -> int:
    """Returns the exit status. Of several processes, only the first shows anything, or tells of a signal.

    A launcher ends all processes once one has failed, and the first may still be saving then.
    """
    engine, stop = engine_of(training), StopRequest()
    leads = os.environ.get("RANK", "0") == "0" and RELAY not in os.environ
    if not training.request.settled:
        training.get_ready(verifying=leads)
        engine.command(training)  # so that a refusal comes before the plan
        if leads:
            show_plan(training)
    display = ProgressDisplay(training, stop)
    with stop.listening(), display.showing() if leads else nullcontext():
        status = engine.run(training, stop)
    if leads and not status:
        display.sum_up()
    return status or (128 + stop.signal if leads and stop.signal else 0)
