# Counts each text's characters, its letters, its spacing, and the characters that repeat earlier ones.
#
# A character is repeated if it lies in a stretch of 20 that also starts earlier in the text. With stretches of 3:
#
#     abcabcab-abx
#        ^^^^^        "abc", "bca" and "cab" come a second time, so 5 of 12 are repeated
#
# Repeats are looked for within sections of 10,000 characters. That bounds the memory, and keeps a book from looking
# more repetitive than one of its pages.
#
# Most texts pass the filters by far, so a text first gets two bounds that need no decoding, and is counted exactly
# only if they leave doubt:
# - At least those characters are letters whose first byte starts nothing else.
# - With each character cut to its last byte, look at the 14 bytes from each position that is 0, 1 or 3 modulo 7. Every
#   distance modulo 7 is the difference of two of those, so any two equal stretches of 20 hold a pair of such equal
#   pieces. Only characters near the later piece can be repeated. The search stops once the rest cannot matter.
#
# `slots` is an open-addressed set of a section's stretches or pieces, each stored as `floor` plus its position. Raising
# `floor` empties the set without touching it.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

from bart_prep.base._kernel cimport HIGH_BITS, SPREAD_A, SPREAD_B, TextsView, i64, load8, texts_of, u8, u32, u64
from bart_prep.cleaning._utf8 cimport take_code

import numpy as np


cdef extern from * nogil:
    """
    // The letters among 16 ASCII bytes, plus 2^32 for each space.
    static inline uint64_t sure_counts_of_ascii(const uint8_t* text) {
        typedef int8_t Bytes __attribute__((vector_size(16)));
        typedef uint64_t Words __attribute__((vector_size(16)));
        Bytes bytes;
        memcpy(&bytes, text, 16);
        Words letters = (Words)(((bytes | 32) >= 'a') & ((bytes | 32) <= 'z') & 1), spaces = (Words)((bytes == 32) & 1);
        const uint64_t add_up = 0x0101010101010101;
        return ((letters[0] + letters[1]) * add_up >> 56) | ((spaces[0] + spaces[1]) * add_up >> 56 << 32);
    }
    """
    uint64_t sure_counts_of_ascii(const uint8_t* text)


cdef enum:
    STRETCH = 20
    PIECE = 14
    SECTION = 10000
    MOST_BITS = 17


cdef struct Counts:
    int64_t characters
    int64_t letters
    int64_t spacing
    int64_t repeated


cdef struct Set:
    uint32_t* slots
    uint32_t floor
    uint32_t bits


cdef class Measurer:
    """Measures texts. It holds scratch space, so each thread needs its own."""

    cdef object arrays
    cdef const uint8_t* classes
    cdef const uint64_t* sure_counts
    cdef uint32_t* codes
    cdef uint32_t* slots
    cdef uint32_t floor

    def __init__(self, classes):
        self.arrays = classes, np.empty(SECTION, np.uint32), np.zeros(1 << MOST_BITS, np.uint32)
        self.classes, self.sure_counts = u8(classes.of_code), u64(classes.of_first_byte)
        self.codes, self.slots, self.floor = u32(self.arrays[1]), u32(self.arrays[2]), 1

    def measure(self, batch, double min_letter_share, double max_repeat_share):
        cdef TextsView texts = texts_of(batch)
        results = np.empty(4 * texts.count, np.int64)
        scratch = np.empty(1 + batch.lengths.max(initial=0), np.uint8)
        cdef Counts* out = <Counts*>i64(results)
        cdef uint8_t* last_bytes = u8(scratch) + 1
        cdef const uint8_t* text
        cdef const uint8_t* end
        cdef Counts counts
        cdef int64_t row, start, size
        with nogil:
            for row in range(texts.count):
                text, end = texts.data + texts.starts[row], texts.data + texts.ends[row]
                counts = skim(text, end - text, self.sure_counts, last_bytes - 1)
                start = 0
                while 0 <= max_repeat_share < 1 and start + STRETCH < counts.characters:
                    size = min(counts.characters - start, <int64_t>SECTION)
                    counts.repeated += self.bound_repeats(last_bytes + start, size, <int64_t>(max_repeat_share * size))
                    start += size
                if counts.repeated / <double>max(counts.characters, 1) > max_repeat_share:
                    counts.repeated = self.count_repeats(text, end)
                size = max(counts.characters - counts.spacing, 1)
                if counts.letters / <double>size < min_letter_share:
                    count_letters(text, end, self.classes, <int64_t>(min_letter_share * size) + 1, &counts)
                out[row] = counts
        return results.reshape(-1, 4).T

    cdef int64_t count_repeats(self, const uint8_t* at, const uint8_t* end) noexcept nogil:
        cdef int64_t repeated = 0, size
        while at < end:
            size = 0
            while at < end and size < SECTION:
                self.codes[size] = take_code(&at, end)
                size += 1
            if size > STRETCH:
                repeated += self.repeats_in_section(size)
        return repeated

    cdef int64_t repeats_in_section(self, int64_t size) noexcept nogil:
        cdef const uint32_t* codes = self.codes
        cdef Set seen = self.empty_set(size)
        cdef int64_t repeated = 0, covered_to = 0, start
        cdef uint64_t state = 0, slot
        # Each character moves the state up by 3 bits. `<< 4` then leaves only the 60 bits that the last 20 went into.
        for start in range(STRETCH - 1):
            state = (state << 3) + codes[start] * SPREAD_A
        for start in range(size - STRETCH + 1):
            state = (state << 3) + codes[start + STRETCH - 1] * SPREAD_A
            slot = state * (SPREAD_B << 4) >> (64 - seen.bits)
            while seen.slots[slot] >= seen.floor:
                if memcmp(codes + (seen.slots[slot] - seen.floor), codes + start, STRETCH * sizeof(uint32_t)) == 0:
                    repeated += start + STRETCH - max(start, covered_to)
                    covered_to = start + STRETCH
                    break
                slot = (slot + 1) & ((1 << seen.bits) - 1)
            seen.slots[slot] = seen.floor + start
        return repeated

    cdef inline int64_t bound_repeats(self, const uint8_t* text, int64_t size, int64_t allowed) noexcept nogil:
        cdef Set seen = self.empty_set(size)
        cdef int64_t bound = 0, covered_to = 0, start = 0, last = size - PIECE
        while start + 3 <= last:
            if bound + size - (start + PIECE - STRETCH) < allowed:  # even if all the rest is repeated
                return allowed - 1
            add_piece(seen, text, start, &bound, &covered_to)
            add_piece(seen, text, start + 1, &bound, &covered_to)
            add_piece(seen, text, start + 3, &bound, &covered_to)
            start += 7
        for start in range(start, min(start + 1, last) + 1):
            add_piece(seen, text, start, &bound, &covered_to)
        return bound

    cdef inline Set empty_set(self, int64_t size) noexcept nogil:
        if self.floor > <uint32_t>0xFFFFFFFF - SECTION:
            memset(self.slots, 0, sizeof(uint32_t) << MOST_BITS)
            self.floor = 1
        cdef Set empty = Set(self.slots, self.floor, 12)
        while empty.bits < MOST_BITS and 1 << empty.bits < 16 * size:  # few collisions, so few mispredicted branches
            empty.bits += 1
        self.floor += size
        return empty


cdef inline void add_piece(
    Set seen, const uint8_t* text, int64_t start, int64_t* bound, int64_t* covered_to
) noexcept nogil:
    cdef uint64_t head = load8(text + start), tail = load8(text + start + PIECE - 8)
    cdef uint64_t slot = (head * SPREAD_A + tail * SPREAD_B) >> (64 - seen.bits)
    cdef const uint8_t* other
    while seen.slots[slot] >= seen.floor:
        other = text + (seen.slots[slot] - seen.floor)
        if load8(other) == head and load8(other + PIECE - 8) == tail:
            bound[0] += start + STRETCH - max(start + PIECE - STRETCH, covered_to[0])
            covered_to[0] = start + STRETCH
            break
        slot = (slot + 1) & ((1 << seen.bits) - 1)
    seen.slots[slot] = seen.floor + start


cdef inline void count_letters(
    const uint8_t* at, const uint8_t* end, const uint8_t* classes, int64_t enough, Counts* counts
) noexcept nogil:
    """Counts the letters and the spacing exactly, but may stop once there are `enough` letters."""
    cdef int64_t letters = 0, spacing = 0
    cdef uint8_t kind
    while at < end and letters < enough:
        kind = classes[take_code(&at, end)]
        letters += kind > 1
        spacing += kind == 1
    counts.letters, counts.spacing = letters, max(spacing, counts.spacing)


cdef inline Counts skim(const uint8_t* text, int64_t size, const uint64_t* sure_counts, uint8_t* out) noexcept nogil:
    """Counts the characters, and those that surely are letters or spacing. Their last bytes go to `out[1:]`."""
    cdef int64_t characters = 0, at = 0, offset
    cdef uint64_t sure = 0
    while at + 16 <= size:
        if (load8(text + at) | load8(text + at + 8)) & HIGH_BITS:
            for offset in range(16):
                skim_byte(text[at + offset], sure_counts, out, &characters, &sure)
        else:
            sure += sure_counts_of_ascii(text + at)
            memcpy(out + characters + 1, text + at, 16)
            characters += 16
        at += 16
    for at in range(at, size):
        skim_byte(text[at], sure_counts, out, &characters, &sure)
    return Counts(characters, <uint32_t>sure, sure >> 32, 0)


cdef inline void skim_byte(
    uint8_t byte, const uint64_t* sure_counts, uint8_t* out, int64_t* characters, uint64_t* sure
) noexcept nogil:
    characters[0] += <uint8_t>(byte - 0x80) >= 0x40
    out[characters[0]] = byte
    sure[0] += sure_counts[byte]
