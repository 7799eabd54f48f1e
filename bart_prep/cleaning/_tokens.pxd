# The tokens by which texts are compared: words, or single characters of a script without spaces.
#
#     "Don’t, Émile: 北京!"  ->  don  t  émile  北  京
#
# Case and Unicode form make no difference, and punctuation is white space. A token is a hash, whose lowest bit says
# whether it is a whole word. The tables are those of `characters.token_tables`.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libcpp.vector cimport vector

from bart_prep.base._kernel cimport SPREAD_A, SPREAD_B, fold_product, u8, u32
from bart_prep.cleaning._utf8 cimport take_code


cdef enum:  # the kinds of character
    IN_WORD = 0
    SEPARATOR = 1
    ALONE = 2
    INVISIBLE = 3


cdef struct Tables:
    const uint8_t* kinds
    const uint32_t* entries
    const uint32_t* parts
    uint64_t[128] ascii  # what each adds to a word's hash, or 0 if it is a separator


cdef struct Reading:
    uint64_t* tokens
    int64_t count
    uint64_t word  # the hash of the open word, or 0


cdef inline uint64_t mix(uint64_t value) noexcept nogil:
    return fold_product(value ^ SPREAD_B, SPREAD_A)


cdef inline Tables tables_of(arrays) except *:
    cdef Tables tables
    tables.kinds, tables.entries, tables.parts = u8(arrays[0]), u32(arrays[1]), u32(arrays[2])
    cdef uint64_t code
    for code in range(128):
        tables.ascii[code] = (code | 0x20) * SPREAD_A if tables.kinds[code] == IN_WORD else 0
    return tables


cdef inline void add_to_word(Reading* reading, uint64_t value) noexcept nogil:
    """A value of 0 ends the word. There is no branch, since words end where the processor cannot foresee it."""
    reading.tokens[reading.count] = reading.word | 1
    reading.count += (value == 0) & (reading.word != 0)
    reading.word = ((reading.word << 21 | reading.word >> 43) + value) & -<uint64_t>(value != 0)


cdef inline void add_code(Reading* reading, uint64_t code, const uint8_t* kinds) noexcept nogil:
    if kinds[code] == INVISIBLE:
        return
    add_to_word(reading, code * SPREAD_A * (kinds[code] == IN_WORD))
    if kinds[code] == ALONE:
        reading.tokens[reading.count] = code * SPREAD_A << 1
        reading.count += 1


cdef inline int64_t list_tokens(
    const uint8_t* at, const uint8_t* end, Tables* tables, vector[uint64_t]& tokens
) except -1 nogil:
    """Writes the text's tokens to the start of `tokens`, which only grows. Returns their number."""
    cdef Reading reading = Reading(NULL, 0, 0)
    cdef const uint8_t* stop
    cdef uint32_t code, entry, index
    while at < end:
        stop = min(at + 1024, end)
        if <int64_t>tokens.size() < reading.count + 4096:  # no byte folds to more than two tokens
            tokens.resize(2 * reading.count + 4096)
        reading.tokens = tokens.data()
        while at < stop:
            if at[0] < 0x80:
                add_to_word(&reading, tables.ascii[at[0]])
                at += 1
                continue
            code = take_code(&at, end)
            entry = tables.entries[code]
            if entry:
                for index in range(entry >> 8, (entry >> 8) + (entry & 0xFF)):
                    add_code(&reading, tables.parts[index] & 0xFFFFFF, tables.kinds)
            elif 0xAC00 <= code <= 0xD7A3:  # a Hangul syllable, which is taken apart
                code -= 0xAC00
                add_code(&reading, 0x1100 + code // 588, tables.kinds)
                add_code(&reading, 0x1161 + code % 588 // 28, tables.kinds)
                if code % 28:
                    add_code(&reading, 0x11A7 + code % 28, tables.kinds)
            else:
                add_code(&reading, code, tables.kinds)
    if reading.word:
        add_to_word(&reading, 0)
    return reading.count
