# Finds the lines that were wrapped at a margin, and joins them as a reader of the printed page would.
#
#   "It was a well-\nknown book.\n\n$ cd it\n$ make"  gives  "It was a well-known book.\n$ cd it\n$ make"
#
# A paragraph is the lines between blank lines, and has a margin of its own. A line is full if the next line's first
# word would bring it near that margin. A run is some full lines and the line after them. Widths are in columns.
# What is put between two lines is never longer than the line feed that was there.

from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.string cimport memchr, memcmp, memcpy
from libcpp.algorithm cimport nth_element
from libcpp.vector cimport vector

from bart_prep.base._kernel cimport TextsView, i64, texts_of, u8, white_size

import numpy as np


cdef extern from "Python.h" nogil:
    bint is_capital "Py_UNICODE_ISUPPER"(Py_UCS4 code)


cdef enum:
    NARROWEST_MARGIN = 30
    WIDEST_VERSE = 55  # lines of even width that are narrower may be a poem
    WIDEST_MARGIN = 200


cdef struct Line:
    const uint8_t* indent  # where the line begins
    const uint8_t* start  # where its text begins
    const uint8_t* end  # where its text ends
    int64_t width
    bint is_wrapped  # the next line goes on with it


cdef inline const uint8_t* step_back(const uint8_t* start, const uint8_t* at) noexcept nogil:
    at -= 1
    while at > start and at[0] & 0xC0 == 0x80:
        at -= 1
    return at


cdef inline Py_UCS4 code_at(const uint8_t* at, const uint8_t* end) noexcept nogil:
    cdef int64_t size = min(<int64_t>1 + (at[0] >= 0xC0) + (at[0] >= 0xE0) + (at[0] >= 0xF0), end - at), place
    cdef uint32_t code = at[0] if size == 1 else at[0] & (0x7F >> size)
    for place in range(1, size):
        code = code << 6 | (at[place] & 0x3F)
    return code


cdef inline int64_t width_of(const uint8_t* at, const uint8_t* end) noexcept nogil:
    """A character takes one column, and two in Chinese, Japanese and Korean. Very long lines are not told apart."""
    cdef uint32_t width = 0
    cdef int64_t place
    for place in range(min(end - at, <int64_t>8 * WIDEST_MARGIN)):
        width += (at[place] & 0xC0 != 0x80) + (at[place] >= 0xE3)
    return width


cdef inline Line trim(const uint8_t* at, const uint8_t* end) noexcept nogil:
    cdef Line line = Line(at, at, end, 0, False)
    while line.start < end and white_size(line.start):
        line.start = min(line.start + white_size(line.start), end)
    while line.end > line.start and white_size(step_back(line.start, line.end)):
        line.end = step_back(line.start, line.end)
    return line


cdef bint ends_sentence(Line line) noexcept nogil:
    """Whether the line ends with a full stop or the like, perhaps inside quotation marks or brackets."""
    cdef const uint8_t* at = line.end
    cdef Py_UCS4 code
    while at > line.start:
        at = step_back(line.start, at)
        code = code_at(at, line.end)
        if code not in "\"')]_*«»‘’“”」』）":
            return code in ".!?:…。！？：．।؟۔።։។။"
    return False


cdef inline bint takes_no_spaces(uint32_t code) noexcept nogil:
    """Thai, Lao, Tibetan, Burmese, Khmer, Chinese and Japanese. Korean has spaces."""
    if code < 0x2E80:
        return 0xE00 <= code <= 0x109F or 0x1780 <= code <= 0x17FF
    if code <= 0x9FFF:
        return not 0x3130 <= code <= 0x318F
    return 0xF900 <= code <= 0xFAFF or 0xFE30 <= code <= 0xFE4F or 0xFF00 <= code <= 0xFF9F or 0x20000 <= code


cdef bint needs_space(Line line, Line following) noexcept nogil:
    """Whether a space stood where the line was wrapped."""
    cdef const uint8_t* at = step_back(line.start, line.end)
    cdef Py_UCS4 last = code_at(at, line.end), first = code_at(following.start, following.end)
    if last in "-\xad\u2010":  # a hyphen, unless it stands alone as a dash
        while at > line.start and at[0] == 0x2D:
            at = step_back(line.start, at)
        return at[0] == 0x2D or white_size(at) > 0
    if 0x3001 <= last <= 0x301F or last in "！（），．：；？":
        return False
    if takes_no_spaces(last):  # all scripts share the dashes, quotation marks and dots from U+2014 on
        return not (takes_no_spaces(first) or 0x2014 <= first <= 0x2027)
    return not (0x2014 <= last <= 0x2027 and takes_no_spaces(first))


cdef inline bint opens_comment(Line line) noexcept nogil:
    return line.end - line.start > 2 and (memcmp(line.start, b"// ", 3) == 0 or memcmp(line.start, b"-- ", 3) == 0)


cdef bint is_full(Line line, Line following, int64_t margin) noexcept nogil:
    """Whether the line may have been wrapped. A comment or a row of a table was not, nor a line before a list item."""
    cdef const uint8_t* word_end = following.start
    while word_end < following.end and word_end[0] != 0x20 and word_end[0] < 0xE3:
        word_end += 1
    cdef int64_t word = width_of(following.start, word_end)
    cdef bint is_item = word == 1 and code_at(following.start, following.end) in "*+-•"
    cdef bint is_indented = following.start - following.indent > line.start - line.indent
    cdef bint is_number = word <= 3 and word_end > following.start and (word_end - 1)[0] in b".)"
    if is_item or line.start[0] in b"#$%;>|" or following.start[0] in b"#>|" or opens_comment(line):
        return False
    if (is_indented or is_number) and ends_sentence(line):
        return False
    return 5 * (line.width + 1 + word) >= 4 * margin and 4 * line.width <= 5 * margin


cdef int64_t mark_wrapped(vector[Line]& lines, vector[int64_t]& widths) noexcept nogil:
    """Marks the wrapped lines of a paragraph. Returns the bytes of the runs that can be nothing but wrapped prose.

    Such a run breaks inside a sentence, and ends with one. A script without full stops must fill a whole paragraph.
    """
    cdef int64_t count = lines.size(), row, first = 0, breaks, stops = 0, open_breaks = 0, sure_bytes = 0
    cdef bint is_closed, is_sure
    if count < 2:
        return 0
    widths.clear()
    for row in range(count):
        lines[row].width = width_of(lines[row].indent, lines[row].end)
        widths.push_back(lines[row].width)
    row = min(count * 4 // 5, count - 1 - (count > 3))  # one long address must not set the margin
    nth_element(widths.begin(), widths.begin() + row, widths.end())
    cdef int64_t margin = widths[row]
    if not NARROWEST_MARGIN <= margin <= WIDEST_MARGIN:
        return 0
    for row in range(count):
        if row + 1 < count and is_full(lines[row], lines[row + 1], margin):
            if ends_sentence(lines[row]):
                stops += 1
            else:
                open_breaks += not is_capital(code_at(lines[row + 1].start, lines[row + 1].end))
            continue
        breaks = row - first
        is_closed = ends_sentence(lines[row]) or (breaks == count - 1 >= 2 and 5 * lines[row].width < 4 * margin)
        is_sure = is_closed and 0 < breaks <= 3 * open_breaks and 2 * stops <= breaks
        if is_sure:
            sure_bytes += lines[row].end - lines[first].indent
        if is_sure or (margin > WIDEST_VERSE and (is_closed or open_breaks)):
            for first in range(first, row):
                lines[first].is_wrapped = True
        first = row + 1
        stops = open_breaks = 0
    return sure_bytes


cdef const uint8_t* read_paragraph(const uint8_t* at, const uint8_t* end, vector[Line]& lines) noexcept nogil:
    """Collects the lines up to the next blank one, and returns the place after that."""
    cdef const uint8_t* feed
    cdef Line line
    lines.clear()
    while at < end:
        feed = <const uint8_t*>memchr(at, 10, end - at)
        feed = end if feed == NULL else feed
        line = trim(at, feed)
        at = feed + 1
        if line.start == line.end:
            break
        lines.push_back(line)
    return at


cdef uint8_t* write_paragraph(vector[Line]& lines, uint8_t* out, bint trims) noexcept nogil:
    """Writes the lines, with a line feed after the last. With `trims`, they lose their indentation."""
    cdef const uint8_t* start
    cdef size_t row
    for row in range(lines.size()):
        start = lines[row].start if trims else lines[row].indent
        memcpy(out, start, lines[row].end - start)
        out += lines[row].end - start
        if not lines[row].is_wrapped or needs_space(lines[row], lines[row + 1]):
            out[0] = 32 if lines[row].is_wrapped else 10
            out += 1
    return out


def join_lines(batch, bint wrapped):
    """Returns (data, starts, ends) of the texts, without white space at the ends of lines or blank lines around them.

    If the text is `wrapped`, its wrapped lines are joined, and one line feed is left between paragraphs.
    """
    cdef TextsView texts = texts_of(batch)
    data = np.empty(batch.size + texts.count + 16, np.uint8)
    starts, ends = np.empty(texts.count, np.int64), np.empty(texts.count, np.int64)
    cdef uint8_t* base = u8(data)
    cdef uint8_t* out = base
    cdef int64_t* first = i64(starts)
    cdef int64_t* last = i64(ends)
    cdef const uint8_t* at
    cdef const uint8_t* end
    cdef vector[Line] lines
    cdef vector[int64_t] widths
    cdef int64_t row
    cdef bint is_prose = False
    with nogil:
        for row in range(texts.count):
            at, end = texts.data + texts.starts[row], texts.data + texts.ends[row]
            first[row] = last[row] = out - base
            while at < end:
                at = read_paragraph(at, end, lines)
                if wrapped:
                    mark_wrapped(lines, widths)
                    is_prose = lines.size() == 1 or any_wrapped(lines)
                if not lines.empty():
                    out = write_paragraph(lines, out, is_prose)
                    last[row] = out - 1 - base
                if not wrapped and at < end and last[row] > first[row]:  # the blank line stays
                    out[0] = 10
                    out += 1
    return data[:out - base], starts, ends


cdef inline bint any_wrapped(vector[Line]& lines) noexcept nogil:
    cdef size_t row
    for row in range(lines.size()):
        if lines[row].is_wrapped:
            return True
    return False


def count_wrapped_bytes(data):
    """Returns how many bytes of the text can be nothing but wrapped prose. `data` is from `join_with_padding`."""
    cdef const uint8_t* at = u8(data)
    cdef const uint8_t* end = at + <int64_t>len(data)
    cdef vector[Line] lines
    cdef vector[int64_t] widths
    cdef int64_t total = 0
    with nogil:
        while at < end:
            at = read_paragraph(at, end, lines)
            total += mark_wrapped(lines, widths)
    return total


def trim_lines(batch):
    """Returns (starts, ends) of the lines without white space around them, and whether each ends a sentence."""
    cdef TextsView texts = texts_of(batch)
    starts, ends = np.empty(texts.count, np.int64), np.empty(texts.count, np.int64)
    stops = np.empty(texts.count, np.uint8)
    cdef int64_t* first = i64(starts)
    cdef int64_t* last = i64(ends)
    cdef uint8_t* stop = u8(stops)
    cdef Line line
    cdef int64_t row
    with nogil:
        for row in range(texts.count):
            line = trim(texts.data + texts.starts[row], texts.data + texts.ends[row])
            first[row], last[row], stop[row] = line.start - texts.data, line.end - texts.data, ends_sentence(line)
    return starts, ends, stops.view(bool)
