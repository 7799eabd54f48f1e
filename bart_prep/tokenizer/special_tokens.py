"""Matches added tokens in the text, for encoders that know nothing of them.

Each text is cut into segments at the tokens. The segments are encoded, and the tokens' ids are put between them.
"""

import re
from collections.abc import Sequence

import numpy as np

from bart_prep.base.batch import Hashes, IdBatch, TextBatch, offsets_of
from bart_prep.tokenizer.interface import Encode
from bart_prep.tokenizer.tokenizer_json import AddedToken
from bart_prep.unigram.unigram_encoding import WHITE_SPACE


def match_added_tokens(encode: Encode, tokens: Sequence[AddedToken]) -> Encode:
    """Returns an encoder that gives these tokens their ids, and leaves the text around them to `encode`.

    It matches as `tokenizers` does: the leftmost token, then the longest, with the white space that the token asks for.
    """
    if not tokens:
        return encode
    by_text = {token.content.encode(): token for token in tokens}
    pattern = re.compile(b"|".join(map(re.escape, sorted(by_text, key=len, reverse=True))))

    def encode_around(batch: TextBatch, seeds: Hashes | None) -> IdBatch:
        if not pattern.search(batch.data.data):
            return encode(batch, seeds)
        segments: list[bytes] = []
        token_ids = []
        next_segments = []  # for each matched token, the number of the segment that follows it
        text_bounds = [0]  # text i has the segments from text_bounds[i] up to text_bounds[i + 1]
        for text in batch.to_bytes():
            start = 0
            previous = None
            for match in pattern.finditer(text):
                token = by_text[match[0]]
                segments.append(_strip_between(previous, text[start : match.start()], token))
                token_ids.append(token.id)
                next_segments.append(len(segments))
                start = match.end()
                previous = token
            segments.append(_strip_between(previous, text[start:], None))
            text_bounds.append(len(segments))
        counts = np.diff(text_bounds)
        if seeds is not None:  # a segment's seed is its text's, plus its number within the text
            numbers = np.arange(len(segments)) - np.repeat(text_bounds[:-1], counts)
            seeds = np.repeat(seeds, counts) + numbers.astype(np.uint64)
        encoded = encode(TextBatch.of(segments), seeds)
        ids = np.insert(encoded.ids, encoded.offsets[next_segments], token_ids)
        return IdBatch(ids, encoded.offsets[text_bounds] + offsets_of(counts - 1))

    return encode_around


def _strip_between(before: AddedToken | None, segment: bytes, after: AddedToken | None) -> bytes:
    """Returns the segment without the white space that the tokens on either side of it take."""
    if before and before.rstrip:
        segment = segment.decode().lstrip(WHITE_SPACE).encode()
    if after and after.lstrip:
        segment = segment.decode().rstrip(WHITE_SPACE).encode()
    return segment
