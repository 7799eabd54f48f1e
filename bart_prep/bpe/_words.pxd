# Words as keys of the counter's and the encoder's hash tables.
#
# A word of under 16 bytes is its own key: its bytes, padded with zeros, with its length in the last byte.
# A longer word's key is its hash and its length, so a table must compare the bytes too. `high` is never 0.

from libc.stdint cimport int64_t, uint8_t, uint64_t

from bart_prep.base._kernel cimport SPREAD_A, SPREAD_B, fold_product, hash_bytes, load8


cdef extern from * nogil:
    """
    static const uint64_t KEPT_BYTES[24] = {
        0, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xFFFF, 0xFFFFFF, 0xFFFFFFFF, 0xFFFFFFFFFF, 0xFFFFFFFFFFFF, 0xFFFFFFFFFFFFFF,
        ~0ULL, ~0ULL, ~0ULL, ~0ULL, ~0ULL, ~0ULL, ~0ULL, ~0ULL};
    """
    const uint64_t[24] KEPT_BYTES  # entry 8 + n keeps the first n bytes of eight


cdef enum:
    LONG = 16
    LOOK_AHEAD = 16  # words between asking for a slot's memory and using it

cdef struct Key:
    uint64_t low
    uint64_t high
    uint64_t hash


cdef inline uint64_t hash_key(uint64_t low, uint64_t high) noexcept nogil:
    return fold_product(low ^ SPREAD_A, high ^ SPREAD_B) * SPREAD_A


cdef inline void make_key(Key* key, const uint8_t* word, int64_t size) noexcept nogil:
    """Sixteen bytes must be readable at `word`."""
    if size < LONG:
        key.low = load8(word) & KEPT_BYTES[size + 8]
        key.high = (load8(word + 8) & KEPT_BYTES[size]) | <uint64_t>size << 56
    else:
        key.low = hash_bytes(word, size, 0)
        key.high = <uint64_t>LONG << 56 | size
    key.hash = hash_key(key.low, key.high)
