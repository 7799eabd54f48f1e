# Joins the lines of each text, as a reader of the printed page would. White space around a line goes.
#
#   "A well-\n  known\nbook.\n\nMore."  gives  "A well-known book. More."
#   and, with paragraphs,                   "A well-known book.\nMore."
#
# The texts are valid UTF-8, and what is put between two lines is never longer than the line feed that was there.

from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.string cimport memchr, memcpy

from bart_prep.base._kernel cimport Texts, i64, texts_of, u8, white_size

import numpy as np


cdef enum:
    WIDEST = 200  # characters; a longer line was never wrapped, and is a paragraph


cdef inline const uint8_t* step_back(const uint8_t* start, const uint8_t* at) noexcept nogil:
    at -= 1
    while at > start and at[0] & 0xC0 == 0x80:
        at -= 1
    return at


cdef inline uint32_t code_at(const uint8_t* at) noexcept nogil:
    cdef int size = 1 + (at[0] >= 0xC0) + (at[0] >= 0xE0) + (at[0] >= 0xF0), place
    cdef uint32_t code = at[0] if size == 1 else at[0] & (0x7F >> size)
    for place in range(1, size):
        code = code << 6 | (at[place] & 0x3F)
    return code


cdef inline bint is_wide_punctuation(uint32_t code) noexcept nogil:
    return 0x3001 <= code <= 0x301F or code in (0xFF01, 0xFF09, 0xFF0C, 0xFF0E, 0xFF1A, 0xFF1B, 0xFF1F)


cdef inline bint takes_no_spaces(uint32_t code) noexcept nogil:
    """Thai, Lao, Tibetan, Burmese, Khmer, Chinese and Japanese. Korean has spaces."""
    if code < 0x2E80:
        return 0xE00 <= code <= 0x109F or 0x1780 <= code <= 0x17FF
    if code <= 0x9FFF:
        return not 0x3130 <= code <= 0x318F
    return 0xF900 <= code <= 0xFAFF or 0xFE30 <= code <= 0xFE4F or 0xFF00 <= code <= 0xFF9F or code >= 0x20000


cdef inline bint is_shared(uint32_t code) noexcept nogil:
    """Quotation marks, dashes and dots, which all scripts use."""
    return 0x2014 <= code <= 0x2027


cdef bint needs_space(const uint8_t* start, const uint8_t* end, uint32_t following, bint wrapped) noexcept nogil:
    """Whether a space belongs between the line from `start` to `end` and the character after it."""
    end = step_back(start, end)
    cdef uint32_t last = code_at(end)
    if is_wide_punctuation(last):
        return False
    if not wrapped:
        return True
    if last in (0x2D, 0xAD, 0x2010):  # a hyphen, unless it stands alone as a dash
        while end > start and end[0] == 0x2D:
            end = step_back(start, end)
        return end[0] == 0x2D or white_size(end) > 0
    if takes_no_spaces(last):
        return not (takes_no_spaces(following) or is_shared(following))
    return not (is_shared(last) and takes_no_spaces(following))


cdef inline bint is_long(const uint8_t* start, const uint8_t* end) noexcept nogil:
    cdef int64_t characters = 0
    while end - start + characters > WIDEST >= characters:
        characters += start[0] & 0xC0 != 0x80
        start += 1
    return characters > WIDEST


cdef uint8_t* join_one(
    const uint8_t* at, const uint8_t* end, uint8_t* out, bint wrapped, bint paragraphs
) noexcept nogil:
    cdef const uint8_t* before = NULL  # the last line that had text
    cdef const uint8_t* before_end = NULL
    cdef const uint8_t* line
    cdef const uint8_t* stop
    cdef const uint8_t* feed
    cdef bint gap = False, was_indented = False, indented
    while at < end:
        feed = <const uint8_t*>memchr(at, 10, end - at)
        line, stop = at, end if feed == NULL else feed
        while line < stop and white_size(line):
            line += white_size(line)
        indented, at = line > at, stop + 1
        while stop > line and white_size(step_back(line, stop)):
            stop = step_back(line, stop)
        if line >= stop:
            gap = True
            continue
        if before != NULL:
            # An indent after the end of a sentence begins a paragraph too.
            gap |= indented and not was_indented and code_at(step_back(before, before_end)) in (
                0x21, 0x22, 0x2E, 0x3F, 0xBB, 0x201D, 0x3002, 0x300D, 0xFF01, 0xFF1F
            )
            if paragraphs and (gap or is_long(before, before_end) or is_long(line, stop)):
                out[0] = 10
                out += 1
            elif needs_space(before, before_end, code_at(line), wrapped):
                out[0] = 32
                out += 1
        memcpy(out, line, stop - line)
        out += stop - line
        before, before_end, gap, was_indented = line, stop, False, indented
    return out


def join_lines(batch, bint wrapped, bint paragraphs):
    """Returns (data, starts, ends) of the joined texts.

    Lines that were not `wrapped` end between words. With `paragraphs`, a line feed stays between paragraphs.
    """
    cdef Texts texts = texts_of(batch)
    cdef int64_t row, size = 16
    for row in range(texts.count):
        size += texts.ends[row] - texts.starts[row] + 1
    data = np.empty(size, np.uint8)
    starts, ends = np.empty(texts.count, np.int64), np.empty(texts.count, np.int64)
    cdef uint8_t* base = u8(data)
    cdef uint8_t* out = base
    cdef int64_t* first = i64(starts)
    cdef int64_t* last = i64(ends)
    with nogil:
        for row in range(texts.count):
            first[row] = out - base
            out = join_one(texts.data + texts.starts[row], texts.data + texts.ends[row], out, wrapped, paragraphs)
            last[row], out[0] = out - base, 10
            out += 1
    return data[:out - base], starts, ends
