"""Runs in fairseq's Python. Reads {name: fairseq-train's arguments}, and writes the samples that training would get."""

import json
import pickle
import sys
from pathlib import Path

from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

found = {}
for name, arguments in json.loads(Path(sys.argv[1]).read_text()).items():
    cfg = convert_namespace_to_omegaconf(options.parse_args_and_arch(options.get_training_parser(), arguments))
    task = tasks.setup_task(cfg.task)
    task.load_dataset("train", epoch=1)
    dataset = task.dataset("train")
    batches = task.get_batch_iterator(
        dataset, max_tokens=cfg.dataset.max_tokens, max_positions=task.max_positions(), ignore_invalid_inputs=True
    )
    rows = {}
    for batch in batches.next_epoch_itr():
        sources, targets = batch["net_input"]["src_tokens"].tolist(), batch["target"].tolist()
        for row, index in enumerate(batch["id"].tolist()):
            rows[index] = tuple([id for id in side[row] if id != 1] for side in (sources, targets))
    dataset.set_epoch(2)
    found[name] = {
        "samples": [rows[index] for index in sorted(rows)],
        "next epoch": dataset[0]["source"].tolist(),
        "mask": task.mask_idx,
    }
Path(sys.argv[2]).write_bytes(pickle.dumps(found))
