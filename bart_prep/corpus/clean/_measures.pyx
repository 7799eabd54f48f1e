# Counts each text's characters, its letters, its spacing, and the characters that repeat earlier ones.
#
# A character is repeated if it lies in a stretch of 20 that also starts earlier in the text. With stretches of 3:
#
#     abcabcab-abx
#        ^^^^^        "abc", "bca" and "cab" come a second time, so 5 of 12 are repeated
#
# A text is decoded 50,000 characters at a time, and repeats are looked for within such a section only. That bounds the
# memory, and keeps a book from looking more repetitive than one of its chapters.
#
# `slots` is an open-addressed set of a section's stretches, each stored as `floor` plus its position. Raising `floor`
# after a section empties the set without touching it.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memset

from bart_prep.base._kernel cimport HIGH_BITS, SPREAD_A, SPREAD_B, Texts, i64, load8, texts_of, u8, u32
from bart_prep.corpus.clean._utf8 cimport take_code

import numpy as np

cdef enum:
    STRETCH = 20
    SECTION = 50000
    MOST_BITS = 18


cdef class Measurer:
    """Scratch space for one thread."""

    cdef object arrays
    cdef const uint8_t* classes
    cdef uint32_t* codes
    cdef uint32_t* slots
    cdef uint32_t floor

    def __init__(self, classes):
        self.arrays = classes, np.empty(SECTION, np.uint32), np.zeros(1 << MOST_BITS, np.uint32)
        self.classes, self.codes, self.slots = u8(classes), u32(self.arrays[1]), u32(self.arrays[2])
        self.floor = 1

    def measure(self, batch, bint with_repeats):
        cdef Texts texts = texts_of(batch)
        counts = np.zeros((4, texts.count), np.int64)
        cdef int64_t* characters = i64(counts[0])
        cdef int64_t* letters = i64(counts[1])
        cdef int64_t* spacing = i64(counts[2])
        cdef int64_t* repeated = i64(counts[3])
        cdef const uint8_t* at
        cdef const uint8_t* end
        cdef int64_t row, size
        with nogil:
            for row in range(texts.count):
                at, end = texts.data + texts.starts[row], texts.data + texts.ends[row]
                while at < end:
                    size = decode(&at, end, self.codes)
                    characters[row] += size
                    classify(self.codes, size, self.classes, letters + row, spacing + row)
                    if with_repeats and size > STRETCH:
                        repeated[row] += self.count_repeated(size)
        return counts

    cdef int64_t count_repeated(self, int64_t size) noexcept nogil:
        if self.floor > <uint32_t>0xFFFFFFFF - 2 * SECTION:
            memset(self.slots, 0, sizeof(uint32_t) << MOST_BITS)
            self.floor = 1
        cdef const uint32_t* codes = self.codes
        cdef uint32_t* slots = self.slots
        cdef uint32_t floor = self.floor
        cdef int64_t bits = 13, repeated = 0, covered_to = 0, start
        cdef uint64_t state = 0, slot
        self.floor += size
        while bits < MOST_BITS and 1 << bits < 32 * size:  # a nearly empty set makes the branches below predictable
            bits += 1
        # Each character moves the state up by 3 bits. `<< 4` then leaves only the 60 bits that the last 20 went into.
        for start in range(STRETCH - 1):
            state = (state << 3) + codes[start] * SPREAD_A
        for start in range(size - STRETCH + 1):
            state = (state << 3) + codes[start + STRETCH - 1] * SPREAD_A
            slot = state * (SPREAD_B << 4) >> (64 - bits)
            while slots[slot] >= floor:
                if memcmp(codes + (slots[slot] - floor), codes + start, STRETCH * sizeof(uint32_t)) == 0:
                    repeated += start + STRETCH - max(start, covered_to)
                    covered_to = start + STRETCH
                    break
                slot = (slot + 1) & ((1 << bits) - 1)
            slots[slot] = floor + start
        return repeated


cdef inline int64_t decode(const uint8_t** start, const uint8_t* end, uint32_t* codes) noexcept nogil:
    """Decodes one section, moves `start[0]` past it, and returns its length."""
    cdef const uint8_t* at = start[0]
    cdef int64_t size = 0, offset
    cdef uint64_t word
    while at < end and size < SECTION:
        if at[0] < 0x80 and at + 8 <= end and size + 8 <= SECTION and not load8(at) & HIGH_BITS:
            word = load8(at)
            for offset in range(8):
                codes[size + offset] = word >> 8 * offset & 0xFF
            at += 8
            size += 8
        else:
            codes[size] = take_code(&at, end)
            size += 1
    start[0] = at
    return size


cdef inline void classify(
    const uint32_t* codes, int64_t size, const uint8_t* classes, int64_t* letters, int64_t* spacing
) noexcept nogil:
    cdef int64_t letter_count = 0, spacing_count = 0, at
    for at in range(size):
        letter_count += classes[codes[at]] > 1
        spacing_count += classes[codes[at]] == 1
    letters[0] += letter_count
    spacing[0] += spacing_count
