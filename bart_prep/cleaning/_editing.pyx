# Finds the lines inside documents, and the few that may hold mojibake.

from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.string cimport memchr, memcpy
from libcpp.vector cimport vector

from bart_prep.base._kernel cimport HIGH_BITS, TextsView, i64, load8, texts_of, u8, u32
from bart_prep.cleaning._utf8 cimport take_code

import numpy as np


cpdef enum:
    # A character's roles: in each of these bit fields, a bit for each code page in which it has the role.
    STARTS_TWO = 0
    STARTS_MORE = 10
    FOLLOWS = 20
    ALWAYS = 30


def split(batch):
    """Returns the starts and ends of what `text.split("\\n")` gives, and where each text's lines begin."""
    cdef TextsView texts = texts_of(batch)
    offsets = np.zeros(texts.count + 1, np.int64)
    cdef int64_t* lines_before = i64(offsets)
    cdef vector[int64_t] starts, ends
    cdef const uint8_t* feed
    cdef int64_t row, at
    with nogil:
        for row in range(texts.count):
            at = texts.starts[row]
            while at <= texts.ends[row]:
                feed = <const uint8_t*>memchr(texts.data + at, 10, texts.ends[row] - at)
                starts.push_back(at)
                ends.push_back(texts.ends[row] if feed == NULL else feed - texts.data)
                at = ends.back() + 1
            lines_before[row + 1] = starts.size()
    return as_array(starts), as_array(ends), offsets


cdef as_array(vector[int64_t]& numbers):
    array = np.empty(numbers.size(), np.int64)
    memcpy(i64(array), numbers.data(), 8 * numbers.size())
    return array


def suspects(batch, roles):
    """Returns whether each text has characters that spell the start of a UTF-8 sequence in some code page."""
    cdef TextsView texts = texts_of(batch)
    found = np.zeros(texts.count, np.uint8)
    cdef uint8_t* out = u8(found)
    cdef const uint32_t* roles_of = u32(roles)
    cdef const uint8_t* at
    cdef const uint8_t* end
    cdef uint32_t role, follows, needs_one, needs_two  # the pages in which so many more characters would do
    cdef int64_t row
    with nogil:
        for row in range(texts.count):
            at, end, needs_one, needs_two = texts.data + texts.starts[row], texts.data + texts.ends[row], 0, 0
            while at < end:
                if not (needs_one | needs_two) and at + 8 <= end and not load8(at) & HIGH_BITS:
                    at += 8
                    continue
                role = roles_of[take_code(&at, end)]
                follows = role >> FOLLOWS
                if needs_one & follows or role >> ALWAYS:
                    out[row] = True
                    break
                needs_one, needs_two = role >> STARTS_TWO & 0x3FF | needs_two & follows, role >> STARTS_MORE & 0x3FF
    return found.view(bool)
