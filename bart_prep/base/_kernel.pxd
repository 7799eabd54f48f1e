# What every kernel uses: pointers into NumPy arrays, a hash, large allocations, and a few processor instructions.
# Words are loaded from memory as they lie, so the kernels are for little-endian machines.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy


cdef extern from * nogil:
    """
    #include <cstdlib>
    #include <sys/mman.h>
    #include <unistd.h>
    static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "bart-prep needs a little-endian machine");

    static inline uint64_t fold_product(uint64_t a, uint64_t b) {
        __uint128_t product = (__uint128_t)a * b;
        return (uint64_t)product ^ (uint64_t)(product >> 64);
    }
    #ifdef __SANITIZE_ADDRESS__
    static inline void* map_zeros(size_t size) { return calloc(size, 1); }
    static inline void unmap(void* at, size_t) { free(at); }
    static inline void* shrink(void* at, size_t, size_t smaller) { return realloc(at, smaller); }
    #else
    static inline void* map_zeros(size_t size) {
        void* at = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (at == MAP_FAILED) return nullptr;
    #ifdef MADV_HUGEPAGE
        madvise(at, size, MADV_HUGEPAGE);  // tables read at random would otherwise wait on the TLB
    #endif
        return at;
    }
    static inline void unmap(void* at, size_t size) { if (at) munmap(at, size); }
    static inline void* shrink(void* at, size_t size, size_t smaller) {
        size_t page = sysconf(_SC_PAGESIZE), kept = (smaller + page - 1) / page * page;
        if (kept < size) munmap((char*)at + kept, size - kept);
        return at;
    }
    #endif
    """
    uint64_t fold_product(uint64_t a, uint64_t b)
    void* map_zeros(size_t size)
    void unmap(void* at, size_t size)
    void* shrink(void* at, size_t size, size_t smaller)
    void prefetch "__builtin_prefetch"(const void* at)
    int trailing_zeros "__builtin_ctzll"(uint64_t bits)
    const uint64_t HIGH_BITS "0x8080808080808080ULL"
    const uint64_t LOW_BITS "0x0101010101010101ULL"
    const uint64_t SPREAD_A "0x9E3779B97F4A7C15ULL"
    const uint64_t SPREAD_B "0xD6E8FEB86659FD93ULL"


# A TextBatch, valid while the batch lives.
cdef struct TextsView:
    const uint8_t* data
    const int64_t* starts
    const int64_t* ends
    int64_t count


# Each of these checks the array's type and that it is contiguous. An empty array gives NULL.
cdef inline uint8_t* u8(const uint8_t[::1] array) noexcept:
    return <uint8_t*>&array[0] if array.shape[0] else NULL


cdef inline uint32_t* u32(const uint32_t[::1] array) noexcept:
    return <uint32_t*>&array[0] if array.shape[0] else NULL


cdef inline int64_t* i64(const int64_t[::1] array) noexcept:
    return <int64_t*>&array[0] if array.shape[0] else NULL


cdef inline uint64_t* u64(const uint64_t[::1] array) noexcept:
    return <uint64_t*>&array[0] if array.shape[0] else NULL


cdef inline int check_ranges(const int64_t[::1] starts, const int64_t[::1] ends, int64_t size) except -1:
    """Raises ValueError unless each range lies within an array of `size` items."""
    cdef int64_t row, signs = -(starts.shape[0] != ends.shape[0])
    for row in range(0 if signs else starts.shape[0]):
        signs |= starts[row] | ends[row] | (ends[row] - starts[row]) | (size - ends[row])
    if signs < 0:
        raise ValueError("a kernel was handed offsets that lie outside their array")
    return 0


cdef inline TextsView texts_of(batch) except *:
    check_ranges(batch.starts, batch.ends, len(batch.data))
    return TextsView(u8(batch.data), i64(batch.starts), i64(batch.ends), len(batch.starts))


cdef inline int64_t size_of(const TextsView* texts) noexcept nogil:
    cdef int64_t row, size = 0
    for row in range(texts.count):
        size += texts.ends[row] - texts.starts[row]
    return size


cdef inline void* allocate(size_t size) except NULL nogil:
    """Zeroed memory that costs nothing until it is touched. `unmap` gives it back."""
    cdef void* at = map_zeros(size)
    if at == NULL:
        with gil:
            raise MemoryError
    return at


cdef inline uint64_t load8(const uint8_t* at) noexcept nogil:
    cdef uint64_t word
    memcpy(&word, at, 8)
    return word


cdef inline uint64_t hash_bytes(const uint8_t* text, int64_t size, uint64_t seed) noexcept nogil:
    """The valid split and BPE-dropout depend on these values, so they must never change."""
    return finish_hash(begin_hash(size, seed), text, 0, size)


cdef inline uint64_t begin_hash(int64_t size, uint64_t seed) noexcept nogil:
    return fold_product(seed ^ SPREAD_A, SPREAD_B) + <uint64_t>size


cdef inline uint64_t finish_hash(uint64_t state, const uint8_t* text, int64_t at, int64_t size) noexcept nogil:
    cdef uint64_t last = 0
    while at + 8 < size:
        state = fold_product(state ^ load8(text + at), SPREAD_A)
        at += 8
    if size >= 8:
        last = load8(text + size - 8)
    else:
        for at in range(size):
            last = last << 8 | text[at]
    return fold_product(fold_product(state ^ last, SPREAD_A) ^ <uint64_t>size, SPREAD_B)


cdef inline int64_t put_utf8(uint8_t* out, uint32_t code) noexcept nogil:
    """Writes a code point and returns its length."""
    cdef int64_t size = 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
    cdef int64_t at
    for at in range(size - 1, 0, -1):
        out[at] = 0x80 | (code & 0x3F)
        code >>= 6
    out[0] = code if size == 1 else (0xF00 >> size) | code
    return size


cdef inline int64_t white_size(const uint8_t* text) noexcept nogil:
    """The bytes of the character at `text` if Python's `str.isspace` holds for it, else 0."""
    cdef uint32_t code = text[0]
    if code <= 32:
        return 9 <= code <= 13 or code >= 28
    if code == 0xC2:
        return 2 * (text[1] in (0x85, 0xA0))
    if 0xE1 <= code <= 0xE3:
        code = (code & 0xF) << 12 | (text[1] & 0x3F) << 6 | (text[2] & 0x3F)
        return 3 * (0x2000 <= code <= 0x200A or code in (0x1680, 0x2028, 0x2029, 0x202F, 0x205F, 0x3000))
    return 0
