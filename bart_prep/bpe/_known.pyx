# One thread's table of short words that are a single token, which is what most words of most texts are. It has 1 MiB,
# so unlike the encoder's shared cache it stays near the processor.
#
# An entry has sixteen bytes: a word padded to KNOWN_BYTES with 0xFF, and its id. Only shorter words are stored, so a
# word that is cut off never matches. No text has the byte 0xFF, so a key of nothing else is the word END_OF_TEXT, and
# that is what a new table is filled with. A word has one place, and takes it from whatever word was there.
#
# A look-up has two passes. The first makes the keys and asks for their entries' memory, and the second compares.
# With AVX-512, both take sixteen words at a time, and with AVX2 eight.

from libc.stdint cimport int64_t, uint8_t, uint32_t

from bart_prep.base._kernel cimport allocate, prefetch, unmap
from bart_prep.bpe._flags cimport SPARE, list_flags
from bart_prep.bpe._ranks cimport TEXT_END


cdef extern from * nogil:
    """
    #include <cstring>
    struct Entry { uint32_t key[3], id; };
    static const uint32_t SPREAD[3] = {0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D};
    static const int PLACE_BITS = 16;

    static inline uint32_t place_of(Entry* entry, const uint8_t* word, uint32_t size) {  // and sets the entry's key
        static const uint32_t PADDING[6] = {0, 0, 0, ~0U, ~0U, ~0U};
        uint32_t hash = 0, text, padding;
        for (int third = 0; third < 3; third++) {
            memcpy(&text, word + 4 * third, 4);
            memcpy(&padding, (const char*)(PADDING + 3 + third) - (size < 12 ? size : 12), 4);
            hash += (entry->key[third] = text | padding) * SPREAD[third];
        }
        return hash >> (32 - PLACE_BITS);
    }

    #ifdef __SSE2__
    #pragma GCC diagnostic ignored "-Wuninitialized"  // GCC 12 warns of its own intrinsics
    #ifndef __clang__
    #pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
    #endif
    #include <immintrin.h>
    #define has_avx512() (__builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512bw"))

    __attribute__((target("avx512vbmi,avx512bw,popcnt"))) static int64_t look_up_by_sixteens(
        const Entry* entries, const uint8_t* text, const uint32_t* starts, int words, uint32_t* ids, uint32_t* others
    ) {
        typedef uint32_t Sixteen __attribute__((vector_size(64), may_alias));
        struct { __m512i keys[3]; Sixteen places; __mmask16 present; } groups[1024 / 16];  // for a CHUNK
        for (int first = 0; first < words; first += 16) {
            auto& group = groups[first / 16];
            int count = words - first < 16 ? words - first : 16;
            group.present = (1 << count) - 1;
            __m512i from = _mm512_maskz_loadu_epi32(group.present, starts + first);
            __m512i size = _mm512_sub_epi32(_mm512_maskz_loadu_epi32(group.present, starts + first + 1), from);
            Sixteen sizes = (Sixteen)_mm512_min_epu32(size, _mm512_set1_epi32(12)) * 0x01010101, hash = {};
            Sixteen offsets = ((Sixteen)from - starts[first]) * 0x01010101;
            // Usually all the keys lie within 128 bytes, and are picked out of two registers.
            bool near = starts[first + count - 1] - starts[first] <= 128 - 12;
            __m512i low = _mm512_loadu_si512(text + starts[first]);
            __m512i high = _mm512_loadu_si512(text + starts[first] + 64);
            for (int third = 0; third < 3; third++) {
                Sixteen bytes = Sixteen{} + (0x03020100 + 0x04040404 * third);
                __m512i key = near ? _mm512_permutex2var_epi8(low, (__m512i)(offsets + bytes), high)
                                   : _mm512_mask_i32gather_epi32(low, group.present,
                                         _mm512_sub_epi32(from, _mm512_set1_epi32(INT32_MIN)),  // offsets are signed
                                         (const void*)((uintptr_t)text + (1ULL << 31) + 4 * third), 1);
                __mmask64 beyond = _mm512_cmpge_epu8_mask((__m512i)bytes, (__m512i)sizes);
                group.keys[third] = _mm512_mask_set1_epi8(key, beyond, -1);
                hash += (Sixteen)group.keys[third] * SPREAD[third];
            }
            group.places = hash >> (32 - PLACE_BITS) << 4;  // in bytes
            asm("" : "+m"(group.places));  // loading them back is quicker than taking them out of the register
            for (int word = 0; word < 16; word++) __builtin_prefetch((const char*)entries + group.places[word]);
        }
        int64_t unknown = 0;
        Sixteen numbers = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
        for (int first = 0; first < words; first += 16, numbers += 16) {
            auto& group = groups[first / 16];
            __m512i rows[4];
            for (int row = 0; row < 4; row++) {
                auto at = [&](int word) { return (const __m128i*)((const char*)entries + group.places[row + word]); };
                rows[row] = _mm512_inserti32x4(_mm512_castsi128_si512(*at(0)), *at(4), 1);
                rows[row] = _mm512_inserti32x4(_mm512_inserti32x4(rows[row], *at(8), 2), *at(12), 3);
            }
            // From four entries in a register to one field of all sixteen.
            __m512i a = _mm512_unpacklo_epi32(rows[0], rows[1]), b = _mm512_unpacklo_epi32(rows[2], rows[3]);
            __m512i c = _mm512_unpackhi_epi32(rows[0], rows[1]), d = _mm512_unpackhi_epi32(rows[2], rows[3]);
            __m512i differing = (_mm512_unpacklo_epi64(a, b) ^ group.keys[0]) |
                                (_mm512_unpackhi_epi64(a, b) ^ group.keys[1]) |
                                (_mm512_unpacklo_epi64(c, d) ^ group.keys[2]);
            __mmask16 missed = _mm512_mask_test_epi32_mask(group.present, differing, differing);
            _mm512_storeu_si512(ids + first, _mm512_unpackhi_epi64(c, d));
            _mm512_storeu_si512(others + unknown, _mm512_maskz_compress_epi32(missed, (__m512i)numbers));
            unknown += __builtin_popcount(missed);
        }
        return unknown;
    }

    // Returns how many words it has done. Register r holds the words r and r + 4, so that sums come out in order.
    __attribute__((target("avx2"))) static int look_up_by_eights(
        const Entry* entries, const uint8_t* text, const uint32_t* starts, int words, uint32_t* ids, uint8_t* missed
    ) {
        typedef uint32_t Eight __attribute__((vector_size(32), aligned(4), may_alias));
        struct { __m256i keys[4]; Eight places; } groups[1024 / 8];  // for a CHUNK
        const __m256i spread = _mm256_broadcastsi128_si256(_mm_setr_epi32(SPREAD[0], SPREAD[1], SPREAD[2], 0));
        const __m256i bytes = _mm256_broadcastsi128_si256(_mm_setr_epi32(0x04030201, 0x08070605, 0x0C0B0A09, 0));
        for (int group = 0; group < words / 8; group++) {
            const uint32_t* from = starts + 8 * group;
            __m256i sizes = (__m256i)(*(const Eight*)(from + 1) - *(const Eight*)from), sums[4];
            sizes = _mm256_min_epu32(sizes, _mm256_set1_epi32(12));
            for (int row = 0; row < 4; row++) {
                auto at = [&](int word) { return _mm_loadu_si128((const __m128i*)(text + from[word])); };
                __m256i key = _mm256_set_m128i(at(row + 4), at(row));
                key |= _mm256_cmpgt_epi8(bytes, _mm256_shuffle_epi8(sizes, _mm256_set1_epi8(4 * row)));
                groups[group].keys[row] = key;
                sums[row] = _mm256_mullo_epi32(key, spread);
            }
            __m256i first = _mm256_hadd_epi32(sums[0], sums[1]), second = _mm256_hadd_epi32(sums[2], sums[3]);
            groups[group].places = (Eight)_mm256_hadd_epi32(first, second) >> (32 - PLACE_BITS) << 4;  // in bytes
        }
        for (int group = 0; group < words / 8; group++) {
            __m256i rows[4], same[4];
            for (int row = 0; row < 4; row++) {
                auto at = [&](int word) { return (const __m128i*)((const char*)entries + groups[group].places[word]); };
                rows[row] = _mm256_set_m128i(*at(row + 4), *at(row));
                same[row] = _mm256_cmpeq_epi32(rows[row], groups[group].keys[row]);
            }
            __m256i upper = _mm256_unpackhi_epi32(rows[0], rows[1]), lower = _mm256_unpackhi_epi32(rows[2], rows[3]);
            _mm256_storeu_si256((__m256i*)(ids + 8 * group), _mm256_unpackhi_epi64(upper, lower));
            // A byte for each third of a key and for the id, which does not count; then a byte for each word.
            __m256i thirds = _mm256_packs_epi16(
                _mm256_packs_epi32(same[0], same[1]), _mm256_packs_epi32(same[2], same[3])
            );
            __m256i equal = _mm256_cmpeq_epi32(_mm256_slli_epi32(thirds, 8), _mm256_set1_epi32(~0xFF));
            __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128(equal), _mm256_extracti128_si256(equal, 1));
            __m128i flags = _mm_add_epi8(_mm_packs_epi16(halves, halves), _mm_set1_epi8(1));
            _mm_storel_epi64((__m128i*)(missed + 8 * group), flags);
        }
        return words / 8 * 8;
    }
    #define look_up_widely(...) (__builtin_cpu_supports("avx2") ? look_up_by_eights(__VA_ARGS__) : 0)
    #else
    #define look_up_widely(...) 0
    #define has_avx512() false
    #define look_up_by_sixteens(...) 0
    #endif
    """
    ctypedef struct Entry:
        uint32_t[3] key
        uint32_t id

    const int PLACE_BITS
    uint32_t place_of(Entry* entry, const uint8_t* word, uint32_t size)
    int look_up_widely(
        const Entry* entries, const uint8_t* text, const uint32_t* starts, int words, uint32_t* ids, uint8_t* missed
    )
    bint has_avx512()
    int64_t look_up_by_sixteens(
        const Entry* entries, const uint8_t* text, const uint32_t* starts, int words, uint32_t* ids, uint32_t* others
    )


cdef class KnownWords:
    def __cinit__(self):
        cdef Entry* entries = <Entry*>allocate(2 * sizeof(Entry) << PLACE_BITS)
        cdef int place
        for place in range(1 << PLACE_BITS):
            entries[place].key[0] = entries[place].key[1] = entries[place].key[2] = <uint32_t>-1
            entries[place].id = TEXT_END
        self.entries = entries

    def __dealloc__(self):
        unmap(self.entries, 2 * sizeof(Entry) << PLACE_BITS)

    cdef int64_t look_up(
        self, const uint8_t* text, const uint32_t* starts, int64_t words, uint32_t* ids, uint32_t* others
    ) noexcept nogil:
        """Sets the known words' `ids`, lists the others' numbers, and returns how many those are.

        The words are at most CHUNK of a scanner's. `ids` and `others` need SPARE places more.
        """
        cdef const Entry* entries = <Entry*>self.entries
        if has_avx512():
            return look_up_by_sixteens(entries, text, starts, words, ids, others)
        cdef Entry[CHUNK] sought  # each key, with its place where the id would be
        cdef uint8_t[CHUNK + SPARE] missed
        cdef Entry one, found
        cdef int64_t word, done = look_up_widely(entries, text, starts, words, ids, missed)
        for word in range(done, words):
            one.id = place_of(&one, text + starts[word], starts[word + 1] - starts[word])
            prefetch(entries + one.id)
            sought[word] = one
        for word in range(done, words):
            one = sought[word]
            found = entries[one.id]
            ids[word] = found.id
            missed[word] = (found.key[0] ^ one.key[0] | found.key[1] ^ one.key[1] | found.key[2] ^ one.key[2]) != 0
        return list_flags(missed, words, 1, others)

    cdef void learn(self, const uint8_t* word, uint32_t size, uint32_t id) noexcept nogil:
        """The word must be shorter than KNOWN_BYTES."""
        cdef Entry entry
        cdef uint32_t place = place_of(&entry, word, size)
        entry.id = id
        (<Entry*>self.entries)[place] = entry
