"""What the model will be given and asked for, from the task itself in fairseq's environment."""

import json
import re
import subprocess

from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.fairseq_programs import Fairseq
from bart_prep.model.train.fairseq_engine.engine import FairseqTraining

_PREFIX = re.compile(r"^(Error|preview.py: error): ")


def preview(training: FairseqTraining, fairseq: Fairseq, count: int) -> list[tuple[str, str, int, int]]:
    """The input, the target and their numbers of tokens, for the first samples of the first epoch."""
    command = training.command(fairseq, "python", str(training.plugin / "preview.py"), str(count))
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        cause = _PREFIX.sub("", done.stderr.strip().rpartition("\n")[2])
        problem = UsageError if done.returncode == 2 else DataError
        raise problem(f"fairseq could not load the task: {cause}")
    return list(map(tuple, json.loads(done.stdout.splitlines()[-1])))
