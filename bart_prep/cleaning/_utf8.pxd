# Reading UTF-8 that the reader has already checked.

from libc.stdint cimport uint8_t, uint32_t


cdef inline uint32_t take_code(const uint8_t** at, const uint8_t* end) noexcept nogil:
    """The code point at `at[0]`, which moves past it. Broken text gives wrong codes, but is never read beyond `end`."""
    cdef const uint8_t* text = at[0]
    cdef uint32_t lead = text[0]
    if lead >= 0xC0:
        if lead < 0xE0:
            if text + 2 <= end:
                at[0] += 2
                return (lead & 0x1F) << 6 | (text[1] & 0x3F)
        elif lead < 0xF0:
            if text + 3 <= end:
                at[0] += 3
                return (lead & 0xF) << 12 | (text[1] & 0x3F) << 6 | (text[2] & 0x3F)
        elif text + 4 <= end:
            at[0] += 4
            return (lead & 7) << 18 | (text[1] & 0x3F) << 12 | (text[2] & 0x3F) << 6 | (text[3] & 0x3F)
    at[0] += 1
    return lead & 0x7F
