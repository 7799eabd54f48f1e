# Turns documents' ids into fairseq's sequences: maps the ids, cuts documents that are too long, and ends each with
# </s>. Cuts are judged on the text, which the tokens' surfaces spell, since a character may be several tokens.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memcpy
from libcpp.vector cimport vector

from bart_prep.base._kernel cimport Texts, i64, texts_of, u32

import numpy as np


ctypedef fused id_t:
    uint16_t
    uint32_t

cdef enum:
    EOS = 2
    UNK = 3
    TAIL = 16

cdef enum:  # places to cut, from worst to best
    INSIDE_CHARACTER
    CHARACTER
    WORD
    SENTENCE


cdef inline bint is_white(uint8_t byte) noexcept nogil:
    return byte == 32 or 9 <= byte <= 13


cdef inline uint32_t last_character(const uint8_t* text, int64_t* size) noexcept nogil:
    """Takes the last character off the text; 0 if there is none. Four-byte characters come out wrong, harmlessly."""
    cdef uint32_t code = 0, shift = 0
    while size[0] > 0:
        size[0] -= 1
        if text[size[0]] & 0xC0 != 0x80:
            return code | (text[size[0]] & (0x7F if shift == 0 else 0x1F)) << shift
        code |= (text[size[0]] & 0x3F) << shift
        shift = min(shift + 6, <uint32_t>18)
    return 0


cdef inline bint closes(uint32_t code) noexcept nogil:
    """Quotes and brackets that may follow a sentence's last sign."""
    return code in (0x22, 0x27, 0x29, 0x5D, 0xBB, 0x2019, 0x201D, 0x300D, 0x300F, 0xFF09)


cdef int quality(Texts* surfaces, const uint32_t* ids, int64_t start, int64_t cut) noexcept nogil:
    """How good a place it is between `ids[cut - 1]` and `ids[cut]`."""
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
    if not spaced and size and is_white(tail[size - 1]) and tail[size - 1] != 32:  # as after a line feed
        spaced = True
        while size and is_white(tail[size - 1]):
            size -= 1
    cdef uint32_t code = last_character(tail, &size)
    while closes(code):
        code = last_character(tail, &size)
    if spaced and code in (0x2E, 0x21, 0x3F):
        return SENTENCE
    if code in (0x3002, 0xFF01, 0xFF1F):
        size = 1 if ahead and following[0] < 0x80 else 2 if ahead and following[0] < 0xE0 else 3
        if size > ahead or not closes(last_character(following, &size)):
            return SENTENCE
    return WORD if spaced else CHARACTER


cdef int64_t best_cut(Texts* surfaces, const uint32_t* ids, int64_t start, int64_t limit) noexcept nogil:
    cdef int64_t cut, best = limit
    cdef int found, best_quality = INSIDE_CHARACTER
    for cut in range(limit, start, -1):
        found = quality(surfaces, ids, start, cut)
        if found == SENTENCE:
            return cut
        if found > best_quality:
            best, best_quality = cut, found
    return best


def frame(batch, to_fairseq, surface_batch, int64_t max_length, bint keep_empty, id_t[::1] out):
    """Fills `out`, and returns (lengths, documents split, documents left out for being empty, unknown tokens)."""
    cdef const uint32_t* ids = u32(batch.ids)
    cdef const int64_t* offsets = i64(batch.offsets)
    cdef const uint32_t* mapped = u32(to_fairseq)
    cdef Texts surfaces = texts_of(surface_batch)
    cdef int64_t documents = len(batch), document, start, end, cut, at, size = 0, split = 0, empty = 0, unknown = 0
    cdef vector[int32_t] sizes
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
                    cut = best_cut(&surfaces, ids, start, start + max_length)
                for at in range(cut - start):
                    out[size + at] = <id_t>mapped[ids[start + at]]
                size += cut - start + 1
                out[size - 1] = EOS
                sizes.push_back(cut - start + 1)
                start = cut
                if start == end:
                    break
        for at in range(size):
            unknown += out[at] == UNK
    lengths = np.empty(sizes.size(), np.int32)
    cdef int32_t[::1] view = lengths
    if sizes.size():
        memcpy(&view[0], sizes.data(), 4 * sizes.size())
    return lengths, split, empty, unknown
