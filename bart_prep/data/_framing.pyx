# Turns documents' ids into fairseq's sequences: maps the ids, cuts documents that are too long, and ends each with
# </s>. A token's surface is the bytes of text that it stands for. Cuts are judged on those, and not on the tokens,
# since one character may be several tokens.
#
# The search for a cut goes backwards from the longest piece that fits. Spelling the text at each place is slow, so a
# table has four bits for each token, which rule out nearly every place that cannot beat the best one so far.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memcpy
from libcpp.vector cimport vector

from bart_prep.base._kernel cimport TextsView, i64, texts_of, u8, u32

import numpy as np


cdef extern from "Python.h" nogil:
    bint is_letter "Py_UNICODE_ISALPHA"(Py_UCS4 code)
    bint is_small "Py_UNICODE_ISLOWER"(Py_UCS4 code)
    bint is_capital "Py_UNICODE_ISUPPER"(Py_UCS4 code)
    bint is_digit "Py_UNICODE_ISDECIMAL"(Py_UCS4 code)

ctypedef fused id_t:
    uint16_t
    uint32_t

cdef enum:
    EOS = 2
    UNK = 3
    TAIL = 24
    NEARBY = 64  # to end at a word, truncating looks back over half of what fits, but over at least so many tokens

cdef enum:  # the bits of a token
    MAY_END = 1  # but for closing quotes, it ends with a sentence's last sign, white space or part of a character
    ONLY_CLOSERS = 2  # it is nothing but closing quotes and brackets, so the token before it decides
    ENDING = MAY_END | ONLY_CLOSERS
    STARTS_WHITE = 4
    FULL_STOP = 8  # it ends with one, which ends no sentence unless white space follows

cdef enum:  # places to cut, from worst to best
    INSIDE_CHARACTER
    CHARACTER
    WORD
    SMALL_SENTENCE  # a small letter follows, so it is a sentence's end only in a text without capitals
    SENTENCE


cdef inline bint is_white(uint8_t byte) noexcept nogil:
    return byte == 32 or 9 <= byte <= 13


cdef inline uint32_t last_character(const uint8_t* text, int64_t* size) noexcept nogil:
    """Takes the last character off the text; 0 if there is none. Four-byte characters come out wrong, harmlessly."""
    cdef uint32_t code = 0, shift = 0
    while size[0] > 0:
        size[0] -= 1
        if text[size[0]] & 0xC0 != 0x80:
            return (code | (text[size[0]] & (0x7F if shift == 0 else 0x1F)) << shift) & 0xFFFFF
        code |= (text[size[0]] & 0x3F) << shift
        shift = min(shift + 6, <uint32_t>18)
    return 0


cdef inline bint closes(uint32_t code) noexcept nogil:
    """Whether it is a quote or a bracket that may follow a sentence's last sign, or Khmer's zero-width space."""
    return code in (0x22, 0x27, 0x29, 0x5D, 0xBB, 0x2019, 0x201D, 0x300D, 0x300F, 0xFF09, 0x200B)


cdef inline bint ends_before_space(uint32_t code) noexcept nogil:
    return code in (0x2E, 0x21, 0x3F)


cdef inline bint ends_by_itself(uint32_t code) noexcept nogil:
    """Whether it ends a sentence with no space after it, as in Chinese. denoising/ names the same signs."""
    return code in (
        0x3002, 0xFF01, 0xFF1F, 0xFF61, 0x589, 0x61F, 0x6D4, 0x964, 0x965, 0xF0D, 0x104B, 0x1362, 0x1367, 0x166E,
        0x17D4, 0x17D5, 0x1803, 0x1C7E, 0x1C7F, 0xABEB,
    )


cdef bint ends_long_word(const uint8_t* text, int64_t size) noexcept nogil:
    """Whether the text ends with a word that is too long for most abbreviations, or with a quote or a bracket."""
    cdef int letters = 0
    cdef uint32_t first = 0
    size -= size > 0 and text[size - 1] == 32  # WordPiece puts a space before a full stop
    cdef uint32_t code = last_character(text, &size)
    if closes(code):
        return True
    while letters < 5 and (is_letter(code) or 0x300 <= code < 0x2000):  # these include the marks of Indic scripts
        letters += 1 + (code >= 0x2E80)
        first, code = code, last_character(text, &size)
    return letters >= 4 + is_capital(first)


cdef uint32_t next_character(TextsView* surfaces, const uint32_t* ids, int64_t at, int64_t end) noexcept nogil:
    """Returns the first character from `ids[at]` on that is not white space, or 0."""
    cdef uint8_t[3] buffer
    cdef int64_t size = 0, place
    for at in range(at, min(at + TAIL, end)):
        for place in range(surfaces.starts[ids[at]], surfaces.ends[ids[at]]):
            buffer[size] = surfaces.data[place]
            size += size > 0 or not is_white(buffer[0])
            if size == 1 + (buffer[0] >= 0x80) + (buffer[0] >= 0xE0):
                return last_character(buffer, &size)
    return 0


cdef int quality(TextsView* surfaces, const uint32_t* ids, int64_t start, int64_t cut, int64_t end) noexcept nogil:
    """Returns how good a place to cut it is between `ids[cut - 1]` and `ids[cut]`."""
    cdef const uint8_t* following = surfaces.data + surfaces.starts[ids[cut]]
    cdef int64_t ahead = surfaces.ends[ids[cut]] - surfaces.starts[ids[cut]], size = 0, taken, at = cut
    if ahead and following[0] & 0xC0 == 0x80:
        return INSIDE_CHARACTER
    cdef uint8_t[TAIL] buffer
    while at > start and size < TAIL:
        at -= 1
        taken = min(TAIL - size, surfaces.ends[ids[at]] - surfaces.starts[ids[at]])
        size += taken
        memcpy(buffer + TAIL - size, surfaces.data + surfaces.ends[ids[at]] - taken, taken)
    cdef const uint8_t* tail = buffer + TAIL - size
    cdef bint spaced = ahead and is_white(following[0])
    cdef bint at_line_break = spaced and following[0] != 32, is_closed = False
    if not spaced and size and is_white(tail[size - 1]) and tail[size - 1] != 32:  # as after a line feed
        spaced = at_line_break = True
        while size and is_white(tail[size - 1]):
            size -= 1
    cdef uint32_t code = last_character(tail, &size)
    while closes(code):
        code, is_closed = last_character(tail, &size), True
    if spaced and ends_before_space(code):  # this is the rule of `_ends_sentence` in denoising/spelling.py
        if code == 0x2E and not is_closed and not ends_long_word(tail, size):
            return WORD
        if code != 0x2E and is_closed and not at_line_break:
            return WORD
        code = next_character(surfaces, ids, cut, end)
        return WORD if is_digit(code) else SMALL_SENTENCE if is_small(code) else SENTENCE
    # SentencePiece makes the wide ! and ? narrow, and Chinese and Japanese put no space after them.
    if ends_by_itself(code) or code in (0x21, 0x3F) and ahead and 0xE3 <= following[0] <= 0xE9:
        size = 1 if ahead and following[0] < 0x80 else 2 if ahead and following[0] < 0xE0 else 3
        code = last_character(following, &size) if size <= ahead else 0
        if not closes(code) and not ends_by_itself(code):
            return SENTENCE
    return WORD if spaced else CHARACTER


cdef class Cutter:
    """Finds places to cut in one tokenizer's ids."""

    cdef TextsView surfaces
    cdef const uint8_t* bits
    cdef object arrays  # what the pointers point into

    def __init__(self, surface_batch):
        table = np.zeros(len(surface_batch), np.uint8)
        cdef uint8_t* bits = u8(table)
        cdef const uint8_t* text
        cdef int64_t token, size
        cdef uint32_t code
        self.surfaces, self.bits = texts_of(surface_batch), bits
        self.arrays = surface_batch, table
        for token in range(self.surfaces.count):
            text = self.surfaces.data + self.surfaces.starts[token]
            size = self.surfaces.ends[token] - self.surfaces.starts[token]
            if size and is_white(text[0]):
                bits[token] = STARTS_WHITE
            code = last_character(text, &size)
            while closes(code) and size:
                code = last_character(text, &size)
            if closes(code):
                bits[token] |= ONLY_CLOSERS
            elif code < 32 or ends_before_space(code) or ends_by_itself(code):
                bits[token] |= MAY_END | FULL_STOP * (code == 0x2E)

    cdef int64_t best_cut(
        self, const uint32_t* ids, int64_t start, int64_t limit, int64_t end, bint truncate
    ) noexcept nogil:
        """Returns the last of the best places up to `limit`; to truncate, the last end of a word that is nearby."""
        cdef const uint8_t* bits = self.bits
        cdef int64_t cut = limit + 1, best = limit, last
        cdef int64_t stop = max(start, limit - max(<int64_t>NEARBY, (limit - start) // 2)) if truncate else start
        cdef int found, best_quality = INSIDE_CHARACTER, enough = WORD if truncate else SENTENCE
        while True:
            cut -= 1
            if best_quality >= WORD:
                last = cut
                while cut - 4 > stop and not (
                    bits[ids[cut - 1]] | bits[ids[cut - 2]] | bits[ids[cut - 3]] | bits[ids[cut - 4]]
                ) & MAY_END:
                    cut -= 4
                while cut > stop and not bits[ids[cut - 1]] & MAY_END:
                    cut -= 1
                last = min(last, cut + TAIL)
                while cut < last and bits[ids[cut]] & ONLY_CLOSERS:
                    cut += 1
            elif best_quality == CHARACTER:
                while cut > stop and not (bits[ids[cut - 1]] & ENDING or bits[ids[cut]] & STARTS_WHITE):
                    cut -= 1
            if cut <= stop:
                return best
            if best_quality >= WORD and bits[ids[cut - 1]] & FULL_STOP and not bits[ids[cut]] & STARTS_WHITE:
                continue
            found = quality(&self.surfaces, ids, start, cut, end)
            if found >= enough:
                return cut
            if found > best_quality:
                best, best_quality = cut, found


cdef int64_t copy_ids(id_t* out, const uint32_t* ids, int64_t count, const uint32_t* mapped) noexcept nogil:
    """Copies ids through `mapped`, and returns how many are <unk>. Without `mapped`, the loop is vectorized."""
    cdef int64_t at
    cdef uint32_t unknown = 0
    if mapped:
        for at in range(count):
            out[at] = <id_t>mapped[ids[at]]
            unknown += out[at] == UNK
    else:
        for at in range(count):
            out[at] = <id_t>ids[at]
            unknown += ids[at] == UNK
    return unknown


def frame(batch, to_fairseq, Cutter cutter, int64_t max_length, bint keep_empty, bint truncate, id_t[::1] out):
    """Fills `out`, and returns (sizes, documents cut, documents left out for being empty, unknown tokens).

    `to_fairseq` is empty if the ids are fairseq's. Without a cutter, nothing is cut.
    """
    cdef const uint32_t* ids = u32(batch.ids)
    cdef const int64_t* offsets = i64(batch.offsets)
    cdef const uint32_t* mapped = u32(to_fairseq)
    cdef int64_t documents = len(batch), document, start, end, cut, size = 0, split = 0, empty = 0, unknown = 0
    cdef vector[int32_t] sizes
    if cutter is None:
        max_length = 0
    with nogil:
        for document in range(documents):
            start, end = offsets[document], offsets[document + 1]
            if start == end and not keep_empty:
                empty += 1
                continue
            split += 0 < max_length < end - start
            while True:
                cut = end
                if max_length and end - start > max_length:
                    cut = cutter.best_cut(ids, start, start + max_length, end, truncate)
                unknown += copy_ids(&out[size], ids + start, cut - start, mapped)
                size += cut - start + 1
                out[size - 1] = EOS
                sizes.push_back(cut - start + 1)
                start = cut
                if start == end or truncate:
                    break
    lengths = np.empty(sizes.size(), np.int32)
    cdef int32_t[::1] view = lengths
    if sizes.size():
        memcpy(&view[0], sizes.data(), 4 * sizes.size())
    return lengths, split, empty, unknown
