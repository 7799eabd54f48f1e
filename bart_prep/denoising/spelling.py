"""Works out the text that a dictionary's symbols stand for, and where its words and sentences start.

Starts are found in the text and not in single tokens, since a character may be several tokens, and a full stop ends a
sentence only between certain words.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]
else:
    Array = np.ndarray  # the NumPy beside an old fairseq may have no NDArray

BOS, PAD, EOS, UNK = range(4)  # fairseq's ids of <s>, <pad>, </s> and <unk>
# The largest unit of text that a token starts. Each implies those before it: a sentence's start is a word's too.
NOTHING, CHARACTER, WORD, SENTENCE = range(4)

_ESCAPED = re.compile(r"<U\+([0-9A-F]{4})?>")  # how dict.txt spells white space; <U+> stands for no text
_BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")  # how SentencePiece spells a single byte
_MARKED_AT_END = re.compile(r"\w(@@|</w>)$")  # how subword-nmt and fastBPE mark their pieces
_PLAIN_WORD = re.compile(r"(?!madeupword)[A-Za-z0-9]{3,}")  # a word or a number without any marker

# A byte-level vocabulary spells each printable byte as itself, and the others as the characters from U+0100 on.
_PRINTABLE_BYTES = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_OTHER_BYTES = sorted(set(range(256)) - set(_PRINTABLE_BYTES))
_BYTE_OF_CHARACTER = {chr(byte): byte for byte in _PRINTABLE_BYTES}
_BYTE_OF_CHARACTER.update((chr(code), byte) for code, byte in enumerate(_OTHER_BYTES, 0x100))


def _any_of(characters: str) -> bytes:
    """Returns a regular expression that matches any of the characters in UTF-8."""
    return b"(?:" + b"|".join(re.escape(character.encode()) for character in characters) + b")"


# These signs end a sentence without a space after them: those of Chinese and Japanese, then Armenian, Arabic,
# Devanagari, Tibetan, Myanmar, Ethiopic, Canadian syllabics, Khmer, Mongolian, Ol Chiki and Meetei. The kernel in data/
# that cuts long documents has the same list.
_END = _any_of(
    "。！？｡\u0589\u061f\u06d4\u0964\u0965\u0f0d\u104b\u1362\u1367\u166e\u17d4\u17d5\u1803\u1c7e\u1c7f\uabeb"
)
# These may follow a sentence's end, and still belong to the sentence.
_CLOSERS = "\"')]»’”」』）\u200b"  # Khmer puts a zero-width space after a full stop
_CLOSER = _any_of(_CLOSERS)
# The first byte of a Chinese or Japanese letter. SentencePiece makes ！ and ？ narrow, and no space follows them.
_CJK = rb"(?!%b|%b)[\xe3-\xe9]" % (_END, _CLOSER)
# What may be the end of a sentence. The group is the white space that follows it.
_SENTENCE_END = re.compile(
    rb"(?:[.!?]%b*(?=\s)|[!?]%b*(?=%b)|%b(?:%b|%b)*)(\s*)" % (_CLOSER, _CLOSER, _CJK, _END, _END, _CLOSER)
)
# Three bytes before a sentence, and its first: no space goes after a wide sign, or before Chinese or Japanese.
_UNSPACED_SEAM = re.compile(rb"\A[\xe3\xef]..|[\xe3-\xe9]\Z", re.DOTALL)
# Khmer and Myanmar each have a sign that puts the next letter under the one before, so that letter starts no word.
_KHMER_STACKER, _MYANMAR_STACKER = (int.from_bytes(sign.encode(), "big") for sign in "\u17d2\u1039")
# The letters of scripts that put no spaces between words, as half-open ranges. Each of them starts a word.
# Marks that lean on a letter are left out, and so is Hangul, which has spaces.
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


def _decode_byte_level(token: str) -> bytes:
    if _BYTE_OF_CHARACTER.keys() >= set(token):
        return bytes(map(_BYTE_OF_CHARACTER.__getitem__, token))
    return token.encode()  # an added token, which is spelled as it is


def _decode_sentencepiece(token: str) -> bytes:
    byte = _BYTE_PIECE.fullmatch(token)
    return bytes.fromhex(byte[1]) if byte else token.replace("▁", " ").encode()


def _decode_wordpiece(token: str) -> bytes:
    return (token[2:] if token.startswith("##") else f" {token}").encode()


def _choose_decoder(tokens: Sequence[str]) -> Callable[[str], bytes]:
    """Returns the function that gives a token's text, for this kind of vocabulary. Raises ValueError if none fits.

    It goes by the word marker that most tokens have, since any vocabulary may hold a few that look like another kind's.
    """
    votes: dict[Callable[[str], bytes], int] = {
        _decode_byte_level: sum(token.startswith("Ġ") for token in tokens),
        _decode_sentencepiece: sum(token.startswith("▁") for token in tokens),
        _decode_wordpiece: sum(token.startswith("##") and token[2:].isalnum() for token in tokens),
    }
    decoder = max(votes, key=votes.__getitem__)
    marked = votes[decoder]
    marked_at_end = sum(bool(_MARKED_AT_END.search(token)) for token in tokens)
    plain_words = sum(bool(_PLAIN_WORD.fullmatch(token)) for token in tokens)
    if decoder is _decode_byte_level and set(tokens) >= _BYTE_OF_CHARACTER.keys() and marked >= marked_at_end:
        fits = True  # it has all 256 bytes, whatever else it has learned
    elif marked_at_end >= max(marked, 1):
        fits = False
    elif not marked:  # it may still be byte-level, for a script without spaces
        characters = set("".join(tokens))
        spells_bytes = _BYTE_OF_CHARACTER.keys() >= characters and max(characters) >= "\u0100"
        fits = spells_bytes and 10 * plain_words < len(tokens)
    else:  # a list of whole words or of numbers may hold a stray marker, which does no harm only as WordPiece's
        fits = decoder is _decode_wordpiece or 10 * marked >= plain_words or (marked > 1 and "▁" in tokens)
    if not fits:
        raise ValueError(
            "its symbols do not show where words start, so whole words cannot be masked. "
            "Encode the text with a byte-level, SentencePiece or WordPiece tokenizer."
        )
    return decoder


class Spelling:
    """The text of each id of a dictionary, which is given as its symbols in the order of fairseq's ids.

    Raises ValueError if the vocabulary is not byte-level, SentencePiece or WordPiece.
    """

    def __init__(self, symbols: Sequence[str]) -> None:
        tokens = [_ESCAPED.sub(lambda match: chr(int(match[1], 16)) if match[1] else "", symbol) for symbol in symbols]
        decoder = _choose_decoder(tokens)
        self._token_bytes = token_bytes = list(map(decoder, tokens))
        self._ids = {text: id for id, text in reversed(list(enumerate(token_bytes))) if id > UNK}
        self._decoder = decoder
        self._ends_white = np.array([text[-1:].isspace() for text in token_bytes])
        self.ends_in_word = np.array([text.decode(errors="replace")[-1:].isalnum() for text in token_bytes])  # by id
        self.is_blank = np.array([text.isspace() for text in token_bytes])  # by id
        self._all_bytes = np.frombuffer(b"".join(token_bytes), np.uint8)
        self._lengths = np.array(list(map(len, token_bytes)))
        self._ends = np.cumsum(self._lengths)  # where each token ends in `_all_bytes`

    def join_bytes(self, ids: Array) -> bytes:
        """Returns the text that the ids stand for, in UTF-8."""
        lengths = self._lengths[ids]
        # For each byte of the text, how much further on it lies in `_all_bytes`.
        shifts = np.repeat(self._ends[ids] - np.cumsum(lengths), lengths)
        return bytes(self._all_bytes[shifts + np.arange(len(shifts))].data)

    def respace(self, ids: Array, starts: Array, order: Array, room: int) -> tuple[Array, Array]:
        """Returns the ids and their starts in this order, with the white space that such a text would have.

        A document's first word differs from other first words of sentences: in a byte-level vocabulary it has no space
        before it, and in Chinese with SentencePiece only it has one. If it stayed so wherever it moved, it would tell
        the model where the document began, and might be glued to another sentence. The ids grow by at most `room`.
        """
        moved = ids[order]
        moved_starts = starts[order]
        seams = np.flatnonzero(np.diff(order) != 1) + 1  # the tokens that now follow another token than before
        if self._decoder is _decode_wordpiece or not len(seams):  # there every word has a space
            return moved, moved_starts
        seams = seams[moved[seams] > UNK]
        separators = is_separator(ids)  # they have not moved
        is_first = separators[seams - 1]
        was_set_off = separators[order[seams] - 1] | self._ends_white[ids[order[seams] - 1]]
        word_starts = np.append(np.flatnonzero(moved_starts >= WORD), len(ids))
        edits = []
        for seam in seams[is_first | was_set_off].tolist():
            first = seam + int(self.is_blank[moved[seam : seam + 8]].argmin())  # the first token with text
            end = min(int(word_starts[word_starts.searchsorted(first, "right")]), first + 8)
            word = self._join(moved[seam:end])
            if separators[seam - 1]:
                wants_space = self._token_bytes[ids[seam]][:1].isspace()
            else:
                before = self._join(moved[max(seam - 3, 0) : seam])[-3:]
                wants_space = not (before[-1:].isspace() or _UNSPACED_SEAM.search(before + word.lstrip()[:1]))
            if wants_space == word[:1].isspace():
                continue
            word = b" " + word if wants_space else word.lstrip()
            new_ids = self._spell(word)
            if word and min(*new_ids, *moved[seam:end]) > UNK and len(new_ids) <= end - seam + room:
                room -= len(new_ids) - (end - seam)
                edits.append((seam, end, new_ids))
        for seam, end, new_ids in sorted(edits, reverse=True):
            moved = np.concatenate([moved[:seam], new_ids, moved[end:]])
            inside = [NOTHING if self._token_bytes[id][0] & 0xC0 == 0x80 else CHARACTER for id in new_ids[1:]]
            moved_starts = np.concatenate([moved_starts[:seam], [WORD, *inside], moved_starts[end:]])
        return moved, moved_starts

    def _join(self, ids: Array) -> bytes:
        """Does what `join_bytes` does, more quickly for a few ids."""
        return b"".join(self._token_bytes[id] for id in ids.tolist())

    def _spell(self, word: bytes) -> list[int]:
        """Returns the ids that BPE gives a word. A dictionary has no merges, but an earlier merge has a smaller id."""
        if word in self._ids:
            return [self._ids[word]]
        parts = [word[at : at + 1] for at in range(len(word))]
        if self._decoder is _decode_sentencepiece:  # it starts from characters
            parts = [character.encode() for character in word.decode(errors="replace")]
        while True:
            joined = enumerate(map(bytes.__add__, parts, parts[1:]))
            if not (merges := [(self._ids[text], at) for at, text in joined if text in self._ids]):
                return [self._ids.get(part, UNK) for part in parts]
            _, at = min(merges)
            parts[at : at + 2] = [parts[at] + parts[at + 1]]

    def find_starts(self, ids: Array) -> Array:
        """Returns what each token starts: NOTHING, a CHARACTER, a WORD or a SENTENCE.

        `<s>` and `</s>` are sentences of their own.
        """
        text = self.join_bytes(ids)
        lengths = self._lengths[ids]
        offsets = np.cumsum(lengths) - lengths
        # The bytes around each token's start. The zeros stand for what lies beyond either end of the text.
        data = np.frombuffer(text + b"\0\0\0\0", np.uint8).astype(np.int64)
        first_byte = data[offsets]
        previous_byte = data[offsets - 1]
        first_four = first_byte << 24 | data[offsets + 1] << 16 | data[offsets + 2] << 8 | data[offsets + 3]
        previous_three = data[offsets - 3] << 16 | data[offsets - 2] << 8 | previous_byte

        # A byte of the form 10xxxxxx continues a character.
        starts = np.where(first_byte & 0xC0 == 0x80, NOTHING, CHARACTER)
        at_line_break = _is_tab_or_line_break(first_byte) | _is_tab_or_line_break(previous_byte)
        starts[(first_byte == ord(" ")) | at_line_break] = WORD
        is_unspaced_letter = np.searchsorted(_UNSPACED_UTF8, first_four, "right") % 2 == 1
        starts[is_unspaced_letter & (previous_three != _KHMER_STACKER) & (previous_three != _MYANMAR_STACKER)] = WORD

        # The next sentence starts at the first token in, or just after, the white space that follows an end.
        has_capitals = not text.decode(errors="ignore").islower()
        ends = [match.span(1) for match in _SENTENCE_END.finditer(text) if _ends_sentence(match, has_capitals)]
        gaps = np.array(ends, np.int64).reshape(-1, 2)
        next_tokens = np.searchsorted(offsets, gaps[:, 0])
        # The added offset is for an end that no token follows.
        next_offsets = np.append(offsets, len(text) + 1)[next_tokens]
        starts[next_tokens[next_offsets <= gaps[:, 1]]] = SENTENCE
        separators = is_separator(ids)
        starts[separators | np.append(True, separators[:-1])] = SENTENCE
        return starts


def _ends_sentence(match: re.Match[bytes], has_capitals: bool) -> bool:
    """Says whether a match of `_SENTENCE_END` is surely an end. A missed end costs little, and a false one much.

    No sentence starts with a digit, or with a small letter in a text that has capitals. A full stop must follow a word
    of at least four letters, or five if the first is a capital, unless a quote or a bracket is beside it. A Korean
    syllable counts as two. After "Stop!" in quotes, the speaker's name may go on with the sentence, so that needs a
    line break.
    """
    text = match.string
    start, end = match.span()
    if text[start] not in b".!?" or not match[1]:
        return True
    is_stop = text[start] == ord(".")
    is_closed = match.start(1) > start + 1
    if is_closed and not is_stop and match[1].startswith(b" "):
        return False
    if start >= 5 and text[start - 5 : start].isalpha() and text[end : end + 1].isupper():  # this is only for speed
        return True
    following = text[end : end + 3].decode(errors="ignore")[:1]
    if following.isdecimal() or (has_capitals and following.islower()):
        return False
    before = text[max(start - 20, 0) : start].decode(errors="ignore")
    before = before[:-1] if before.endswith(" ") else before  # WordPiece puts a space before a full stop
    if is_closed or not is_stop or before.endswith(tuple(_CLOSERS)):
        return True
    word = "".join(takewhile(_is_letter, reversed(before)))[::-1]
    return len(word) + sum(letter >= "\u2e80" for letter in word) >= (5 if word[:1].isupper() else 4)


def _is_letter(character: str) -> bool:
    return character.isalpha() or "\u0300" <= character < "\u2000"  # these include the marks of Indic scripts


def _is_tab_or_line_break(codes: Array) -> Array:
    return (codes >= 0x09) & (codes <= 0x0D)


def is_separator(ids: Array) -> Array:
    """Returns for each id whether it is `<s>` or `</s>`."""
    return np.asarray((ids == BOS) | (ids == EOS))
