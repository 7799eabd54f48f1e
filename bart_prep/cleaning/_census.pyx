# Counts a batch's characters by class, and notes which marked characters each text has.
#
# Both tables are indexed by code point. `marks` holds bits, and a text gets those of all its characters together.

from libc.stdint cimport int64_t, uint8_t, uint32_t

from bart_prep.base._kernel cimport TextsView, i64, texts_of, u8
from bart_prep.cleaning._utf8 cimport take_code

import numpy as np


def census(batch, classes, marks):
    cdef TextsView texts = texts_of(batch)
    # Neighbouring characters count in different rows, so that one addition need not wait for the one before.
    counts, found = np.zeros(4 * 256, np.int64), np.empty(texts.count, np.uint8)
    cdef int64_t* count_of = i64(counts)
    cdef uint8_t* out = u8(found)
    cdef const uint8_t* class_of = u8(classes)
    cdef const uint8_t* marks_of = u8(marks)
    cdef const uint8_t* at
    cdef const uint8_t* end
    cdef int64_t row, turn = 0
    cdef uint32_t code
    cdef uint8_t bits
    with nogil:
        for row in range(texts.count):
            at, end, bits = texts.data + texts.starts[row], texts.data + texts.ends[row], 0
            while at < end:
                code = take_code(&at, end)
                turn = (turn + 256) & 1023
                count_of[turn + class_of[code]] += 1
                bits |= marks_of[code]
            out[row] = bits
    return counts.reshape(4, 256).sum(0), found
