"""Runs in fairseq's environment: CHECKPOINT TOKENS RESULT.npz, any number of times over.

Each line of TOKENS is numbered by the task's own dictionary, and goes through the model as source and as target.
"""

import sys

import numpy as np
import torch
from fairseq import checkpoint_utils, utils

arguments = sys.argv[1:]
for checkpoint, tokens, result in zip(arguments[::3], arguments[1::3], arguments[2::3]):  # noqa: B905
    if "bart_prep_fairseq" not in sys.modules:  # fairseq refuses a second copy of the plug-in
        utils.import_user_module(checkpoint_utils.load_checkpoint_to_cpu(checkpoint)["cfg"].common)
    (model,), _, task = checkpoint_utils.load_model_ensemble_and_task([checkpoint])
    arrays = {}
    with open(tokens, encoding="utf-8") as lines, torch.no_grad():
        for number, line in enumerate(lines):
            ids = [0, *task.source_dictionary.encode_line(line, add_if_not_exist=False).tolist()]
            source, previous = torch.tensor([ids]), torch.tensor([[2, *ids[:-1]]])
            arrays[f"ids{number}"] = ids
            arrays[f"logits{number}"] = model.eval()(source, torch.tensor([len(ids)]), previous)[0][0].numpy()
    np.savez(result, **arrays)
