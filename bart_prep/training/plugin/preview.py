# mypy: disable-error-code="import-not-found"
"""A script for fairseq's environment, which prints the first N training samples of the denoising task as JSON.

Usage: python preview.py N FAIRSEQ_TRAIN_ARGUMENTS...
"""

import json
import sys

from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

if __name__ == "__main__":
    cfg = convert_namespace_to_omegaconf(options.parse_args_and_arch(options.get_training_parser(), sys.argv[2:]))
    task = tasks.setup_task(cfg.task)
    task.load_dataset(cfg.dataset.train_subset, epoch=1)
    print(json.dumps(task.dataset(cfg.dataset.train_subset).samples.preview(int(sys.argv[1]))))
