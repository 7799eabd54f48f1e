# Takes one string field out of JSON lines, and writes texts as JSON lines.
#
# The reader accepts only plain, valid JSON. On anything else (an error, a missing or repeated field, a lone
# surrogate, NaN, deep nesting) it gives up on the line, and Python's parser decides. It needs a line feed or a
# carriage return after each line, and sixteen readable bytes after the last.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

from bart_prep.base._kernel cimport HIGH_BITS, LOW_BITS, TextsView, i64, load8, put_utf8, texts_of, trailing_zeros, u8

import numpy as np


cdef enum:
    DEEPEST = 64
    OFF_PATH = -1
    QUOTE = 34
    BACKSLASH = 92

cdef struct Parser:
    const uint8_t* at
    uint8_t* out
    TextsView path
    bint any_value  # a number, true and false are taken as they are spelled, and any other value as empty
    bint found


cdef inline uint64_t special_bytes(uint64_t word) noexcept nogil:
    """The lowest bit set is in the first quote, backslash or control character."""
    cdef uint64_t quotes = word ^ LOW_BITS * QUOTE, slashes = word ^ LOW_BITS * BACKSLASH
    return ((quotes - LOW_BITS) | (slashes - LOW_BITS) | (word - LOW_BITS * 32)) & ~word & HIGH_BITS


cdef inline void skip_space(Parser* parser) noexcept nogil:
    while parser.at[0] == 32 or parser.at[0] == 9:
        parser.at += 1


cdef inline bint take(Parser* parser, uint8_t byte) noexcept nogil:
    skip_space(parser)
    if parser.at[0] != byte:
        return False
    parser.at += 1
    return True


cdef inline int hex4(const uint8_t* at) noexcept nogil:
    cdef int code = 0, i
    cdef uint8_t digit, letter, bad = 0
    for i in range(4):
        digit, letter = at[i] - 48, (at[i] | 32) - 97
        bad |= (digit > 9) & (letter > 5)
        code = code << 4 | ((at[i] & 15) + 9 * (at[i] >> 6))
    return -1 if bad else code


cdef uint8_t* read_string(Parser* parser) noexcept nogil:
    """Copies a string, from after its opening quote, to `parser.out`. Returns the copy's end, or NULL."""
    cdef const uint8_t* at = parser.at
    cdef uint8_t* out = parser.out
    cdef uint64_t special
    cdef int code, low, plain
    while True:
        special = special_bytes(load8(at))
        memcpy(out, at, 8)
        if not special:
            at, out = at + 8, out + 8
            continue
        plain = trailing_zeros(special) >> 3
        at, out = at + plain, out + plain
        while at[0] == BACKSLASH:
            if at[1] == c"u":
                code, at = hex4(at + 2), at + 6
                if 0xD800 <= code < 0xDC00 and at[0] == BACKSLASH and at[1] == c"u":
                    low, at = hex4(at + 2), at + 6
                    code = 0x10000 + ((code - 0xD800) << 10) + low - 0xDC00 if 0xDC00 <= low < 0xE000 else -1
                if code < 0 or 0xD800 <= code < 0xE000:
                    return NULL
                out += put_utf8(out, code)
            elif UNESCAPED[at[1]]:
                out[0] = UNESCAPED[at[1]]
                at, out = at + 2, out + 1
            else:
                return NULL
        if at[0] == QUOTE:
            parser.at = at + 1
            return out
        if at[0] < 32:
            return NULL


cdef inline bint read_digits(Parser* parser) noexcept nogil:
    cdef const uint8_t* start = parser.at
    while 48 <= parser.at[0] <= 57:
        parser.at += 1
    return parser.at != start


cdef bint read_number(Parser* parser) noexcept nogil:
    parser.at += parser.at[0] == c"-"
    if parser.at[0] == c"0":
        parser.at += 1
    elif not read_digits(parser):
        return False
    if parser.at[0] == c".":
        parser.at += 1
        if not read_digits(parser):
            return False
    if parser.at[0] not in b"eE":
        return True
    parser.at += 2 if parser.at[1] in b"+-" else 1
    return read_digits(parser)


cdef bint read_object(Parser* parser, int step, int depth) noexcept nogil:
    cdef uint8_t* end
    cdef int64_t size
    cdef bint wanted, met = False
    if take(parser, c"}"):
        return True
    while take(parser, QUOTE):
        end = read_string(parser)
        if end == NULL:
            return False
        size = end - parser.out
        wanted = step != OFF_PATH and size == parser.path.ends[step] - parser.path.starts[step]
        wanted = wanted and memcmp(parser.out, parser.path.data + parser.path.starts[step], size) == 0
        if (wanted and met) or not take(parser, c":"):
            return False
        met |= wanted
        if not read_value(parser, step + 1 if wanted else OFF_PATH, depth + 1):
            return False
        if not take(parser, c","):
            return take(parser, c"}")
    return False


cdef bint read_value(Parser* parser, int step, int depth) noexcept nogil:
    """`step` is how many keys of the path lead here. Only the wanted string advances `parser.out`."""
    cdef uint8_t* end
    if take(parser, QUOTE):
        end = read_string(parser)
        if end != NULL and step == parser.path.count:
            parser.out, parser.found = end, True
        return end != NULL
    cdef const uint8_t* start = parser.at
    if step == parser.path.count and parser.any_value:
        parser.found = read_value(parser, OFF_PATH, depth)
        if parser.found and start[0] not in b"n[{":
            memcpy(parser.out, start, parser.at - start)
            parser.out += parser.at - start
        return parser.found
    if step == parser.path.count or depth > DEEPEST:
        return False
    if take(parser, c"{"):
        return read_object(parser, step, depth)
    if take(parser, c"["):
        if take(parser, c"]"):
            return True
        while read_value(parser, OFF_PATH, depth + 1):
            if not take(parser, c","):
                return take(parser, c"]")
        return False
    if memcmp(parser.at, b"true", 4) == 0 or memcmp(parser.at, b"null", 4) == 0:
        parser.at += 4
    elif memcmp(parser.at, b"false", 5) == 0:
        parser.at += 5
    else:
        return read_number(parser)
    return True


def extract(lines, path, bint any_value=False):
    """Returns (data, starts, ends) of the field at `path`, a batch of keys, and a mask of the lines it gave up on.

    Those lines have an empty text.
    """
    cdef TextsView texts = texts_of(lines)
    data = np.empty(len(lines.data) + texts.count + 16, np.uint8)
    starts, ends = np.empty(texts.count, np.int64), np.empty(texts.count, np.int64)
    given_up = np.empty(texts.count, np.uint8)
    cdef uint8_t* base = u8(data)
    cdef int64_t* first = i64(starts)
    cdef int64_t* last = i64(ends)
    cdef uint8_t* failed = u8(given_up)
    cdef Parser parser = Parser(NULL, base, texts_of(path), any_value, False)
    cdef int64_t row
    with nogil:
        for row in range(texts.count):
            parser.at, parser.found, first[row] = texts.data + texts.starts[row], False, parser.out - base
            failed[row] = not (read_value(&parser, 0, 0) and parser.found)
            if not failed[row]:
                skip_space(&parser)
                failed[row] = parser.at != texts.data + texts.ends[row]
            last[row] = first[row] if failed[row] else parser.out - base
            base[last[row]] = 10
            parser.out = base + last[row] + 1
    return data[:parser.out - base], starts, ends, given_up.view(bool)


def as_json_lines(batch):
    """Returns each text as a line {"text": "..."}."""
    cdef TextsView texts = texts_of(batch)
    lines = np.empty(6 * int(batch.lengths.sum()) + 13 * texts.count + 8, np.uint8)
    cdef uint8_t* base = u8(lines)
    cdef uint8_t* out = base
    cdef const char* digits = b"0123456789abcdef"
    cdef int64_t row, at, end
    cdef uint32_t byte
    with nogil:
        for row in range(texts.count):
            memcpy(out, b'{"text": "', 10)
            out, at, end = out + 10, texts.starts[row], texts.ends[row]
            while at < end:
                byte = texts.data[at]
                if at + 8 <= end and not special_bytes(load8(texts.data + at)):
                    memcpy(out, texts.data + at, 8)
                    out, at = out + 8, at + 8
                elif ESCAPED[byte]:
                    out[0], out[1] = BACKSLASH, ESCAPED[byte]
                    out, at = out + 2, at + 1
                elif byte < 32:
                    memcpy(out, b"\\u00", 4)
                    out[4], out[5] = digits[byte >> 4], digits[byte & 15]
                    out, at = out + 6, at + 1
                else:
                    out[0] = byte
                    out, at = out + 1, at + 1
            memcpy(out, b'"}\n', 3)
            out += 3
    return lines[:out - base]


cdef uint8_t[256] ESCAPED, UNESCAPED
for letter, meaning in zip(b'"\\bfnrt', b'"\\\b\f\n\r\t'):
    ESCAPED[meaning], UNESCAPED[letter] = letter, meaning
UNESCAPED[ord("/")] = ord("/")
