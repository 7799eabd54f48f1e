from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t


cdef enum:
    ID_BITS = 21
    # Three ids that no token has, and that never merge.
    FILLER = (1 << ID_BITS) - 1  # a place that merging has freed
    PHRASE_START = FILLER - 1
    TEXT_END = FILLER - 2

# Symbols to merge where they stand.
cdef struct Piece:
    uint32_t* ids
    int64_t size  # before merging, and afterwards how many ids are left; fillers follow them
    const uint8_t* word  # the bytes that it starts from, or NULL if it starts from the ids

cdef struct RankTable:
    uint64_t* entries
    int shift


cdef class Ranks:
    cdef RankTable table
    cdef uint32_t[256] byte_ids
    cdef uint32_t* byte_pairs
    cdef uint32_t* results
    cdef size_t mapped

    cdef bint fill(self, const uint32_t* lefts, const uint32_t* rights, int64_t merges, int bits) except -1
    cdef int merge_all(self, Piece* pieces, int64_t count) except -1 nogil
    cdef void merge_short(self, Piece** pieces, int64_t count, int width) noexcept nogil
    cdef int merge_long(self, Piece* piece) except -1 nogil
    cdef int merge_with_dropout(self, Piece* piece, uint64_t dropout, uint64_t* random) except -1 nogil
