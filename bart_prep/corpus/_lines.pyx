# Finds lines, and sorts out those that need a closer look. What is wrong with one is for `parsing.py` to say.
#
# A text is SUSPECT if it is not UTF-8 or holds a NUL, BLANK if it is all white space, and otherwise GOOD.

from libc.math cimport sqrt
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memchr, memcmp, memcpy, memset
from libcpp.vector cimport vector

from bart_prep.base._kernel cimport SPREAD_A, TextsView, i64, texts_of, u8, white_size

import numpy as np


cpdef enum:
    GOOD = 0
    BLANK = 1
    SUSPECT = 2


END_OF_TEXT = b"<|endoftext|>"


cdef enum:
    COMPARED_BYTES = 1000  # of a line
    MOST_COMPARED = 200  # blank lines in a batch


def join_with_padding(parts):
    """Returns the parts as one array, with sixteen line feeds beyond its end for the kernels to run into."""
    data = np.concatenate([np.frombuffer(part, np.uint8) for part in (*parts, b"\n" * 16)])
    return data[:len(data) - 16]


def split_lines(data, bint strip_cr):
    """Returns (starts, ends) of the lines, without their line ends. The last one needs no line feed."""
    cdef const uint8_t* text = u8(data)
    cdef const uint8_t* found
    cdef int64_t size = len(data), at = 0, row
    cdef vector[int64_t] feeds
    with nogil:
        while at < size:
            found = <const uint8_t*>memchr(text + at, 10, size - at)
            feeds.push_back(size if found == NULL else found - text)
            at = feeds.back() + 1
    starts, ends = np.empty(feeds.size(), np.int64), np.empty(feeds.size(), np.int64)
    cdef int64_t* first = i64(starts)
    cdef int64_t* last = i64(ends)
    with nogil:
        at = 0
        for row in range(<int64_t>feeds.size()):
            first[row], last[row] = at, feeds[row] - (strip_cr and feeds[row] > at and text[feeds[row] - 1] == 13)
            at = feeds[row] + 1
    return starts, ends


cdef uint8_t any_fault(const uint8_t* text, int64_t size) noexcept nogil:
    """Checks each byte against the three before it, which must be readable. It has no branch, so it vectorizes."""
    cdef uint8_t fault = 0, byte, before, follows, expected
    cdef int64_t at
    for at in range(size):
        byte, before = text[at], text[at - 1]
        follows = (byte & 0xC0) == 0x80
        expected = (before >= 0xC0) | (text[at - 2] >= 0xE0) | (text[at - 3] >= 0xF0)
        fault |= (follows ^ expected) | (<uint8_t>(byte - 1) >= 0xF4) | ((byte & 0xFE) == 0xC0)
        # Too long a form, a surrogate, or beyond U+10FFFF.
        fault |= ((before == 0xE0) & (byte < 0xA0)) | ((before == 0xED) & (byte >= 0xA0))
        fault |= ((before == 0xF0) & (byte < 0x90)) | ((before == 0xF4) & (byte >= 0x90))
    return fault


cdef bint beyond_ascii(const uint8_t* text, int64_t size) noexcept nogil:
    """Whether any byte is a NUL or is not ASCII."""
    cdef uint8_t bits = 0
    cdef int64_t at
    for at in range(size):
        bits |= text[at] | <uint8_t>(text[at] - 1)
    return bits >= 0x80


cdef bint is_suspect(const uint8_t* text, int64_t size) noexcept nogil:
    """Whether the text is not UTF-8, or holds a NUL."""
    cdef uint8_t[7] edge
    cdef int64_t few = min(size, <int64_t>3)
    memset(edge, 32, 7)
    memcpy(edge + 3, text, few)
    if any_fault(edge + 3, few):
        return True
    memcpy(edge + 3, text + size - few, few)
    if any_fault(edge + 3 + few, 1):
        return True
    cdef int64_t at, length
    for at in range(3, size, 1024):
        length = min(<int64_t>1024, size - at)
        if beyond_ascii(text + at - 3, length + 3) and any_fault(text + at, length):
            return True
    return False


cdef bint is_blank(const uint8_t* text, int64_t size) noexcept nogil:
    cdef int64_t at = 0
    while at < size and white_size(text + at):
        at += white_size(text + at)
    return at == size


def is_clean_utf8(data):
    """Whether the bytes are UTF-8 with no NUL. One look at a whole block is quicker than one at each line."""
    cdef const uint8_t* text = u8(data)
    cdef int64_t size = len(data)
    cdef bint suspect
    with nogil:
        suspect = is_suspect(text, size)
    return not suspect


def classify_texts(batch, bint known_valid):
    """Returns GOOD, BLANK or SUSPECT for each text. `known_valid` says that all are known to be UTF-8 with no NUL."""
    cdef TextsView texts = texts_of(batch)
    verdicts = np.empty(texts.count, np.uint8)
    cdef uint8_t* out = u8(verdicts)
    cdef int64_t row, size
    with nogil:
        for row in range(texts.count):
            size = texts.ends[row] - texts.starts[row]
            if not known_valid and is_suspect(texts.data + texts.starts[row], size):
                out[row] = SUSPECT
            else:
                out[row] = BLANK if is_blank(texts.data + texts.starts[row], size) else GOOD
    return verdicts


def all_filled(batch):
    """Whether no text is blank."""
    cdef TextsView texts = texts_of(batch)
    cdef int64_t row
    for row in range(texts.count):
        if is_blank(texts.data + texts.starts[row], texts.ends[row] - texts.starts[row]):
            return False
    return True


def find_end_marks(batch):
    """Returns the rows of the lines that hold nothing but END_OF_TEXT and white space."""
    cdef TextsView texts = texts_of(batch)
    cdef bytes mark_bytes = END_OF_TEXT
    cdef const char* mark = mark_bytes
    cdef int64_t row, at, end, size = len(END_OF_TEXT)
    rows = []
    for row in range(texts.count):
        at, end = texts.starts[row], texts.ends[row]
        while at < end and white_size(texts.data + at):
            at += white_size(texts.data + at)
        if at + size <= end and texts.data[at] == mark[0] and memcmp(texts.data + at, mark, size) == 0:
            if is_blank(texts.data + at + size, end - at - size):
                rows.append(row)
    return np.array(rows, np.int64)


cdef double likeness(TextsView* texts, int64_t row, int64_t other, uint64_t* table) noexcept nogil:
    """How many runs of six bytes two texts share near their starts, from 0 to 1. Runs need no spaces between words.

    The runs are salted with the first text's row, so the table never has to be cleared.
    """
    cdef int64_t[2] rows = [row, other]
    cdef int64_t side, at, runs, pairs = 1, shared = 0
    cdef uint64_t run, key
    for side in range(2):
        runs = min(texts.ends[rows[side]] - texts.starts[rows[side]], <int64_t>COMPARED_BYTES)
        pairs *= runs
        run = 0
        for at in range(runs):
            run = (run << 8 | texts.data[texts.starts[rows[side]] + at] | 0x20) & 0xFFFFFFFFFFFFULL  # in lower case
            key = (run ^ <uint64_t>(row + 1) << 48) * SPREAD_A
            if side == 0:
                table[key >> 52] = key
            elif table[key >> 52] == key:
                table[key >> 52] = 0
                shared += 1
    return sqrt(shared / sqrt(pairs))  # the root keeps a few near copies from outweighing all else


def measure_groups(batch):
    """Measures the groups of lines between blank lines. Returns the fields of `Evidence`, from `lines` on."""
    cdef TextsView texts = texts_of(batch)
    cdef vector[int64_t] rows  # of the lines with text
    cdef vector[uint64_t] table
    cdef int64_t at, size = 0, squares = 0, gaps = 0, compared = 0, sides
    cdef double within, drop, drops = 0, squared_drops = 0
    for at in range(texts.count):
        if not is_blank(texts.data + texts.starts[at], texts.ends[at] - texts.starts[at]):
            rows.push_back(at)
    cdef int64_t count = rows.size()
    for at in range(count):
        size += 1
        if at + 1 < count and rows[at + 1] == rows[at] + 1:
            continue
        squares += size * size
        if at + 1 < count:
            gaps += 1
            table.resize(4096)
            within = sides = 0
            if size > 1 and compared < MOST_COMPARED:
                within += likeness(&texts, rows[at] - 1, rows[at], table.data())
                sides += 1
            if at + 2 < count and rows[at + 2] == rows[at + 1] + 1 and compared < MOST_COMPARED:
                within += likeness(&texts, rows[at + 1], rows[at + 2], table.data())
                sides += 1
            if sides:
                drop = within / sides - likeness(&texts, rows[at], rows[at + 1], table.data())
                compared += 1
                drops += drop
                squared_drops += drop * drop
        size = 0
    return count, gaps, squares, compared, drops, squared_drops
