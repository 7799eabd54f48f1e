"""Two tiny languages and a summary task, which a model of one layer learns in a few hundred updates."""

import json
import random

from support import write_lines

# A sentence's form, and the words for each of its gaps.
_LANGUAGES = {
    "en": (
        "The {} {} is near the {}.",
        "green small old quiet",
        "river bridge village stone house",
        "road lake hill wood",
    ),
    "sv": ("En {} {} ligger vid en {}.", "grön liten gammal tyst", "flod bro by sten hydda", "väg sjö kulle skog"),
}


def sentences(language, count, seed=0):
    """With the same seed, the two languages say the same things."""
    (form, *gaps), choice = _LANGUAGES[language], random.Random(seed).choice
    return [form.format(*(choice(words.split()) for words in gaps)) for _ in range(count)]


def words_of(language):
    return set(" ".join(_LANGUAGES[language]).replace(".", "").split()) - {"{}"}


def summary(sentence):
    return " ".join(sentence.split()[1:3])


def write_table(path, sources, targets):
    rows = ({"source": source, "target": target} for source, target in zip(sources, targets, strict=True))
    return write_lines(path, map(json.dumps, rows))


def hypotheses(output):
    """The text of what fairseq-generate printed, in the order of the sources, for a byte-level vocabulary."""
    from tokenizers.decoders import ByteLevel

    rows = [line[2:].split("\t") for line in output.splitlines() if line.startswith("H-")]
    return [ByteLevel().decode(tokens.split()).strip() for _, _, tokens in sorted(rows, key=lambda row: int(row[0]))]
