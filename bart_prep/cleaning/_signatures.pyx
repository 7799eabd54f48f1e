# The 128-bit hash of each text, and its folded form.
#
# Folding gives what `" ".join(normalize("NFKD", text).casefold().split())` does:
#
#     " Éa\u00a0\tﬁ"  ->  "e\u0301a fi"
#
# `characters.Foldings` says what each character becomes, with a plain space for all white space. What remains here
# is to take Hangul syllables apart, to put each run of marks in the order of their combining classes, and to drop
# needless spaces. Eight ASCII characters are handled at once where they need no more than lower case.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy
from libcpp.algorithm cimport sort
from libcpp.vector cimport vector

from bart_prep.base._kernel cimport HIGH_BITS, LOW_BITS, TextsView, i64, load8, put_utf8, texts_of, u8, u32, u64
from bart_prep.cleaning._murmur cimport Hash, murmur_128
from bart_prep.cleaning._utf8 cimport take_code

import numpy as np

cdef enum:
    MOST_GROWTH = 11  # U+FDFA is 3 bytes, and folds to 33
    FIRST_SYLLABLE = 0xAC00
    LAST_SYLLABLE = 0xD7A3


def exact(batch):
    cdef TextsView texts = texts_of(batch)
    hashes = np.empty(2 * texts.count, np.uint64)
    cdef Hash* out = <Hash*>u64(hashes)
    cdef int64_t row
    with nogil:
        for row in range(texts.count):
            out[row] = murmur_128(texts.data + texts.starts[row], texts.ends[row] - texts.starts[row])
    return hashes.reshape(-1, 2)


def folded(batch, foldings):
    """Returns the data, starts and ends of the folded texts."""
    cdef TextsView texts = texts_of(batch)
    starts, ends = np.empty(texts.count, np.int64), np.empty(texts.count, np.int64)
    data, room = np.empty(0, np.uint8), int(batch.lengths.sum()) + texts.count
    cdef int64_t* first = i64(starts)
    cdef int64_t* last = i64(ends)
    cdef const uint32_t* entries = u32(foldings.entries)
    cdef const uint32_t* parts = u32(foldings.parts)
    cdef vector[uint64_t] marks
    cdef int64_t row = 0, used = 0, size
    cdef uint8_t* out
    while row < texts.count:
        size = 2 * max(used, room) + MOST_GROWTH * (texts.ends[row] - texts.starts[row])
        data, written = np.empty(size, np.uint8), data[:used]
        data[:used], out = written, u8(data)
        with nogil:
            while row < texts.count and used + 1 + MOST_GROWTH * (texts.ends[row] - texts.starts[row]) <= size:
                out[used] = 32  # so that a space at the start is dropped as one after another is
                first[row] = used + 1
                used = fold(
                    texts.data + texts.starts[row], texts.data + texts.ends[row], out + used + 1, entries, parts, marks
                ) - out
                last[row] = used - (used > first[row] and out[used - 1] == 32)
                row += 1
    return data[:used], starts, ends


cdef inline uint8_t* fold(
    const uint8_t* at,
    const uint8_t* end,
    uint8_t* out,
    const uint32_t* entries,
    const uint32_t* parts,
    vector[uint64_t]& marks,
) except NULL nogil:
    """Returns the end of what it wrote. Marks wait in `marks`, as class, place in the run and code point."""
    cdef uint32_t code, entry, index
    cdef uint64_t word
    while at < end:
        if at[0] < 0x80 and at + 8 <= end and marks.empty() and is_plain(load8(at), (out - 1)[0]):
            word = load8(at)
            word |= (at_least(word, ord("A")) & ~at_least(word, ord("Z") + 1)) >> 2
            memcpy(out, &word, 8)
            at += 8
            out += 8
            continue
        code = take_code(&at, end)
        entry = entries[code]
        if entry:
            for index in range(entry >> 8, (entry >> 8) + (entry & 0xFF)):
                code = parts[index]
                if code >> 24:
                    marks.push_back(<uint64_t>(code >> 24) << 56 | <uint64_t>marks.size() << 24 | code & 0xFFFFFF)
                else:
                    out = put(put_marks(out, marks), code)
        elif FIRST_SYLLABLE <= code <= LAST_SYLLABLE:
            code -= FIRST_SYLLABLE
            out = put(put(put_marks(out, marks), 0x1100 + code // 588), 0x1161 + code % 588 // 28)
            if code % 28:
                out = put(out, 0x11A7 + code % 28)
        else:
            out = put(put_marks(out, marks), code)
    return put_marks(out, marks)


cdef inline uint8_t* put(uint8_t* out, uint32_t code) noexcept nogil:
    if code < 0x80:
        out[0] = code
        return out + ((code != 32) | ((out - 1)[0] != 32))
    return out + put_utf8(out, code)


cdef inline uint8_t* put_marks(uint8_t* out, vector[uint64_t]& marks) noexcept nogil:
    cdef uint64_t mark
    if not marks.empty():
        sort(marks.begin(), marks.end())
        for mark in marks:
            out += put_utf8(out, mark & 0xFFFFFF)
        marks.clear()
    return out


cdef inline bint is_plain(uint64_t word, uint8_t before) noexcept nogil:
    """Whether the eight bytes are printable ASCII with no space after a space."""
    cdef uint64_t spaces = at_least(word, 33) ^ HIGH_BITS
    cdef uint64_t doubled = spaces & (spaces << 8 | (before == 32) << 7)
    return (word & HIGH_BITS | at_least(word, 32) ^ HIGH_BITS | doubled) == 0


cdef inline uint64_t at_least(uint64_t word, uint64_t least) noexcept nogil:
    """The high bit of each ASCII byte that is `least` or more."""
    return (word + LOW_BITS * (128 - least)) & HIGH_BITS
