"""A model's loss at undoing BART's noise."""

import math
from pathlib import Path

import numpy as np
import torch

from bart_prep.base import report
from bart_prep.data.decode import decode
from bart_prep.data.dictionary import find_language
from bart_prep.data.folders import DataFolder
from bart_prep.data.model_description import NO_TAG, Framing
from bart_prep.denoising.dataset import IGNORED, DenoisingDataset, collate
from bart_prep.model.opening import open_model
from bart_prep.model.scores import save_dir_of
from bart_prep.model.search import GenerateOptions
from bart_prep.model.training_plan import Plan

_LONGEST_SAMPLE = 1024
_BATCH_TOKENS = 2048  # the logits take 4 bytes for each of these and each token of the vocabulary


def denoising_scores(
    path: Path, folder: DataFolder, split: str, options: GenerateOptions
) -> tuple[dict[str, float], dict[str, int | None], dict[str, str]]:
    """The scores, the counts and the signature. The noise is the base recipe's with seed 1, for every model."""
    opened = open_model(path, tokenizer=options.tokenizer, dictionary=options.dictionary)
    tokenizer = folder.tokenizer() or opened.tokenizer
    languages = folder.languages or _language_of_plain(folder, opened.framing, path)
    fitted = opened.fitted(folder.dictionary_paths[0], languages=languages, tokenizer=tokenizer)
    framing = opened.framing.with_tags(languages)
    model, _ = fitted.to_transformers(framing)
    model.to("cuda" if torch.cuda.is_available() else "cpu").eval()
    positions, own = model.config.max_position_embeddings, tokenizer.path if tokenizer else None
    length = min(positions, _sample_length(path) or _LONGEST_SAMPLE)
    samples = DenoisingDataset(
        folder.path,
        split=split,
        tokenizer=own,
        form=framing.form,
        language=next(iter(languages), NO_TAG),
        tokens_per_sample=length,
        max_source_positions=positions,
    )
    order, step = np.argsort(samples.sizes).tolist(), max(1, min(options.batch_size, _BATCH_TOKENS // length))
    nats = 0.0
    with torch.no_grad(), report.progress("Scoring", len(order)) as advance:
        for start in range(0, len(order), step):
            batch = collate([samples[index] for index in order[start : start + step]])
            batch = {name: rows.to(model.device) for name, rows in batch.items()}
            labels = batch.pop("labels")
            logits = model(**batch).logits.flatten(0, 1)
            nats += torch.nn.functional.cross_entropy(
                logits, labels.flatten(), ignore_index=IGNORED, reduction="sum"
            ).item()
            advance(len(labels))
    names = [one.name for one in folder.splits if one.kind == split]
    size = sum(len(text.encode()) for name in names for text in decode(folder.path, tokenizer=own, split=name))
    tokens = int(samples.sizes.sum())
    scores = {"loss": nats / tokens, "bits_per_byte": nats / math.log(2) / size}
    return scores, {"tokens": tokens, "bytes": size}, {"noise": f"recipe:base|seed:1|tokens_per_sample:{length}"}


def _language_of_plain(folder: DataFolder, own: Framing, model: Path) -> tuple[str, ...]:
    """The one whose tag the model needs, if it has tags. Unless the data says, it is the one that the model reads."""
    named = folder.text_languages or tuple(filter(None, [own.source_language]))
    own.check_text_languages(named, model, "Prepare it with `bart-prep run --language`.")
    if not own.languages or NO_TAG in named:
        return ()
    return tuple(find_language(one, own.languages) or one for one in named) or own.languages


def _sample_length(path: Path) -> int | None:
    """A model does badly at positions that it was never trained on."""
    save_dir = save_dir_of(path)
    plan = Plan.read(save_dir) if save_dir else None
    return plan.tokens_per_sample if plan else None
