"""Data for the tests of denoising, in the layouts that are not plain."""

import shutil

from support import CORPUS_LINES, cli, read_lines, write_lines

TEXTS = {"en": CORPUS_LINES[:300], "sv": [f"Räksmörgås nummer {n} är god. Vill du ha [en]?" for n in range(300)]}


def tagged_data(folder, tokenizer, *, in_dictionary=True):
    """Two shards, each with the folders en and sv. The tags follow the tokenizer's own tokens."""
    for language, lines in TEXTS.items():
        plain = folder.with_name(f"{folder.name}-{language}")
        text = write_lines(plain.with_suffix(".txt"), lines)
        cli("run", text, "-o", plain, "--tokenizer", tokenizer, "--num-shards", 2, "--valid-docs", 20)
        for shard in (plain / "data-bin").iterdir():
            shutil.copytree(shard, folder / shard.name / language, ignore=shutil.ignore_patterns("*.json", "*.txt"))
            tags = [f"[{one}] 1" for one in TEXTS if in_dictionary]
            write_lines(folder / shard.name / "dict.txt", [*read_lines(shard / "dict.txt"), *tags])
    return folder


def numbered_data(folder, out):
    """The first folder of OUT, with each token's id in place of its spelling."""
    shutil.copytree(out / "data-bin/shard-00000", folder, ignore=shutil.ignore_patterns("*.json"))
    rows = enumerate(read_lines(folder / "dict.txt"), 4)
    write_lines(folder / "dict.txt", [line if line.startswith("<mask>") else f"{id} 1" for id, line in rows])
    return folder


def pairs_of(dataset):
    return [(sample["input_ids"].tolist(), sample["labels"].tolist()) for sample in dataset]
