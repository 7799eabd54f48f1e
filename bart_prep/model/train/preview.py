"""`pretrain --preview`: what the model will be given and asked for, from the task itself in fairseq's environment."""

import json
import re
import subprocess
from typing import NamedTuple

from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.fairseq_programs import Fairseq
from bart_prep.model.train.pretraining import Pretraining

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_PREFIX = re.compile(r"^(Error|preview.py: error): ")
_MARKER = re.compile(r" ?(</?s>|<mask>) ?")


class Sample(NamedTuple):
    source: str
    target: str
    source_tokens: int
    target_tokens: int


def preview(training: Pretraining, fairseq: Fairseq, count: int) -> list[Sample]:
    """The first samples of the first epoch, or all if there are fewer."""
    command = training.command(fairseq, "python", str(training.data.plugin / "preview.py"), str(count))
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        cause = _PREFIX.sub("", done.stderr.strip().rpartition("\n")[2])
        problem = UsageError if done.returncode == 2 else DataError
        raise problem(f"fairseq could not load the task: {cause}")
    rows = json.loads(done.stdout.splitlines()[-1])
    return [Sample(_readable(source), _readable(target), *sizes) for source, target, *sizes in rows]


def _readable(text: str) -> str:
    """One line that is safe on a terminal, with a space on each side of a mask or a separator."""
    spaced = _MARKER.sub(r" \1 ", text).replace(">  <", "> <").strip(" ")
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], spaced)
