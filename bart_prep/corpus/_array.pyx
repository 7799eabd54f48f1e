# Finds the items of a JSON array, and makes a line of each in place, for the reader of JSON Lines.
#
# Only strings and brackets are followed. The line ends within an item become spaces, and the comma or the bracket
# after it becomes a line feed. The text starts after the opening bracket or after a comma, and needs sixteen line
# feeds beyond its end.

from libc.stdint cimport int64_t, uint8_t, uint64_t
from libcpp.vector cimport vector

from bart_prep.base._kernel cimport HIGH_BITS, LOW_BITS, i64, load8, trailing_zeros, u8

import numpy as np


cpdef enum:
    OPEN = 0
    CLOSED = 1
    BROKEN = 2


cdef inline int64_t string_end(const uint8_t* text, int64_t at) noexcept nogil:
    """Where the closing quote is, or the line feed that comes first."""
    cdef uint64_t word, special
    while True:
        word = load8(text + at)
        special = ((word ^ LOW_BITS * 34) - LOW_BITS) | ((word ^ LOW_BITS * 92) - LOW_BITS)
        special = (special | ((word ^ LOW_BITS * 10) - LOW_BITS)) & ~word & HIGH_BITS
        if not special:
            at += 8
            continue
        at += trailing_zeros(special) >> 3
        if text[at] != 92:
            return at
        at += 1 + (text[at + 1] != 10)


def split_items(data):
    """Returns (table, bytes used, lines used, state) for the whole items at the start of the text.

    The table's three rows hold each item's start, end and first line. The state is OPEN if more text is needed, CLOSED
    after the array's last bracket, and BROKEN at a string that does not end on its line or at a bracket too many.
    """
    cdef uint8_t* text = u8(data)
    cdef int64_t size = len(data), at = 0, line = 0, depth = 0, used = 0, used_lines = 0, first_line = -1
    cdef int state = OPEN
    cdef uint8_t byte
    cdef vector[int64_t] items
    with nogil:
        while at < size and state == OPEN:
            byte = text[at]
            if first_line < 0 and byte > 32:
                first_line = line
            if byte == 34:
                at = string_end(text, at + 1)
                if at < size and text[at] == 10:
                    state = BROKEN
            elif byte in b"\r\n":
                text[at], line = 32, line + (byte == 10)
            elif byte in b"[{":
                depth += 1
            elif depth == 0 and byte in b",]":
                items.push_back(used)
                items.push_back(at)
                items.push_back(first_line)
                text[at], used, used_lines, first_line = 10, at + 1, line, -1
                state = OPEN if byte == c"," else CLOSED
            elif byte in b"]}":
                depth -= 1
                state = OPEN if depth >= 0 else BROKEN
            at += 1
    table = np.empty(items.size(), np.int64)
    cdef int64_t* out = i64(table)
    for at in range(<int64_t>items.size()):
        out[at] = items[at]
    return table.reshape(-1, 3).T.copy(), used, line if state == BROKEN else used_lines, state
