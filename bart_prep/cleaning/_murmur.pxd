# MurmurHash3's 128-bit hash for 64-bit machines. A package could only be called with the GIL, and with a Python object
# for each text. The hashes are kept in temporary files alone.

from libc.stdint cimport int64_t, uint8_t, uint64_t

from bart_prep.base._kernel cimport load8


cdef extern from *:
    const uint64_t FACTOR_1 "0x87C37B91114253D5ULL"
    const uint64_t FACTOR_2 "0x4CF5AD432745937FULL"

cdef enum:
    SEED = 42  # with a seed of up to 8, the two halves are related for texts of that length

cdef struct Hash:
    uint64_t first
    uint64_t second


cdef inline Hash murmur_128(const uint8_t* text, int64_t size) noexcept nogil:
    cdef uint64_t first = SEED, second = SEED
    cdef uint64_t[2] tail = [0, 0]
    cdef int64_t at
    for at in range(0, size - 15, 16):
        first = (rotate(first ^ rotate(load8(text + at) * FACTOR_1, 31) * FACTOR_2, 27) + second) * 5 + 0x52DCE729
        second = (rotate(second ^ rotate(load8(text + at + 8) * FACTOR_2, 33) * FACTOR_1, 31) + first) * 5 + 0x38495AB5
    for at in range(size & 15):
        tail[at >> 3] |= <uint64_t>text[(size & ~15) + at] << 8 * (at & 7)
    second ^= rotate(tail[1] * FACTOR_2, 33) * FACTOR_1 ^ size
    first = (first ^ rotate(tail[0] * FACTOR_1, 31) * FACTOR_2 ^ size) + second
    first, second = avalanche(first), avalanche(first + second)
    return Hash(first + second, first + 2 * second)


cdef inline uint64_t rotate(uint64_t word, int bits) noexcept nogil:
    return word << bits | word >> 64 - bits


cdef inline uint64_t avalanche(uint64_t state) noexcept nogil:
    state = (state ^ state >> 33) * 0xFF51AFD7ED558CCDULL
    state = (state ^ state >> 33) * 0xC4CEB9FE1A85EC53ULL
    return state ^ state >> 33
