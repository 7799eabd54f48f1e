# Cuts encoded text into symbols, as fairseq does, and looks up their ids.
#
# A block is whole lines, the last with its line feed too, and PADDING bytes after it must be readable. `tidy` turns
# all other white space into spaces, so that the loops after it need to know of two separators only.
#
# A table keeps the symbols' keys (see bpe/_words.pxd) in the order of their ids, so the frequent ones share cache
# lines. Its slots hold an id plus one, and at least three in four are empty. It never changes, so threads share it.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memset
from libcpp.vector cimport vector

from bart_prep.base._kernel cimport TextsView, allocate, i64, texts_of, trailing_zeros, u8, unmap, white_size
from bart_prep.bpe._words cimport LONG, Key, make_key

import numpy as np


cdef extern from * nogil:
    """
    #ifdef __SSE2__
    #include <emmintrin.h>
    static inline uint64_t separator_bits(const uint8_t* text) {
        uint64_t bits = 0;
        for (int at = 0; at < 64; at += 16) {
            __m128i bytes = _mm_loadu_si128((const __m128i*)(text + at));
            __m128i spaces = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(32)), feeds = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(10));
            bits |= (uint64_t)_mm_movemask_epi8(_mm_or_si128(spaces, feeds)) << at;
        }
        return bits;
    }
    #else
    static inline uint64_t separator_bits(const uint8_t* text) {
        uint8_t flags[64];
        uint64_t bits = 0, eight;
        for (int at = 0; at < 64; at++) flags[at] = (text[at] == 32) | (text[at] == 10);
        for (int at = 0; at < 64; at += 8) {
            memcpy(&eight, flags + at, 8);
            bits |= (eight * 0x0102040810204080ULL >> 56) << at;
        }
        return bits;
    }
    #endif
    """
    uint64_t separator_bits(const uint8_t* text)  # a bit for each space or line feed in 64 bytes


ctypedef fused id_t:
    uint16_t
    uint32_t

cpdef enum:
    PADDING = 64

cdef enum:
    EOS = 2
    UNK = 3
    WINDOW = 2048  # bytes whose separators are listed in one go
    STRIDE = 256  # bytes that `tidy` passes over in one go

cdef struct Entry:
    uint64_t low
    uint64_t high


cdef inline uint8_t may_be_untidy(const uint8_t* text, int64_t size) noexcept nogil:
    """Whether there may be white space besides spaces and line feeds. The loop has no branch, so it is vectorized."""
    cdef uint8_t found = 0, byte, second
    cdef int64_t at
    for at in range(size):
        byte, second = text[at], text[at + 1]
        found |= ((byte < 32) & (byte != 10)) | ((byte == 0xC2) & ((second == 0x85) | (second == 0xA0)))
        found |= (<uint8_t>(byte - 0xE1) < 3) & (((second & 0xFE) == 0x80) | (second == 0x9A))
    return found


def tidy(data, int64_t size):
    """Changes a block of valid UTF-8 in place. Returns where the first CR without a line feed is, or -1."""
    cdef uint8_t* text = u8(data)
    cdef int64_t start = 0, end, at, lone = -1
    with nogil:
        while start < size and lone < 0:
            end = min(start + STRIDE, size)
            if may_be_untidy(text + start, end - start):
                for at in range(start, end):
                    if text[at] == 13 and text[at + 1] != 10:
                        lone = at
                        break
                    if text[at] != 10 and text[at] != 32 and white_size(text + at):
                        memset(text + at, 32, white_size(text + at))
            start = end
    return lone


cdef inline int64_t list_separators(const uint8_t* text, int64_t start, int64_t size, int64_t* places) noexcept nogil:
    """Lists the separators in the window at `start`, and returns how many. It may write one place more."""
    cdef int64_t count = 0, end = min(start + WINDOW, size), _
    cdef uint64_t bits, last = <uint64_t>1 << 63
    while start < end:
        bits = separator_bits(text + start)
        if end - start < 64:
            bits &= (<uint64_t>1 << (end - start)) - 1
        while True:
            for _ in range(14):  # a fixed number, since the end of a loop over the bits cannot be predicted
                places[count] = start + trailing_zeros(bits | last)
                count += bits != 0
                bits &= bits - 1
            if not bits:
                break
        start += 64
    return count


def split(data, int64_t size):
    """Returns the starts and the ends of the symbols in a tidy block, and the number of its lines."""
    cdef const uint8_t* text = u8(data)
    starts, ends = np.empty(size // 2 + 1, np.int64), np.empty(size // 2 + 1, np.int64)
    cdef int64_t* first = i64(starts)
    cdef int64_t* last = i64(ends)
    cdef int64_t[WINDOW + 1] places
    cdef int64_t window, i, start = 0, count = 0, lines = 0
    with nogil:
        for window in range((size + WINDOW - 1) // WINDOW):
            for i in range(list_separators(text, window * WINDOW, size, places)):
                first[count], last[count] = start, places[i]
                count += places[i] > start
                lines += text[places[i]] == 10
                start = places[i] + 1
    return starts[:count], ends[:count], lines


cdef struct Lookup:
    uint32_t* slots
    uint64_t mask
    Entry* entries
    TextsView symbols


cdef inline uint32_t find(const Lookup* table, const uint8_t* symbol, int64_t size) noexcept nogil:
    cdef Key key
    make_key(&key, symbol, size)
    cdef uint64_t at = key.hash >> 32
    cdef uint32_t id
    while table.slots[at & table.mask]:
        id = table.slots[at & table.mask] - 1
        if ((table.entries[id].low ^ key.low) | (table.entries[id].high ^ key.high)) == 0:
            if size < LONG or memcmp(table.symbols.data + table.symbols.starts[id], symbol, size) == 0:
                return id
        at += 1
    return UNK


cdef class Table:
    """A hash table from the symbols of a dictionary to their ids."""

    cdef Lookup lookup
    cdef object batch

    def __cinit__(self, batch):
        """`batch` has the symbols by id."""
        cdef Lookup* table = &self.lookup
        cdef int64_t capacity = 1024, id, size
        cdef uint8_t[LONG] padded
        cdef const uint8_t* symbol
        cdef Key key
        cdef uint64_t at
        self.batch, table.symbols = batch, texts_of(batch)
        while capacity < 4 * table.symbols.count:
            capacity *= 2
        table.mask = capacity - 1
        table.slots = <uint32_t*>allocate(capacity * sizeof(uint32_t))
        table.entries = <Entry*>allocate((table.symbols.count + 1) * sizeof(Entry))
        memset(padded, 0, LONG)
        for id in range(table.symbols.count):
            symbol = table.symbols.data + table.symbols.starts[id]
            size = table.symbols.ends[id] - table.symbols.starts[id]
            if size < LONG:
                symbol = <uint8_t*>memcpy(padded, symbol, size)
            make_key(&key, symbol, size)
            table.entries[id] = Entry(key.low, key.high)
            at = key.hash >> 32
            while table.slots[at & table.mask]:
                at += 1
            table.slots[at & table.mask] = id + 1

    def __dealloc__(self):
        unmap(self.lookup.slots, (self.lookup.mask + 1) * sizeof(uint32_t))
        unmap(self.lookup.entries, (self.lookup.symbols.count + 1) * sizeof(Entry))

    def look_up(self, data, int64_t size, id_t[::1] out):
        """Fills `out`, which has room for an id for each byte of the tidy block, and ends each line with </s>.

        Returns (sizes of the sequences, number of unknown symbols, where the first of those starts).
        """
        cdef const uint8_t* text = u8(data)
        cdef Lookup table = self.lookup
        cdef id_t* ids = &out[0]
        cdef int64_t[WINDOW + 1] places
        cdef int64_t window, i, end, start = 0, count = 0, line_start = 0, unknown = 0, first_unknown = -1
        cdef uint32_t id
        cdef vector[int32_t] sizes
        with nogil:
            for window in range((size + WINDOW - 1) // WINDOW):
                for i in range(list_separators(text, window * WINDOW, size, places)):
                    end = places[i]
                    if end > start:
                        id = find(&table, text + start, end - start)
                        ids[count] = <id_t>id
                        count += 1
                        if id == UNK:
                            first_unknown = first_unknown if unknown else start
                            unknown += 1
                    if text[end] == 10:
                        ids[count] = EOS
                        count += 1
                        sizes.push_back(<int32_t>(count - line_start))
                        line_start = count
                    start = end + 1
        lengths = np.empty(sizes.size(), np.int32)
        cdef int32_t[::1] view = lengths
        if sizes.size():
            memcpy(&view[0], sizes.data(), 4 * sizes.size())
        return lengths, unknown, first_unknown
