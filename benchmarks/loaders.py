"""Usage: loaders.py DenoisingDataset|fairseq FOLDER COUNT_FILE. Reads one epoch, and writes its number of tokens."""

import shlex
import sys
from pathlib import Path

from torch.utils.data import DataLoader

BATCH = 8  # samples of 1,024 tokens, as in the base recipe


def ours(folder: str) -> int:
    from bart_prep.denoising.dataset import DenoisingDataset, collate

    batches = DataLoader(DenoisingDataset(folder), BATCH, shuffle=True, num_workers=1, collate_fn=collate)
    return sum(int((batch["labels"] >= 0).sum()) for batch in batches)


def fairseq(folder: str) -> int:
    """With our vocabulary it masks subwords and permutes no sentences, so it has less to do."""
    from fairseq import options, tasks
    from fairseq.dataclass.utils import convert_namespace_to_omegaconf

    flags = shlex.split(
        "--task denoising --arch bart_base --tokens-per-sample 1024 --sample-break-mode complete --mask 0.3 "
        "--mask-length span-poisson --poisson-lambda 3 --replace-length 1 --permute-sentences 1 --rotate 0"
    )
    parsed = options.parse_args_and_arch(options.get_training_parser(), [folder, *flags])
    task = tasks.setup_task(convert_namespace_to_omegaconf(parsed).task)
    task.load_dataset("train")
    dataset = task.dataset("train")
    dataset.set_epoch(1)
    batches = DataLoader(dataset, BATCH, shuffle=True, num_workers=1, collate_fn=dataset.collater)
    return sum(batch["ntokens"] for batch in batches)


if __name__ == "__main__":
    name, folder, count_file = sys.argv[1:]
    Path(count_file).write_text(str((fairseq if name == "fairseq" else ours)(folder)))
