"""Chooses how a fine-tuned model searches for its output, unless the user says otherwise. It needs no torch."""

from pathlib import Path
from typing import Any

from bart_prep.denoising.text_folders import MappedSequences

TRANSLATION_SEARCH = {"num_beams": 5, "early_stopping": True}  # as fairseq-generate searches
_SAMPLE_SIZE = 1000  # about so many targets are looked at for repeats


def choose_default_search(recipe: str, targets: Path) -> dict[str, Any]:
    """Returns the search for a model that is fine-tuned with this recipe, as generation_config.json has it.

    `targets` is the prefix of the .bin and .idx of its training targets. BART's summaries never repeat three tokens in
    a row. But where a tokenizer spells a letter with three tokens, that would forbid each letter's second use. So the
    rule applies only if two thirds of the targets obey it.
    """
    if recipe == "translation":
        return dict(TRANSLATION_SEARCH)
    sequences = MappedSequences(targets)
    count = len(sequences.sizes)
    sample = [sequences[index].tolist() for index in range(0, count, max(1, count // _SAMPLE_SIZE))]
    repeating = sum(map(_repeats_a_trigram, sample))
    search = {"num_beams": 4, "early_stopping": True}
    if 3 * repeating <= len(sample):
        search["no_repeat_ngram_size"] = 3
    return search


def _repeats_a_trigram(ids: list[int]) -> bool:
    return len(set(zip(ids, ids[1:], ids[2:], strict=False))) < len(ids) - 2
