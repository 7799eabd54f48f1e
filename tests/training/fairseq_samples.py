"""Runs in fairseq's Python. Reads {name: fairseq-train's arguments}, and writes the samples that training would get."""

import json
import pickle
import sys
from pathlib import Path

from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf


def rows_of(batches):
    """The next epoch's source, target and decoder input of each sample, in the order of the samples."""
    rows = {}
    for batch in batches.next_epoch_itr():
        sides = (batch["net_input"]["src_tokens"], batch["target"], batch["net_input"]["prev_output_tokens"])
        for row, index in enumerate(batch["id"].tolist()):
            rows[index] = tuple([id for id in side[row].tolist() if id != 1] for side in sides)
    return [rows[index] for index in sorted(rows)]


found = {}
for name, arguments in json.loads(Path(sys.argv[1]).read_text()).items():
    cfg = convert_namespace_to_omegaconf(options.parse_args_and_arch(options.get_training_parser(), arguments))
    task = tasks.setup_task(cfg.task)
    task.load_dataset("train", epoch=1)
    dataset = task.dataset("train")
    batches = task.get_batch_iterator(
        dataset,
        max_tokens=cfg.dataset.max_tokens,
        max_positions=task.max_positions(),
        ignore_invalid_inputs=True,
        num_workers=cfg.dataset.num_workers,
    )
    sources, targets, decoder_inputs = zip(*rows_of(batches))  # noqa: B905 (Python 3.8)
    found[name] = {"samples": list(zip(sources, targets)), "decoder": decoder_inputs, "mask": task.mask_idx}  # noqa: B905
    if cfg.dataset.num_workers:
        found[name]["next epoch"] = [row[:2] for row in rows_of(batches)]
Path(sys.argv[2]).write_bytes(pickle.dumps(found))
