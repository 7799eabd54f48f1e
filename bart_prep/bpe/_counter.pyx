# Counts words in one open-addressing table. A counter belongs to one thread.
#
# A slot holds a key (see _words.pxd) and a count. The bytes of long words are in `spelled`, at the slot's `offset`.
# The table is indexed by the low bits of the hash; the top byte is a word's bucket when tables are added up.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

from bart_prep.base._kernel cimport TextsView, allocate, i64, prefetch, texts_of, u8, unmap
from bart_prep.bpe._flags cimport SPARE, list_flags
from bart_prep.bpe._scanner cimport END_OF_TEXT, Scanner
from bart_prep.bpe._words cimport LONG, LOOK_AHEAD, Key, hash_key, make_key

import numpy as np


cdef enum:
    CHUNK = 512

cdef struct Slot:
    uint64_t low
    uint64_t high
    int64_t count
    int64_t offset


cdef class Counter:
    cdef Slot* slots
    cdef int64_t capacity, used
    cdef uint8_t* spelled
    cdef int64_t spelled_capacity, spelled_size
    cdef Key[CHUNK + LOOK_AHEAD] keys

    def __dealloc__(self):
        unmap(self.slots, self.capacity * sizeof(Slot))
        unmap(self.spelled, self.spelled_capacity)

    cdef int reserve(self, int64_t words) except -1 nogil:
        cdef int64_t capacity = max(self.capacity, <int64_t>4096), old
        while (self.used + words) * 10 > capacity * 7:
            capacity *= 2
        if capacity == self.capacity:
            return 0
        cdef Slot* slots = <Slot*>allocate(capacity * sizeof(Slot))
        cdef uint64_t at
        for old in range(self.capacity):
            if self.slots[old].high:
                at = hash_key(self.slots[old].low, self.slots[old].high) & (capacity - 1)
                while slots[at].high:
                    at = (at + 1) & (capacity - 1)
                slots[at] = self.slots[old]
        unmap(self.slots, self.capacity * sizeof(Slot))
        self.slots, self.capacity = slots, capacity
        return 0

    cdef int64_t spell(self, const uint8_t* word, int64_t size) except -1 nogil:
        cdef int64_t offset = self.spelled_size, capacity
        cdef uint8_t* larger
        if offset + size > self.spelled_capacity:
            capacity = max(2 * (offset + size), <int64_t>65536)
            larger = <uint8_t*>allocate(capacity)
            if offset:
                memcpy(larger, self.spelled, offset)
            unmap(self.spelled, self.spelled_capacity)
            self.spelled, self.spelled_capacity = larger, capacity
        memcpy(self.spelled + offset, word, size)
        self.spelled_size += size
        return offset

    cdef inline int add(self, const Key* key, const uint8_t* word, int64_t size, int64_t count) except -1 nogil:
        cdef uint64_t mask = self.capacity - 1, at = key.hash & mask
        cdef Slot* slot
        while True:
            slot = self.slots + at
            if ((slot.low ^ key.low) | (slot.high ^ key.high)) == 0:
                if size < LONG or memcmp(self.spelled + slot.offset, word, size) == 0:
                    slot.count += count
                    return 0
            elif not slot.high:
                slot[0] = Slot(key.low, key.high, count, self.spell(word, size) if size >= LONG else 0)
                self.used += 1
                return 0
            at = (at + 1) & mask

    def count(self, Scanner scanner not None, batch):
        """Adds the words of the texts."""
        cdef int64_t first
        scanner.begin(batch)
        with nogil:
            while scanner.scan():
                first = 0
                while first < scanner.words:
                    self.count_chunk(scanner.text, scanner.starts + first, min(<int64_t>CHUNK, scanner.words - first))
                    first += CHUNK

    cdef int count_chunk(self, const uint8_t* text, const uint32_t* starts, int64_t words) except -1 nogil:
        """Most words are short and in their first slot. Those are counted without a branch, and the rest after."""
        self.reserve(words)
        cdef uint32_t[CHUNK + SPARE] unsure
        cdef uint8_t[CHUNK + SPARE] flags
        cdef Key* keys = self.keys
        cdef Slot* slots = self.slots
        cdef Slot* slot
        cdef uint64_t mask = self.capacity - 1
        cdef int64_t i, row, left, sure
        for i in range(words):
            make_key(keys + i, text + starts[i], starts[i + 1] - starts[i])
            prefetch(slots + (keys[i].hash & mask))
        for i in range(words):
            slot = slots + (keys[i].hash & mask)
            sure = ((slot.low ^ keys[i].low) | (slot.high ^ keys[i].high) | (slot.high >> 56 & LONG)) == 0
            slot.count += sure
            flags[i] = 1 - sure
        left = list_flags(flags, words, 1, unsure)
        for row in range(left):
            slot = slots + (keys[unsure[row]].hash & mask)
            prefetch(self.spelled + slot.offset)
            prefetch(slot + 2)
        for row in range(left):
            i = unsure[row]
            Counter.add(self, keys + i, text + starts[i], starts[i + 1] - starts[i], 1)
        return 0

    def memory(self):
        """The bytes that it holds."""
        return self.capacity * sizeof(Slot) + self.spelled_size

    def expect(self, int64_t words):
        """Makes room. Words that come in another table's order would pile up in a table that grows as they come."""
        with nogil:
            self.reserve(words)

    def add_counted(self, batch, counts):
        """Adds words that are cut up and counted already."""
        cdef TextsView texts = texts_of(batch)
        if len(counts) != texts.count or not batch.lengths.all():
            raise ValueError("each word needs a count, and at least one byte")
        cdef const int64_t* amounts = i64(counts)
        cdef int64_t chunk, first, words, i, size, readable = len(batch.data)
        cdef const uint8_t* word
        cdef uint8_t[LONG] padded
        cdef Key* keys = self.keys
        with nogil:
            for chunk in range((texts.count + CHUNK - 1) // CHUNK):
                first = chunk * CHUNK
                words = min(<int64_t>CHUNK, texts.count - first)
                self.reserve(words)
                for i in range(words):
                    word, size = texts.data + texts.starts[first + i], texts.ends[first + i] - texts.starts[first + i]
                    if texts.starts[first + i] + LONG > readable:
                        word = <uint8_t*>memcpy(padded, word, size)
                    make_key(keys + i, word, size)
                for i in range(words):
                    prefetch(self.slots + (keys[i + LOOK_AHEAD].hash & (self.capacity - 1)))
                    word, size = texts.data + texts.starts[first + i], texts.ends[first + i] - texts.starts[first + i]
                    Counter.add(self, keys + i, word, size, amounts[first + i])

    def export(self):
        """(bytes, offsets, counts, top byte of the hash) of the words, in no particular order."""
        data = np.empty(self.spelled_size + LONG * (self.used + 1), np.uint8)
        offsets = np.zeros(self.used + 1, np.int64)
        counts, buckets = np.empty(self.used, np.int64), np.empty(self.used, np.uint8)
        cdef uint8_t* out = u8(data)
        cdef int64_t* ends = i64(offsets) + 1
        cdef int64_t* amounts = i64(counts)
        cdef uint8_t* tops = u8(buckets)
        cdef int64_t at, size, words = 0, end = 0
        cdef Slot* slot
        with nogil:
            for at in range(self.capacity):
                slot = self.slots + at
                if at + 32 < self.capacity:
                    prefetch(self.spelled + slot[32].offset)
                size = slot.high >> 56
                if size == 0 or (size == 1 and slot.low == END_OF_TEXT):
                    continue
                if size < LONG:
                    memcpy(out + end, slot, LONG)
                else:
                    size = slot.high << 8 >> 8
                    memcpy(out + end, self.spelled + slot.offset, size)
                end += size
                ends[words], amounts[words], tops[words] = end, slot.count, hash_key(slot.low, slot.high) >> 56
                words += 1
        return data[:end], offsets[:words + 1], counts[:words], buckets[:words]
