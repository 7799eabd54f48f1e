"""What pairs take from the model: their dictionary, their tags, and the special tokens that text may spell.

From a batch of pairs to the two sides' sequences. A pair is kept or dropped whole, so the sides stay in step.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bart_prep.base.batch import Hashes, IdBatch, Ints, TextBatch, offsets_of
from bart_prep.base.errors import DataError
from bart_prep.data.dictionary import UNK, tag_of
from bart_prep.data.framing import Framer, Sequences
from bart_prep.data.id_mapping import IdMapping, mapping_of, released_mbart_tags
from bart_prep.data.model_description import NO_TAG, added_languages, describe, markers
from bart_prep.data.pair_reading import PairBatch
from bart_prep.settings.data_settings import PairSettings
from bart_prep.tokenizer.interface import Tokenizer


@dataclass(frozen=True)
class PairVocabulary:
    mapping: IdMapping
    dictionary: bytes
    tags: list[str] | None  # as `description.pair_tags` gives them
    markers: list[str]
    notice: str  # about the tags, for the user

    @classmethod
    def of(cls, tokenizer: Tokenizer, settings: PairSettings) -> "PairVocabulary":
        sides, asked = (settings.source_lang, settings.target_lang), (settings.source_tag, settings.target_tag)
        description = describe(tokenizer)
        description.check_trainable(tokenizer.path.parent)
        framing, listed = description.framing, tokenizer.token_list
        mapping: IdMapping = mapping_of(settings.srcdict, tokenizer) if settings.srcdict else IdMapping(listed)
        if settings.srcdict:
            more = added_languages(mapping)
        else:  # Meta's mBART comes with its pieces alone
            more = list(released_mbart_tags(listed, [*sides, *filter(None, asked)]))
        framing = framing.with_tags([*framing.languages, *more])
        tags = framing.tags_for(sides, asked)
        if not settings.srcdict:
            mapping = IdMapping(listed, [*framing.languages, *tags])
        dictionary = settings.srcdict.read_bytes() if settings.srcdict else mapping.dictionary().to_bytes()
        spelled = markers(tokenizer, framing.with_tags([*framing.languages, *tags]))
        with_rows = [
            token for id, token in enumerate(listed.tokens) if token in spelled and mapping.to_fairseq[id] > UNK
        ]
        mapping.tags = {name: id for name, id in mapping.tags.items() if tag_of(name) not in spelled}
        named = [tag if tag in framing.languages else f"{tag}, which is new to the model" for tag in tags]
        notice = f"The sources get the tag of {named[0]}; the targets that of {named[1]}." if tags else ""
        return cls(mapping, dictionary, tags if tags or NO_TAG in asked else None, with_rows, notice)


REASONS = ("empty source", "empty target", "target too long", "source too long")  # the first that applies counts
_WHITE = [character.encode() for character in map(chr, range(0x3001)) if character.isspace()]


def _table(pairs: list[bytes]) -> NDArray[np.bool_]:
    """Says of two bytes whether they are one of these pairs. A single byte stands for all pairs that start with it."""
    table = np.zeros((256, 256), bool)
    for pair in pairs:
        table[tuple(pair)] = True
    return table


_MAY_START_WHITE = _table([white[:2] for white in _WHITE])
_MAY_END_WHITE = _table([white[::-1][:2] for white in _WHITE])


def stripped(texts: TextBatch) -> TextBatch:
    """`str.strip` of each. Only the few that may need it become Python objects."""
    data, starts, ends = texts.data, texts.starts.copy(), texts.ends.copy()
    rows = np.flatnonzero(ends > starts)
    first, last = starts[rows], ends[rows] - 1
    suspect = _MAY_START_WHITE[data[first], data[np.minimum(first + 1, last)]]
    suspect |= _MAY_END_WHITE[data[last], data[np.maximum(last - 1, first)]]
    for row in rows[suspect].tolist():
        rest = texts.bytes_at(row).decode().lstrip()
        starts[row] = ends[row] - len(rest.encode())
        ends[row] = starts[row] + len(rest.rstrip().encode())
    return TextBatch(data, starts, ends)


@dataclass(frozen=True)
class EncodedPairs:
    sides: tuple[Sequences, Sequences]
    originals: tuple[TextBatch, TextBatch]  # the kept pairs' texts
    source_hashes: Hashes  # of the kept pairs' sources, before any cut
    file: str
    dropped_lines: Ints
    reasons: Ints  # for each dropped line, a place in REASONS


class PairEncoder:
    def __init__(self, tokenizer: Tokenizer, vocabulary: PairVocabulary, settings: PairSettings) -> None:
        self._encode, self._settings = tokenizer.encoder(allow_special=vocabulary.markers), settings
        self._framer = Framer(tokenizer, settings.max_length, True, mapping=vocabulary.mapping, truncate=True)

    def encode(self, batch: PairBatch) -> EncodedPairs:
        """Any number of threads may call it at once."""
        texts = stripped(batch.sources), stripped(batch.targets)
        sources, targets = (self._framer.without_tags(self._encode(side, None)) for side in texts)
        limit, policy = self._settings.max_length or np.inf, self._settings.too_long
        faults = np.stack(
            [
                (texts[0].lengths == 0) | (sources.lengths == 0),
                (texts[1].lengths == 0) | (targets.lengths == 0),
                targets.lengths > limit,
                (sources.lengths > limit) & (policy != "truncate"),
            ]
        )
        kept = faults.sum(axis=0) == 0
        if policy == "fail" and (long := faults[2:].any(axis=0) & ~faults[:2].any(axis=0)).any():
            row = int(long.argmax())
            side = 0 if sources.lengths[row] > limit else 1
            raise DataError(
                f"{batch.files[side]}:{batch.lines[row]}: the {('source', 'target')[side]} has "
                f"{(sources, targets)[side].lengths[row]:,} tokens, and --max-length is {limit:,}. "
                "Raise that, or pass --too-long truncate or --too-long drop."
            )
        dropped, reasons = batch.lines[~kept], faults[:, ~kept].argmax(axis=0)
        sides = self._framer.frame(_rows(sources, kept)), self._framer.frame(_rows(targets, kept))
        originals = texts[0][kept], texts[1][kept]
        return EncodedPairs(sides, originals, originals[0].hashes(0), batch.files[0], dropped, reasons)


def _rows(batch: IdBatch, kept: NDArray[np.bool_]) -> IdBatch:
    if kept.all():
        return batch
    return IdBatch(batch.ids[np.repeat(kept, batch.lengths)], offsets_of(batch.lengths[kept]))
