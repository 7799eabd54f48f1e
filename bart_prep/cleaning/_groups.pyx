# A hash table of rows, which finds for each row the earlier ones with its key.
#
# A row is 64-bit words: a key, a number, a tag, and for a sketch three words of bits. Key and tag together are the hash
# of a text. The number is that of its document or line. The rows of one key must come in the order of their numbers.
#
# The table keeps copies of rows, and a key of 0 is an empty slot. A slot's place grows with its key, so rows that come
# roughly sorted walk through the table from one end to the other.

from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy
from libcpp.vector cimport vector

from bart_prep.base._kernel cimport i64, u64

import numpy as np


cdef extern from * nogil:
    int count_bits "__builtin_popcountll"(uint64_t bits)


cpdef enum:
    KEY = 0
    NUMBER = 1
    TAG = 2
    BITS = 3
    COUNT = 3  # in the slots of lines
    MOST_KEPT = 16  # for one key, so that a page with a million variants costs linear time


cdef class Groups:
    """A table for keys whose first 16 bits are from `low` to before `high`."""

    cdef object array
    cdef uint64_t* slots
    cdef int64_t width, size, used
    cdef uint64_t first_key
    cdef double span, scale

    def __init__(self, int64_t width, int64_t expected, uint64_t low, uint64_t high):
        self.width, self.first_key, self.span = max(width, <int64_t>COUNT + 1), low << 48, (high - low) * 2.0**48
        self.resize(expected * 3 // 2 + 16)

    cdef resize(self, int64_t size):
        old = self.array
        cdef uint64_t* row = self.slots
        cdef uint64_t* slot
        cdef int64_t old_size = self.size
        self.array = np.zeros(size * self.width, np.uint64)
        self.slots, self.size, self.scale = u64(self.array), size, size / self.span
        for _ in range(old_size):
            if row[KEY]:
                slot = self.home(row)
                while slot[KEY]:
                    slot = self.after(slot)
                memcpy(slot, row, 8 * self.width)
            row += self.width
        del old

    cdef const uint64_t* room_for(self, rows, int64_t width) except? NULL:
        assert rows.shape[1] == width and rows.flags.c_contiguous
        if 5 * (self.used + len(rows)) > 4 * self.size:
            self.resize(2 * (self.used + len(rows)))
        return <const uint64_t*>i64(rows.reshape(-1))

    cdef inline uint64_t* home(self, const uint64_t* row) noexcept nogil:
        cdef uint64_t place = <uint64_t>(((row[KEY] | 1) - self.first_key) * self.scale)
        return self.slots + self.width * min(place, <uint64_t>self.size - 1)

    cdef inline uint64_t* after(self, uint64_t* slot) noexcept nogil:
        return self.slots if slot + self.width == self.slots + self.width * self.size else slot + self.width

    cdef inline void keep(self, uint64_t* slot, const uint64_t* row, int64_t width) noexcept nogil:
        memcpy(slot, row, 8 * width)
        slot[KEY] |= 1
        self.used += 1

    def first_equal(self, rows):
        """Returns, for each row, the number of the first row with its key and tag, or -1 if there was none."""
        cdef const uint64_t* row = self.room_for(rows, BITS)
        found = np.empty(len(rows), np.int64)
        cdef int64_t* out = i64(found)
        cdef int64_t at, count = len(rows)
        cdef uint64_t* slot
        with nogil:
            for at in range(count):
                slot = self.find(row, 0)
                out[at] = <int64_t>slot[NUMBER] if slot[KEY] else -1
                if not slot[KEY]:
                    self.keep(slot, row, BITS)
                row += BITS
        return found

    def similar_pairs(self, rows, int most_different):
        """Returns rows of two numbers: a sketch's, and that of an earlier one with its key and nearly its bits.

        A copy of a kept text has no pairs: `first_equal` finds those.
        """
        cdef const uint64_t* row = self.room_for(rows, self.width)
        cdef vector[int64_t] pairs
        cdef int64_t word, kept, different, before, count = len(rows)
        cdef bint is_copy
        cdef uint64_t* slot
        with nogil:
            for _ in range(count):
                slot, before, kept, is_copy = self.home(row), pairs.size(), 0, False
                while slot[KEY]:
                    if slot[KEY] == row[KEY] | 1:
                        kept, different, is_copy = kept + 1, 0, is_copy or slot[TAG] == row[TAG]
                        for word in range(BITS, self.width):
                            different += count_bits(slot[word] ^ row[word])
                        if different <= most_different:
                            pairs.push_back(row[NUMBER])
                            pairs.push_back(slot[NUMBER])
                    slot = self.after(slot)
                if is_copy:
                    pairs.resize(before)
                elif kept < MOST_KEPT:
                    self.keep(slot, row, self.width)
                row += self.width
        found = np.empty(pairs.size(), np.int64)
        if pairs.size():
            memcpy(i64(found), pairs.data(), 8 * pairs.size())
        return found.reshape(-1, 2)

    def count(self, rows):
        """Counts the rows of each line. The low half of a line's tag is not compared."""
        cdef const uint64_t* row = self.room_for(rows, BITS)
        cdef int64_t count = len(rows)
        cdef uint64_t* slot
        with nogil:
            for _ in range(count):
                slot = self.find(row, 32)
                if not slot[KEY]:
                    self.keep(slot, row, BITS)
                slot[COUNT] += 1
                row += BITS

    def counts_of(self, rows):
        """Returns, for each row, how many rows of its line `count` has seen."""
        assert rows.shape[1] == BITS and rows.flags.c_contiguous
        cdef const uint64_t* row = <const uint64_t*>i64(rows.reshape(-1))
        counts = np.empty(len(rows), np.int64)
        cdef int64_t* out = i64(counts)
        cdef int64_t at, count = len(rows)
        with nogil:
            for at in range(count):
                out[at] = self.find(row + BITS * at, 32)[COUNT]
        return counts

    cdef inline uint64_t* find(self, const uint64_t* row, int ignored_bits) noexcept nogil:
        """Returns the slot with the row's key and tag, or the empty one where it belongs."""
        cdef uint64_t* slot = self.home(row)
        while slot[KEY] and (slot[KEY] != row[KEY] | 1 or (slot[TAG] ^ row[TAG]) >> ignored_bits):
            slot = self.after(slot)
        return slot


def choose_drops(const int64_t[::1] numbers, const int64_t[::1] matches, uint8_t[::1] is_dropped):
    """Drops each document that is similar to one that stays. Returns the places of the pairs that show it.

    The pairs are sorted by number, and all earlier documents are settled. Of several matches, the first counts.
    """
    cdef int64_t at, best = -1
    places = []
    for at in range(numbers.shape[0]):
        if not is_dropped[matches[at]] and (best < 0 or matches[at] < matches[best]):
            best = at
        if best >= 0 and (at + 1 == numbers.shape[0] or numbers[at + 1] != numbers[at]):
            if not is_dropped[numbers[at]]:
                places.append(best)
            is_dropped[numbers[at]] = True
            best = -1
    return np.array(places, np.int64)
