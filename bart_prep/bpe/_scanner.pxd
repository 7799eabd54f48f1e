from libc.stdint cimport int64_t, uint8_t, uint32_t
from libcpp.vector cimport vector

from bart_prep.base._kernel cimport TextsView


cdef enum:
    END_OF_TEXT = 0xFF  # follows each text of a window, as a word of its own; UTF-8 never has this byte
    WORD_START = 1
    PHRASE_GOES_ON = 2  # a word starts here, but no phrase does


cdef class Scanner:
    # The window: word i is text[starts[i]:starts[i + 1]]. 128 bytes may be read from any word's start.
    cdef uint8_t* text
    cdef uint8_t* marks
    cdef uint32_t* starts
    cdef int64_t words

    cdef bint prefix_space, takes_signs
    cdef object table
    cdef const uint8_t* class_of  # by code point; points into `table`
    cdef uint8_t cut_at
    cdef TextsView texts
    cdef int64_t row, done  # the next window starts at byte `done` of this text
    cdef uint8_t next_mark  # that byte's mark
    cdef int64_t size
    cdef uint8_t* classes
    cdef vector[uint8_t] storage
    cdef vector[uint32_t] start_storage, text_ends, wide_spaces

    cdef int begin(self, batch) except -1
    cdef bint scan(self) except -1 nogil
    cdef int64_t fill(self, int64_t room) except -1 nogil
    cdef bint needs_prefix(self, uint8_t first) noexcept nogil
    cdef int classify(self) except -1 nogil
    cdef int mark(self) except -1 nogil
