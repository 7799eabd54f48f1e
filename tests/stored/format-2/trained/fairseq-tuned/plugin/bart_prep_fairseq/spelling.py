"""The text that a dictionary's symbols stand for, and where its words and sentences start.

Starts are judged on the text and not on single tokens, since a character may be several tokens, and a full stop ends
a sentence only before a space.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from numpy.typing import NDArray

    Array = NDArray[Any]
else:
    Array = np.ndarray  # the NumPy beside an old fairseq may have no NDArray

BOS, PAD, EOS, UNK = range(4)
NOTHING, CHARACTER, WORD, SENTENCE = range(4)  # what a token starts; each implies those before it

_ESCAPED = re.compile(r"<U\+([0-9A-F]{4})?>")  # how dict.txt spells white space
_BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")
_MARKED_AT_END = re.compile(r"\w(@@|</w>)$")  # as subword-nmt and fastBPE mark their pieces
_PLAIN_WORD = re.compile(r"(?!madeupword)[A-Za-z0-9]{3,}")
_SHOWN = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTES = {chr(byte): byte for byte in _SHOWN}
_BYTES.update((chr(0x100 + at), byte) for at, byte in enumerate(sorted(set(range(256)) - set(_SHOWN))))


def _any_of(characters: str) -> bytes:
    return b"(?:" + b"|".join(re.escape(character.encode()) for character in characters) + b")"


# These need no space after them: the signs of Chinese and Japanese, then Armenian, Arabic, Devanagari, Tibetan,
# Myanmar, Ethiopic, Canadian syllabics, Khmer, Mongolian, Ol Chiki and Meetei. dataset/encode/_framing.pyx agrees.
_END = _any_of(
    "。！？｡\u0589\u061f\u06d4\u0964\u0965\u0f0d\u104b\u1362\u1367\u166e\u17d4\u17d5\u1803\u1c7e\u1c7f\uabeb"
)
_CLOSER = _any_of("\"')]»’”」』）\u200b")  # Khmer puts a zero-width space after a full stop
_CJK = rb"(?!%b|%b)[\xe3-\xe9]" % (_END, _CLOSER)  # SentencePiece makes ！ and ？ narrow, and no space follows them
_SENTENCE_END = re.compile(  # the group is the white space that follows
    rb"(?:[.!?]%b*(?=\s)|[!?]%b*(?=%b)|%b(?:%b|%b)*)(\s*)" % (_CLOSER, _CLOSER, _CJK, _END, _END, _CLOSER)
)
_STACKERS = [int.from_bytes(sign.encode(), "big") for sign in "\u17d2\u1039"]  # put a letter under the one before
# The letters of scripts that put no spaces between words, as half-open ranges. Marks that lean on a letter are left
# out, and so is Hangul, which has spaces.
_UNSPACED = np.array(
    [
        (0x0E01, 0x0E2F),  # Thai consonants
        (0x0E81, 0x0EAF),  # Lao consonants
        (0x1000, 0x102B),  # Myanmar
        (0x1780, 0x17B4),  # Khmer
        (0x3041, 0x3097),  # hiragana
        (0x30A1, 0x30FB),  # katakana
        (0x3105, 0x3130),  # bopomofo
        (0x3400, 0xA000),  # Han
        (0xF900, 0xFB00),  # Han, compatibility
        (0xFF66, 0xFF9E),  # half-width katakana
        (0x20000, 0x40000),  # Han, rare
    ]
).ravel()
# UTF-8 sorts as its code points do, so four bytes read as one number can be looked up without decoding them.
_UNSPACED_UTF8 = np.array([int.from_bytes(chr(code).encode().ljust(4, b"\0"), "big") for code in _UNSPACED])


def _byte_level(token: str) -> bytes:
    return bytes(map(_BYTES.__getitem__, token)) if _BYTES.keys() >= set(token) else token.encode()


def _sentencepiece(token: str) -> bytes:
    byte = _BYTE_PIECE.fullmatch(token)
    return bytes.fromhex(byte[1]) if byte else token.replace("▁", " ").encode()


def _wordpiece(token: str) -> bytes:
    return (token[2:] if token.startswith("##") else f" {token}").encode()


def _speller_of(tokens: Sequence[str]) -> Callable[[str], bytes]:
    """Goes by the word marker that most tokens have, since any vocabulary may hold a few that look like another's."""
    votes: dict[Callable[[str], bytes], int] = {
        _byte_level: sum(token.startswith("Ġ") for token in tokens),
        _sentencepiece: sum(token.startswith("▁") for token in tokens),
        _wordpiece: sum(token.startswith("##") and token[2:].isalnum() for token in tokens),
    }
    speller, known = max(votes, key=votes.__getitem__), set(tokens)
    marked_at_end = sum(map(bool, map(_MARKED_AT_END.search, tokens)))
    unmarked = sum(map(bool, map(_PLAIN_WORD.fullmatch, tokens)))
    characters = set("".join(tokens))
    if speller is _byte_level and known >= _BYTES.keys() and votes[speller] >= marked_at_end:
        fits = True  # it has all 256 bytes, whatever else it has learned
    elif marked_at_end >= max(votes[speller], 1):
        fits = False
    elif not votes[speller]:  # bytes of a script without spaces
        fits = _BYTES.keys() >= characters and max(characters) >= "\u0100" and 10 * unmarked < len(tokens)
    else:  # a list of whole words or of numbers may hold a stray marker, which does no harm only as WordPiece's
        fits = speller is _wordpiece or 10 * votes[speller] >= unmarked or (votes[speller] > 1 and "▁" in known)
    if not fits:
        raise ValueError(
            "its symbols do not show where words start, so whole words cannot be masked. "
            "Encode the text with a byte-level, SentencePiece or WordPiece tokenizer."
        )
    return speller


class Spelling:
    def __init__(self, symbols: Sequence[str]) -> None:
        """A dictionary's symbols, by fairseq's id. Raises ValueError for an unknown kind of vocabulary."""
        tokens = [_ESCAPED.sub(lambda match: chr(int(match[1], 16)) if match[1] else "", one) for one in symbols]
        self.surfaces = list(map(_speller_of(tokens), tokens))
        self._lengths = np.array([len(surface) for surface in self.surfaces])
        self._bytes, self._ends = np.frombuffer(b"".join(self.surfaces), np.uint8), np.cumsum(self._lengths)

    def bytes_of(self, ids: Array) -> bytes:
        lengths = self._lengths[ids]
        shifts = np.repeat(self._ends[ids] - np.cumsum(lengths), lengths)  # from each byte of the text to its source
        return bytes(self._bytes[shifts + np.arange(len(shifts))].data)

    def starts(self, ids: Array) -> Array:
        """What each token starts. `<s>` and `</s>` are sentences of their own."""
        text, lengths = self.bytes_of(ids), self._lengths[ids]
        offsets = np.cumsum(lengths) - lengths
        data = np.frombuffer(text + b"\0\0\0\0", np.uint8).astype(np.int64)
        first, before = data[offsets], data[offsets - 1]
        ahead = first << 24 | data[offsets + 1] << 16 | data[offsets + 2] << 8 | data[offsets + 3]

        starts = np.where(first & 0xC0 == 0x80, NOTHING, CHARACTER)
        starts[(first == 32) | ((first >= 9) & (first <= 13)) | ((before >= 9) & (before <= 13))] = WORD
        unspaced = np.searchsorted(_UNSPACED_UTF8, ahead, "right") % 2 == 1
        behind = data[offsets - 3] << 16 | data[offsets - 2] << 8 | before
        starts[unspaced & (behind != _STACKERS[0]) & (behind != _STACKERS[1])] = WORD

        # The next sentence starts at the first token in, or just after, the white space that follows an end.
        gaps = np.array([match.span(1) for match in _SENTENCE_END.finditer(text)], np.int64).reshape(-1, 2)
        following = np.searchsorted(offsets, gaps[:, 0])
        starts[following[np.append(offsets, len(text) + 1)[following] <= gaps[:, 1]]] = SENTENCE
        separators = is_separator(ids)
        starts[separators | np.append(True, separators[:-1])] = SENTENCE
        return starts


def is_separator(ids: Array) -> Array:
    return np.asarray((ids == BOS) | (ids == EOS))
