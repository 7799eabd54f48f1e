"""Runs in fairseq's Python. Usage: PLUGIN CHECKPOINT... Prints each one's valid loss in nats per token."""

import sys
from argparse import Namespace

import torch
from fairseq import checkpoint_utils, utils

utils.import_user_module(Namespace(user_dir=sys.argv[1]))
for path in sys.argv[2:]:
    [model], cfg, task = checkpoint_utils.load_model_ensemble_and_task([path])
    criterion = task.build_criterion(cfg.criterion)
    task.load_dataset("valid")
    total = tokens = 0
    with torch.no_grad():
        for batch in task.get_batch_iterator(task.dataset("valid"), max_tokens=512).next_epoch_itr():
            loss, size, _ = criterion(model.eval(), batch)
            total, tokens = total + loss.item(), tokens + size
    print("LOSS", total / tokens)
