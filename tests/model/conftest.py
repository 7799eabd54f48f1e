"""Tiny models that the real fairseq trains with each task, on a toy language."""

import random
import re
import shlex
import shutil
from types import SimpleNamespace

import pytest
from support import cli, read_lines, write_lines
from support.exporting import fairseq_jobs, needing, read_batches

from bart_prep.training.plugin_copy import write_plugin

_NOUNS, _KINDS = ["ox", "cat", "dog", "hen"], ["old", "big", "red"]
_MODEL = shlex.split(
    "--cpu --num-workers 0 --encoder-layers 1 --decoder-layers 1 --encoder-embed-dim 32 --encoder-ffn-embed-dim 64 "
    "--encoder-attention-heads 2 --decoder-attention-heads 4 --dropout 0 --optimizer adam --adam-betas (0.9,0.98) "
    "--clip-norm 0.1 --max-tokens 256 --disable-validation --no-epoch-checkpoints --log-format none"
)
_PRE_NORM = ["--arch", "mbart_base", "--encoder-normalize-before", "--decoder-normalize-before"]
_NOISE = shlex.split("--mask 0.7 --replace-length 1 --rotate 0 --tokens-per-sample 64 --sample-break-mode eos")


def _sentences(count):
    choose = random.Random(0).choice
    return [f"The {choose(_KINDS)} {choose(_NOUNS)} is near." for _ in range(count)]


def _prepare(root):
    """Pairs of a sentence and its first words in another order, and two "languages" that differ only in case."""
    sources = _sentences(1020)
    sides = {"en": sources, "de": ["The {2} {1}".format(*line.split()) for line in sources]}
    texts = {"en": sources, "de": [line.upper() for line in sources]}
    cli(
        "train-tokenizer",
        write_lines(root / "all.txt", sources + texts["de"][:200]),
        "-o",
        root / "tokenizer",
        "-v",
        300,
    )
    cli("make-dict", root / "tokenizer", "-o", root / "dict.txt")
    for kind, lines in (("pairs", sides), ("texts", texts)):
        for language in lines:
            train, valid = lines[language][:1000], lines[language][1000:]
            files = [
                write_lines(root / kind / f"{n}.{language}", one) for n, one in (("train", train), ("valid", valid))
            ]
            cli("encode", *files, "--keep-lines", "--tokenizer", root / "tokenizer", "-o", root / f"{kind}-tokens")
    shared = ["--srcdict", root / "dict.txt"]
    prefixes = ["--trainpref", root / "pairs-tokens/train.bpe", "--validpref", root / "pairs-tokens/valid.bpe"]
    cli("preprocess", "-s", "en", "-t", "de", *prefixes, *shared, "--joined-dictionary", "-o", root / "pairs-bin")
    for language in texts:
        train, valid = (root / f"texts-tokens/{split}.bpe.{language}" for split in ("train", "valid"))
        folder = root / "texts-bin" / language
        cli("preprocess", "--only-source", "--trainpref", train, "--validpref", valid, *shared, "-o", folder)
    shutil.copyfile(root / "dict.txt", root / "texts-bin/dict.txt")


def _hypotheses(path):
    """fairseq-generate's outputs as text, in the order of the sources."""
    found = re.findall(r"^H-(\d+)\t\S+\t(.*)$", path.read_text(), re.MULTILINE)
    texts = {int(number): "".join(re.sub(r"<s>|</s>|\[..\]", "", tokens).split()) for number, tokens in found}
    return [texts[number].replace("Ġ", " ") for number in sorted(texts)]


@pytest.fixture(scope="session")
def toy(fairseq, tmp_path_factory):
    """`toy.models[name]` has the `folder` of a checkpoint, its export in `exported`, and fairseq's `batches`."""
    needing("torch")
    root = tmp_path_factory.mktemp("toy")
    _prepare(root)
    write_plugin(root / "plugin/bart_prep_fairseq", {})
    pairs, texts, briefly = root / "pairs-bin", root / "texts-bin", ["--lr", 0.01, "--max-update", 30]
    tagged = ["--task", "translation_from_pretrained_bart", "--langs", "fr,de,en", "-s", "en", "-t", "de"]
    stock = ["--task", "multilingual_denoising", "--add-lang-token", *_NOISE, *briefly]
    ours = ["--user-dir", root / "plugin/bart_prep_fairseq", "--task", "bart_denoising", "--langs", "en,de", *_NOISE]
    trainings = {
        "translation": [pairs, "--task", "translation", "--arch", "bart_base", "--lr", 0.003, "--max-update", 300],
        "tagged translation": [pairs, *tagged, *_PRE_NORM, "--lr", 0.003, "--max-update", 450],
        "tagged translation with <s>": [pairs, *tagged, "--prepend-bos", *_PRE_NORM, *briefly],
        "multilingual": [texts, *stock, "--langs", "en,de", *_PRE_NORM],
        "multilingual post-norm": [texts, *stock, "--arch", "bart_base"],  # the folders' names give the languages
        "ours": [texts, *ours, *_PRE_NORM, "--lr", 0.01, "--max-update", 150, "--mask-length", "span-poisson"],
    }
    models, jobs = {}, []
    for number, (name, (data, *flags)) in enumerate(trainings.items()):
        models[name] = model = SimpleNamespace(folder=root / f"model-{number}", exported=root / f"exported-{number}")
        checkpoint = model.folder / "checkpoint_last.pt"
        jobs += [["train", data, *flags, *_MODEL, "--save-dir", model.folder]]
        jobs += [["batches", checkpoint, data, model.folder / "batches.npz"]]
        for beam in (1, 3) if name in ("translation", "tagged translation") else ():
            search = ["--gen-subset", "valid", "--beam", beam, "--results-path", model.folder / f"beam-{beam}"]
            task = tagged if "tagged" in name else []
            jobs += [["generate", data, *task, "--path", checkpoint, *search, "--cpu", "--num-workers", 0]]
    fairseq_jobs(fairseq, *jobs)
    for model in models.values():
        model.batches = read_batches(model.folder / "batches.npz")
        model.texts = {int(path.parent.name[-1]): _hypotheses(path) for path in model.folder.glob("beam-*/*.txt")}
        shutil.copytree(root / "tokenizer", model.folder / "tokenizer")
        model.said = cli("export-hf", model.folder, "-o", model.exported).stderr
    sources, targets = (read_lines(root / f"pairs/valid.{language}") for language in ("en", "de"))
    return SimpleNamespace(root=root, models=models, sources=sources, targets=targets)
