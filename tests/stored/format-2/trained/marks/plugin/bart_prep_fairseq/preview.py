# mypy: disable-error-code="import-not-found"
"""`python preview.py N FAIRSEQ_TRAIN_ARGUMENTS...` prints the task's first N training samples as JSON."""

import json
import sys

from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf


def main(count: int, arguments: "list[str]") -> None:
    cfg = convert_namespace_to_omegaconf(options.parse_args_and_arch(options.get_training_parser(), arguments))
    task = tasks.setup_task(cfg.task)
    task.load_dataset(cfg.dataset.train_subset, epoch=1)
    print(json.dumps(task.dataset(cfg.dataset.train_subset).samples.preview(count)))


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
