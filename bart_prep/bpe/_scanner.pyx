# Cuts text into pre-tokens ("words") exactly as GPT-2's regular expression does:
#
#     's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+
#
# With `phrases`, the letter and number branches go on with `(?: \p{L}+| \p{N}+)*`.
#
# Matching word by word costs a mispredicted branch for each. So several texts are copied into one window, which has
# three parallel arrays: `text`, the `classes` of its characters, and `marks` where words start. Whether a word starts
# at a byte depends on that byte's class and its two neighbours', which the compiler turns into vector instructions.
# Contractions and white space of several bytes are rare, and are put right afterwards.
#
# SentencePiece has no pattern. For it, `JoinScanner` cuts wherever no merge could join two bytes.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memchr, memcpy, memset

from bart_prep.base._kernel cimport HIGH_BITS, Texts, load8, texts_of, trailing_zeros, u8

from pathlib import Path


cdef enum:
    LETTER = 1
    NUMBER = 2
    OTHER = 4
    WHITE = 8
    END = 16
    VISIBLE = LETTER | NUMBER | OTHER
    WINDOW = 16384
    MARGIN = 32
    CODE_POINTS = 0x110000

cdef uint8_t[CODE_POINTS] CLASS_OF


cdef load_classes():
    memset(CLASS_OF, OTHER, CODE_POINTS)
    for line in Path(__file__).with_name("unicode_classes.txt").read_bytes().splitlines()[1:]:
        name, first, last = line.split()
        kind = LETTER if name == b"L" else NUMBER if name == b"N" else WHITE
        memset(&CLASS_OF[int(first, 16)], kind, int(last, 16) + 1 - int(first, 16))


load_classes()


cdef void classify_ascii(const uint8_t* text, uint8_t* classes, int64_t size) noexcept nogil:
    cdef int64_t at
    cdef uint8_t byte, letter, number, white
    for at in range(size):
        byte = text[at]
        letter = <uint8_t>((byte | 32) - 97) < 26
        number = <uint8_t>(byte - 48) < 10
        white = (<uint8_t>(byte - 9) < 5) | (byte == 32)
        classes[at] = OTHER + letter * (LETTER - OTHER) + number * (NUMBER - OTHER) + white * (WHITE - OTHER)


cdef void mark_by_class(const uint8_t* text, const uint8_t* classes, uint8_t* marks, int64_t size) noexcept nogil:
    cdef int64_t at
    cdef uint8_t before, here, after, white, starts, joins
    for at in range(size):
        before, here, after = classes[at - 1], classes[at], classes[at + 1]
        white = here == WHITE
        # White space starts a word where it begins, and its last character goes with what follows.
        starts = white & ((before != WHITE) | ((after & VISIBLE) != 0))
        starts |= (white ^ 1) & (here != before) & (text[at - 1] != 32)
        starts |= here == END
        joins = (text[at] == 32) & ((before & (LETTER | NUMBER)) != 0) & ((after & (LETTER | NUMBER)) != 0)
        marks[at] = starts + joins


cdef inline int64_t contraction_length(const uint8_t* after) noexcept nogil:
    if after[0] in b"stmd":
        return 2
    if (after[0] in b"rv" and after[1] == c"e") or (after[0] == c"l" and after[1] == c"l"):
        return 3
    return 0


cdef class Scanner:
    def __init__(self, bint prefix_space, bint phrases):
        self.prefix_space = prefix_space
        self.cut_at = WORD_START if phrases else WORD_START | PHRASE_GOES_ON

    cdef int64_t scan(self, Texts* texts, int64_t row) except -1 nogil:
        """Loads a window with whole texts from `row` on, and returns the first row that did not fit."""
        row = self.fill(texts, row)
        self.mark()
        cdef const uint8_t* marks = self.marks
        cdef uint32_t* starts = self.starts
        cdef uint8_t cut_at = self.cut_at
        cdef int64_t words = 0, block, at
        for block in range(0, self.size, 8):
            for at in range(8):
                starts[words] = block + at
                words += (marks[block + at] & cut_at) != 0
        starts[words] = self.size
        self.words = words
        return row

    cdef int64_t fill(self, Texts* texts, int64_t row) except -1 nogil:
        cdef int64_t room = max(<int64_t>WINDOW, texts.ends[row] - texts.starts[row] + 2), size = 0, length
        cdef int64_t stride = room + 2 * MARGIN
        if <int64_t>self.storage.size() < 3 * stride:
            self.storage.resize(3 * stride)
            self.start_storage.resize(stride)
        self.text = self.storage.data() + MARGIN
        self.classes = self.text + stride
        self.marks = self.classes + stride
        self.starts = self.start_storage.data()
        self.text_ends.clear()
        while row < texts.count:
            length = texts.ends[row] - texts.starts[row]
            if size + length + 2 > room:
                break
            if length and self.needs_prefix(texts.data[texts.starts[row]]):
                self.text[size] = 32
                size += 1
            memcpy(self.text + size, texts.data + texts.starts[row], length)
            size += length
            self.text_ends.push_back(size)
            self.text[size] = 0
            size += 1
            row += 1
        memset(self.text + size, 0, MARGIN)
        self.size = size
        return row

    cdef bint needs_prefix(self, uint8_t first) noexcept nogil:
        return self.prefix_space and first != 32

    cdef int classify(self) except -1 nogil:
        cdef uint8_t* text = self.text
        cdef uint8_t* classes = self.classes
        cdef int64_t size = self.size, at = 0, length
        cdef uint64_t wide
        cdef uint32_t code, end
        cdef uint8_t kind
        classify_ascii(text, classes, size)
        self.wide_spaces.clear()
        while at < size:
            wide = load8(text + at) & HIGH_BITS
            if not wide:
                at += 8
                continue
            at += trailing_zeros(wide) >> 3
            while text[at] >= 0x80:
                if text[at] < 0xE0:
                    length, code = 2, (text[at] & 0x1F) << 6 | (text[at + 1] & 0x3F)
                    kind = CLASS_OF[code]
                elif text[at] < 0xF0:
                    length, code = 3, (text[at] & 0xF) << 12 | (text[at + 1] & 0x3F) << 6 | (text[at + 2] & 0x3F)
                    kind = classes[at + 2] = CLASS_OF[code]
                else:
                    code = (text[at] & 7) << 18 | (text[at + 1] & 0x3F) << 12 | (text[at + 2] & 0x3F) << 6
                    length, code = 4, min(code | (text[at + 3] & 0x3F), <uint32_t>CODE_POINTS - 1)
                    kind = classes[at + 2] = classes[at + 3] = CLASS_OF[code]
                classes[at] = classes[at + 1] = kind
                if kind == WHITE:
                    self.wide_spaces.push_back(at)
                at += length
        (classes - 1)[0] = classes[size] = END
        for end in self.text_ends:
            text[end] = END_OF_TEXT
            classes[end] = END
        return 0

    cdef int mark(self) except -1 nogil:
        cdef uint8_t* text = self.text
        cdef uint8_t* marks = self.marks
        cdef int64_t at, last, length
        self.classify()
        mark_by_class(text, self.classes, marks, self.size)
        memset(marks + self.size, 0, 8)
        for at in self.wide_spaces:
            last = at + (1 if text[at] < 0xE0 else 2)
            marks[at] |= marks[last]
            marks[last] = 0
        cdef uint8_t* quote = <uint8_t*>memchr(text, c"'", self.size)
        while quote != NULL:
            at = quote - text
            length = contraction_length(quote + 1)
            if length and marks[at]:
                marks[at + 1] = 0
                marks[at + length] = WORD_START
            quote = <uint8_t*>memchr(quote + 1, c"'", self.size - at - 1)
        return 0

    def split(self, batch):
        """The words of each text, as bytes. Not for the hot path."""
        cdef Texts texts = texts_of(batch)
        cdef int64_t row = 0, word
        found, words = [], []
        while row < texts.count:
            row = self.scan(&texts, row)
            for word in range(self.words):
                if self.text[self.starts[word]] == END_OF_TEXT:
                    found.append(words)
                    words = []
                else:
                    words.append(self.text[self.starts[word]:self.starts[word + 1]])
        return found


cdef class JoinScanner(Scanner):
    """`cuts[256 * a + b]` is 1 where a word ends between the bytes a and b. It must be so on both sides of 0xFF."""

    cdef uint8_t[65536] cuts

    def __init__(self, bint prefix_space, cuts):
        super().__init__(prefix_space, False)
        memcpy(self.cuts, u8(cuts), 65536)

    cdef bint needs_prefix(self, uint8_t first) noexcept nogil:
        return self.prefix_space

    cdef int mark(self) except -1 nogil:
        cdef uint8_t* text = self.text
        cdef uint8_t* marks = self.marks
        cdef const uint8_t* cuts = self.cuts
        cdef int64_t at, size = self.size
        for at in self.text_ends:
            text[at] = END_OF_TEXT
        marks[0] = WORD_START
        for at in range(1, size):
            marks[at] = cuts[text[at - 1] << 8 | text[at]]
        memset(marks + size, 0, 8)
        return 0
