"""One training for the group `gpu`, in a process of its own. It prints its measures as JSON.

Usage: gpu_trainings.py ours DATA SAVE_DIR RECIPE [FLAGS...], or gpu_trainings.py plain DATA SAVE_DIR OUR_SAVE_DIR
"""

import json
import sys
import time
from pathlib import Path

import torch
import transformers

import bart_prep
from bart_prep.model.training_log import read_rows
from bart_prep.model.training_record import TrainingRecord


def train_ours(data: str, save_dir: str, recipe: str, *flags: str) -> list[float]:
    """Returns the tokens a second of each update. The budget is large, so the batches are those of a real training."""
    arguments = ["--logging_steps", "1", "--eval_strategy", "no", *flags]
    bart_prep.pretrain(
        data, save_dir=save_dir, config=recipe, tokens="300B", engine="transformers", engine_args=arguments
    )
    return [row.tokens_per_second for row in read_rows(Path(save_dir))]


def train_plainly(data: str, save_dir: str, our_save_dir: str) -> list[float]:
    """Does the same with the stock Trainer: the same model and samples, as many in a batch, padded to the longest."""
    plan = TrainingRecord.read(Path(our_save_dir)).plan
    dataset = bart_prep.DenoisingDataset(data, tokens_per_sample=plan.tokens_per_sample)
    rows = plan.max_tokens // plan.tokens_per_sample
    tokens_per_update = rows * plan.update_freq * float(dataset.sizes.mean())
    times = []

    class Stopwatch(transformers.TrainerCallback):
        def on_log(self, *unused, **parts):  # the Trainer has waited for the loss by now
            times.append(time.monotonic())

        on_train_begin = on_log

    arguments = transformers.TrainingArguments(
        save_dir,
        per_device_train_batch_size=rows,
        gradient_accumulation_steps=plan.update_freq,
        max_steps=plan.last_update,
        bf16=not plan.on_cpu,
        dataloader_num_workers=0 if plan.on_cpu else 4,
        dataloader_prefetch_factor=None if plan.on_cpu else plan.update_freq,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
    )
    model = transformers.AutoModelForSeq2SeqLM.from_config(transformers.AutoConfig.from_pretrained(our_save_dir))
    transformers.Trainer(model, arguments, bart_prep.collate, dataset, callbacks=[Stopwatch()]).train()
    return [tokens_per_update / (times[update + 1] - times[update]) for update in range(plan.last_update)]


if __name__ == "__main__":
    speeds = {"ours": train_ours, "plain": train_plainly}[sys.argv[1]](*sys.argv[2:])
    on_gpu = torch.cuda.is_available()
    card = torch.cuda.get_device_name() if on_gpu else "the CPU"
    print(json.dumps({"speeds": speeds, "card": card, "bytes": torch.cuda.max_memory_allocated() if on_gpu else 0}))
