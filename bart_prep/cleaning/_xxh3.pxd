# XXH3's 128-bit hash with seed 0, as the `xxhash` package computes it. That package can only be called with the GIL
# and a Python object for each text.
#
# The algorithm has a path for each range of sizes: up to 16 bytes, up to 240, and longer. All of them mix the text with
# parts of a fixed 192-byte secret.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from bart_prep.base._kernel cimport fold_product, load8


cdef extern from * nogil:
    """
    static const uint64_t XXH3_SECRET[24] = {
        0xBE4BA423396CFEB8, 0x1CAD21F72C81017C, 0xDB979083E96DD4DE, 0x1F67B3B7A4A44072,
        0x78E5C0CC4EE679CB, 0x2172FFCC7DD05A82, 0x8E2443F7744608B8, 0x4C263A81E69035E0,
        0xCB00C391BB52283C, 0xA32E531B8B65D088, 0x4EF90DA297486471, 0xD8ACDEA946EF1938,
        0x3F349CE33F76FAA8, 0x1D4F0BC7C7BBDCF9, 0x3159B4CD4BE0518A, 0x647378D9C97E9FC8,
        0xC3EBD33483ACC5EA, 0xEB6313FAFFA081C5, 0x49DAF0B751DD0D17, 0x9E68D429265516D3,
        0xFCA1477D58BE162B, 0xCE31D07AD1B8F88F, 0x280416958F3ACB45, 0x7E404BBBCAFBD7AF,
    };
    static inline uint64_t high_product(uint64_t a, uint64_t b) { return (__uint128_t)a * b >> 64; }
    """
    const uint8_t* SECRET "((const uint8_t*)XXH3_SECRET)"
    uint64_t high_product(uint64_t a, uint64_t b)
    uint32_t swap4 "__builtin_bswap32"(uint32_t word)
    uint64_t swap8 "__builtin_bswap64"(uint64_t word)
    const uint64_t SMALL_1 "0x9E3779B1ULL"
    const uint64_t SMALL_2 "0x85EBCA77ULL"
    const uint64_t SMALL_3 "0xC2B2AE3DULL"
    const uint64_t PRIME_1 "0x9E3779B185EBCA87ULL"
    const uint64_t PRIME_2 "0xC2B2AE3D27D4EB4FULL"
    const uint64_t PRIME_3 "0x165667B19E3779F9ULL"
    const uint64_t PRIME_4 "0x85EBCA77C2B2AE63ULL"
    const uint64_t PRIME_5 "0x27D4EB2F165667C5ULL"
    const uint64_t MIX_1 "0x165667919E3779F9ULL"
    const uint64_t MIX_2 "0x9FB21C651E98DF25ULL"


cdef struct Hash:
    uint64_t high
    uint64_t low


cdef inline Hash xxh3_128(const uint8_t* text, uint64_t size) noexcept nogil:
    if size > 240:
        return hash_long(text, size)
    if size > 16:
        return hash_medium(text, size)
    if size > 8:
        return hash_9_to_16(text, size)
    if size > 3:
        return hash_4_to_8(text, size)
    if size == 0:
        return Hash(avalanche_64(secret_pair(80)), avalanche_64(secret_pair(64)))
    cdef uint32_t word = text[size - 1] | size << 8 | <uint32_t>text[0] << 16 | <uint32_t>text[size >> 1] << 24
    cdef uint32_t turned = swap4(word) << 13 | swap4(word) >> 19
    return Hash(
        avalanche_64(turned ^ load4(SECRET + 8) ^ load4(SECRET + 12)),
        avalanche_64(word ^ load4(SECRET) ^ load4(SECRET + 4)),
    )


cdef inline Hash hash_4_to_8(const uint8_t* text, uint64_t size) noexcept nogil:
    cdef uint64_t keyed = (load4(text) | load4(text + size - 4) << 32) ^ secret_pair(16)
    cdef uint64_t low = keyed * (PRIME_1 + 4 * size)
    cdef uint64_t high = high_product(keyed, PRIME_1 + 4 * size) + (low << 1)
    low ^= high >> 3
    low = (low ^ low >> 35) * MIX_2
    return Hash(avalanche(high), low ^ low >> 28)


cdef inline Hash hash_9_to_16(const uint8_t* text, uint64_t size) noexcept nogil:
    cdef uint64_t last = load8(text + size - 8)
    cdef uint64_t keyed = load8(text) ^ last ^ secret_pair(32)
    last ^= secret_pair(48)
    cdef uint64_t high = high_product(keyed, PRIME_1) + last + <uint32_t>last * (SMALL_2 - 1)
    cdef uint64_t low = (keyed * PRIME_1 + ((size - 1) << 54)) ^ swap8(high)
    return Hash(avalanche(high_product(low, PRIME_2) + high * PRIME_2), avalanche(low * PRIME_2))


cdef inline Hash hash_medium(const uint8_t* text, uint64_t size) noexcept nogil:
    cdef Hash state = Hash(0, size * PRIME_1)
    cdef int64_t step
    if size <= 128:
        for step in range(<int64_t>(size - 1) // 32, -1, -1):
            state = mix_32(state, text + 16 * step, text + size - 16 * (step + 1), 32 * step)
    else:
        for step in range(4):
            state = mix_32(state, text + 32 * step, text + 32 * step + 16, 32 * step)
        state = Hash(avalanche(state.high), avalanche(state.low))
        for step in range(4, <int64_t>size // 32):
            state = mix_32(state, text + 32 * step, text + 32 * step + 16, 32 * step - 125)
        state = mix_32(state, text + size - 16, text + size - 32, 103)
    return Hash(
        -avalanche(state.low * PRIME_1 + state.high * PRIME_4 + size * PRIME_2), avalanche(state.low + state.high)
    )


cdef inline Hash hash_long(const uint8_t* text, uint64_t size) noexcept nogil:
    cdef uint64_t[8] lanes = [SMALL_3, PRIME_1, PRIME_2, PRIME_3, PRIME_4, SMALL_2, PRIME_5, SMALL_1]
    cdef uint64_t stripe, lane
    for stripe in range((size - 1) // 64):
        add_stripe(lanes, text + 64 * stripe, 8 * (stripe % 16))
        if stripe % 16 == 15:
            for lane in range(8):
                lanes[lane] = (lanes[lane] ^ lanes[lane] >> 47 ^ load8(SECRET + 128 + 8 * lane)) * SMALL_1
    add_stripe(lanes, text + size - 64, 121)
    cdef Hash state = Hash(~(size * PRIME_2), size * PRIME_1)
    for lane in range(4):
        state.high += mix_16(<uint8_t*>(lanes + 2 * lane), 117 + 16 * lane)
        state.low += mix_16(<uint8_t*>(lanes + 2 * lane), 11 + 16 * lane)
    return Hash(avalanche(state.high), avalanche(state.low))


cdef inline void add_stripe(uint64_t* lanes, const uint8_t* text, int64_t key) noexcept nogil:
    cdef uint64_t keyed
    cdef int lane
    for lane in range(8):
        keyed = load8(text + 8 * lane) ^ load8(SECRET + key + 8 * lane)
        lanes[lane] += load8(text + 8 * (lane ^ 1)) + <uint32_t>keyed * (keyed >> 32)


cdef inline Hash mix_32(Hash state, const uint8_t* first, const uint8_t* second, int64_t key) noexcept nogil:
    return Hash(
        (state.high + mix_16(second, key + 16)) ^ (load8(first) + load8(first + 8)),
        (state.low + mix_16(first, key)) ^ (load8(second) + load8(second + 8)),
    )


cdef inline uint64_t mix_16(const uint8_t* text, int64_t key) noexcept nogil:
    return fold_product(load8(text) ^ load8(SECRET + key), load8(text + 8) ^ load8(SECRET + key + 8))


cdef inline uint64_t avalanche(uint64_t state) noexcept nogil:
    state = (state ^ state >> 37) * MIX_1
    return state ^ state >> 32


cdef inline uint64_t avalanche_64(uint64_t state) noexcept nogil:
    state = (state ^ state >> 33) * PRIME_2
    state = (state ^ state >> 29) * PRIME_3
    return state ^ state >> 32


cdef inline uint64_t secret_pair(int64_t key) noexcept nogil:
    return load8(SECRET + key) ^ load8(SECRET + key + 8)


cdef inline uint64_t load4(const uint8_t* at) noexcept nogil:
    cdef uint32_t word
    memcpy(&word, at, 4)
    return word
