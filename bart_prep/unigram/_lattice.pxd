cdef enum:
    LONGEST_PIECE = 16  # characters, as in SentencePiece
    LONGEST_RUN = 64  # a product of this many weights stays within a float64
