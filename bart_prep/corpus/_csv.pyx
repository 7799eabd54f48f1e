# Splits CSV into rows, and copies out the cells of the wanted columns without their quotes.
#
# The text is whole lines. A quote is special only at the start of a cell, where "a ""b""" is the cell: a "b".
# A row whose quotes are wrong is taken to end with its first line, so that it cannot swallow the rows after it.
# Where it is not known whether the file quotes (IF_NEEDED), quotes count only if the row makes no sense without that.
#
# Each row gives a record of int64: its verdict, its first byte, its first line, its number of cells, and then the
# start and the end of each wanted cell in the copy.

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memchr, memcpy
from libcpp.vector cimport vector

from bart_prep.base._kernel cimport i64, u8

import numpy as np


cpdef enum:
    FILLED = 0
    EMPTY = 1
    WRONG_WIDTH = 2
    STRAY_QUOTE = 3
    OPEN_QUOTE = 4

cpdef enum:
    NEVER = 0
    ALWAYS = 1
    IF_NEEDED = 2

cdef enum:
    QUOTE = 34
    LINES_AHEAD = 3

cdef struct Scanner:
    const uint8_t* at
    const uint8_t* end
    const uint8_t* row_start
    const uint8_t* line_end  # of the line that `at` is in
    int64_t line
    uint8_t* out
    uint8_t delimiter
    uint8_t terminator
    int quoting
    bint spaced
    bint final
    int64_t named  # the columns up to the last that has a name
    int64_t width


cdef inline const uint8_t* find(const uint8_t* at, const uint8_t* end, uint8_t byte) noexcept nogil:
    cdef const uint8_t* found = <const uint8_t*>memchr(at, byte, end - at)
    return end if found == NULL else found


cdef inline void take(Scanner* scanner, const uint8_t* end, bint wanted) noexcept nogil:
    if wanted:
        memcpy(scanner.out, scanner.at, end - scanner.at)
        scanner.out += end - scanner.at


cdef inline bint has_text(const uint8_t* at, const uint8_t* end) noexcept nogil:
    while at < end and at[0] in b" \t\r":
        at += 1
    return at < end


cdef int read_quoted(Scanner* scanner, bint wanted) noexcept nogil:
    """From the opening quote to the delimiter or the line's end."""
    cdef const uint8_t* start = scanner.at + 1
    cdef const uint8_t* quote
    scanner.at = start
    while True:
        quote = find(scanner.at, scanner.end, QUOTE)
        if quote == scanner.end:
            return OPEN_QUOTE
        take(scanner, quote + (quote[1] == QUOTE), wanted)
        scanner.at = quote + 1 + (quote[1] == QUOTE)
        if quote[1] != QUOTE:
            break
    while scanner.line_end < scanner.at:
        scanner.line_end = find(scanner.line_end + 1, scanner.end, scanner.terminator)
        scanner.line += 1
    while scanner.at < scanner.line_end and scanner.at[0] in b" \r":
        scanner.at += 1
    if scanner.at < scanner.line_end and scanner.at[0] != scanner.delimiter:
        return STRAY_QUOTE
    return FILLED if has_text(start, quote) else EMPTY


cdef bint is_row(const Scanner* scanner, const uint8_t* at, const uint8_t* end) noexcept nogil:
    """Whether the line has the table's number of cells, if its quotes are only text."""
    cdef int64_t cells = 1
    while at < end:
        cells += at[0] == scanner.delimiter
        at += 1
    return scanner.named <= cells <= scanner.width


cdef bint needs_quotes(const Scanner* scanner) noexcept nogil:
    """Whether the cell's quotes hold doubled ones, or else delimiters or line ends that do not make rows."""
    cdef Scanner ahead = scanner[0]
    cdef int verdict = read_quoted(&ahead, False), lines = 0
    if verdict == STRAY_QUOTE or (verdict == OPEN_QUOTE and scanner.final):
        return False
    if not is_row(scanner, scanner.row_start, scanner.line_end):
        return True
    cdef const uint8_t* at = scanner.line_end + 1
    cdef const uint8_t* end
    if verdict != OPEN_QUOTE and ahead.line == scanner.line:
        at = find(scanner.at + 1, scanner.end, QUOTE)
        return at == scanner.at + 1 or at[1] == QUOTE
    while lines < LINES_AHEAD and at < (scanner.end if verdict == OPEN_QUOTE else ahead.line_end):
        end = find(at, scanner.end, scanner.terminator)
        if has_text(at, end) and is_row(scanner, at, end):
            return False
        lines, at = lines + has_text(at, end), end + 1
    return True


cdef int read_cell(Scanner* scanner, bint wanted) noexcept nogil:
    while scanner.spaced and scanner.at[0] == 32:
        scanner.at += 1
    if scanner.at[0] == QUOTE and scanner.quoting and (scanner.quoting == ALWAYS or needs_quotes(scanner)):
        return read_quoted(scanner, wanted)
    cdef const uint8_t* start = scanner.at
    cdef const uint8_t* stop = find(start, scanner.line_end, scanner.delimiter)
    cdef const uint8_t* end = stop
    while stop == scanner.line_end and end > start and (end - 1)[0] == 13:
        end -= 1
    take(scanner, end, wanted)
    scanner.at = stop
    return FILLED if has_text(start, end) else EMPTY


cdef int read_row(Scanner* scanner, const int64_t* slots, const uint8_t* copy, int64_t* record) noexcept nogil:
    """Empty cells beyond the named columns do no harm. A row with text there must be as wide as the header."""
    cdef int verdict = EMPTY, cell
    cdef int64_t column = 0, filled = 0, slot, start
    while True:
        slot, start = slots[column] if column < scanner.named else -1, scanner.out - copy
        cell = read_cell(scanner, slot >= 0)
        if cell > EMPTY:
            return cell
        if slot >= 0:
            record[4 + 2 * slot], record[5 + 2 * slot] = start, scanner.out - copy
        column += 1
        if cell == FILLED:
            verdict, filled = FILLED, column
        if scanner.at == scanner.line_end:
            record[3] = column
            if column < scanner.named or (filled > scanner.named and column != scanner.width):
                return WRONG_WIDTH if verdict == FILLED else EMPTY
            return verdict
        scanner.at += 1


def split_rows(data, slots, int64_t width, uint8_t delimiter, uint8_t terminator, int quoting, bint spaced, bint final):
    """(the copy, the records, the bytes used, the lines used). Unless this is `final`, a quote may be closed later.

    `slots` has each named column's place among the wanted ones, or -1. `width` counts unnamed last columns too.
    """
    if len(data) and data[len(data) - 1] != terminator:
        raise ValueError("the text must end with a line end")
    copy = np.empty(len(data) + 1, np.uint8)
    cdef const uint8_t* text = u8(data)
    cdef uint8_t* base = u8(copy)
    cdef const int64_t* places = i64(slots)
    cdef int64_t length = len(data), size = 4 + 2 * (max(slots) + 1)
    cdef Scanner scanner = Scanner(
        text, text + length, text, text, 0, base, delimiter, terminator, quoting, spaced, final, len(slots), width
    )
    cdef Scanner before
    cdef vector[int64_t] records
    cdef int64_t* record
    with nogil:
        while scanner.at < scanner.end:
            scanner.row_start, scanner.line_end = scanner.at, find(scanner.at, scanner.end, terminator)
            before = scanner
            records.resize(records.size() + size)
            record = &records[records.size() - size]
            record[1], record[2] = scanner.at - text, scanner.line
            record[0] = read_row(&scanner, places, base, record)
            if record[0] >= STRAY_QUOTE:
                scanner = before
                if record[0] == OPEN_QUOTE and not final:
                    records.resize(records.size() - size)
                    break
            scanner.at, scanner.line = scanner.line_end + 1, scanner.line + 1
    table = np.empty(records.size(), np.int64)
    if records.size():
        memcpy(i64(table), records.data(), 8 * records.size())
    table = table.reshape(-1, size)
    table[table[:, 0] >= WRONG_WIDTH, 4:] = 0
    return copy[:scanner.out - base], table, scanner.at - text, scanner.line
