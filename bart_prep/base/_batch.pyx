# The loops behind TextBatch's methods.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from bart_prep.base._kernel cimport Texts, hash_bytes, prefetch, texts_of, u8, u64

import numpy as np


def join(batch, bytes terminator):
    cdef Texts texts = texts_of(batch)
    cdef int64_t extra = len(terminator), row, size
    cdef uint8_t last = terminator[0] if extra else 0
    joined = np.empty(int(batch.lengths.sum()) + extra * texts.count + 1, np.uint8)
    cdef uint8_t* out = u8(joined)
    with nogil:
        for row in range(texts.count):
            if row + 8 < texts.count:
                prefetch(texts.data + texts.starts[row + 8])
                prefetch(texts.data + texts.ends[row + 8])
            size = texts.ends[row] - texts.starts[row]
            memcpy(out, texts.data + texts.starts[row], size)
            out[size] = last
            out += size + extra
    return joined[:len(joined) - 1]


def count_characters(batch):
    cdef Texts texts = texts_of(batch)
    cdef int64_t total = 0, row = 0, start, end
    with nogil:
        while row < texts.count:
            # Lines lie one line feed apart. Counting many in one go lets the loop below use vector instructions.
            start, end = texts.starts[row], texts.ends[row]
            row += 1
            while row < texts.count and texts.starts[row] == end + 1 and texts.data[end] == 10:
                end = texts.ends[row]
                total -= 1
                row += 1
            total += count_leads(texts.data + start, end - start)
    return total


cdef int64_t count_leads(const uint8_t* text, int64_t size) noexcept nogil:
    cdef int64_t total = 0, at
    cdef uint32_t offset
    cdef uint8_t few
    for at in range(0, size, 240):
        few = 0
        for offset in range(<uint32_t>min(240, size - at)):
            few += (text[at + offset] & 0xC0) != 0x80
        total += few
    return total


def hash_texts(batch, uint64_t seed):
    cdef Texts texts = texts_of(batch)
    hashes = np.empty(texts.count, np.uint64)
    cdef uint64_t* out = u64(hashes)
    cdef int64_t row
    with nogil:
        for row in range(texts.count):
            out[row] = hash_bytes(texts.data + texts.starts[row], texts.ends[row] - texts.starts[row], seed)
    return hashes
