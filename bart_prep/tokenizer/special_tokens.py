"""Special tokens that the user allows in the text: the text around them is encoded, and their ids are put between."""

import re
from collections.abc import Sequence

import numpy as np

from bart_prep.base.batch import Hashes, IdBatch, TextBatch, offsets_of
from bart_prep.tokenizer.interface import Encode
from bart_prep.tokenizer.tokenizer_json import AddedToken
from bart_prep.unigram.unigram_encoding import WHITE_SPACE


def with_literals(encode: Encode, tokens: Sequence[AddedToken]) -> Encode:
    """Matches as `tokenizers` does: leftmost, then longest, taking the white space that a token asks for."""
    if not tokens:
        return encode
    by_text = {token.content.encode(): token for token in tokens}
    pattern = re.compile(b"|".join(map(re.escape, sorted(by_text, key=len, reverse=True))))

    def encode_around(batch: TextBatch, seeds: Hashes | None) -> IdBatch:
        if not pattern.search(batch.data.data):
            return encode(batch, seeds)
        segments: list[bytes] = []
        literal_ids, literal_before, counts = [], [], []
        for text in batch.to_bytes():
            start, after, before = 0, None, len(segments)
            for match in pattern.finditer(text):
                token = by_text[match[0]]
                segments.append(_trimmed(text[start : match.start()], after, token))
                literal_ids.append(token.id)
                literal_before.append(len(segments))
                start, after = match.end(), token
            segments.append(_trimmed(text[start:], after, None))
            counts.append(len(segments) - before)
        if seeds is not None:
            firsts = np.repeat(offsets_of(counts)[:-1], counts)
            seeds = np.repeat(seeds, counts) + (np.arange(len(segments)) - firsts).astype(np.uint64)
        encoded = encode(TextBatch.of(segments), seeds)
        ids = np.insert(encoded.ids, encoded.offsets[literal_before], literal_ids)
        return IdBatch(ids, encoded.offsets[offsets_of(counts)] + offsets_of(np.subtract(counts, 1)))

    return encode_around


def _trimmed(segment: bytes, before: AddedToken | None, after: AddedToken | None) -> bytes:
    if before and before.rstrip:
        segment = segment.decode().lstrip(WHITE_SPACE).encode()
    if after and after.lstrip:
        segment = segment.decode().rstrip(WHITE_SPACE).encode()
    return segment
