from libc.stdint cimport int64_t, uint8_t, uint32_t


cdef enum:
    CHUNK = 1024  # the most words that are looked up together
    KNOWN_BYTES = 12


cdef class KnownWords:
    cdef void* entries

    cdef int64_t look_up(
        self, const uint8_t* text, const uint32_t* starts, int64_t words, uint32_t* ids, uint32_t* others
    ) noexcept nogil
    cdef void learn(self, const uint8_t* word, uint32_t size, uint32_t id) noexcept nogil
