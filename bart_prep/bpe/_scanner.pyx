# Cuts text into pre-tokens ("words"), or into phrases, exactly as the regular expressions of patterns.py do.
#
# Matching word by word costs a mispredicted branch for each. So several texts are copied into one window, which has
# three parallel arrays: `text`, the `classes` of its characters, and `marks` where words start. Whether a word starts
# at a byte depends on that byte's class and its two neighbours', which the compiler turns into vector instructions.
# Contractions and white space of several bytes are rare, and are put right afterwards.
#
# `marks` differs from `gpt2` only in its table of classes, where combining marks are letters. `punctuation` has that
# table and rules of its own, which look up to five bytes back.
#
# A text that is longer than a window goes through it in pieces, each of which starts with a word. No pattern looks
# behind the word that it matches, so the cuts are the same.
#
# SentencePiece has no pattern. For it, `JoinScanner` cuts wherever no merge could join two bytes. `SpaceScanner` cuts
# for the tokenizers that only the library can run.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memchr, memcpy, memset

from bart_prep.base._kernel cimport HIGH_BITS, TextsView, load8, texts_of, trailing_zeros, u8
from bart_prep.bpe._flags cimport SPARE

from functools import cache
from pathlib import Path

import numpy as np

from bart_prep.bpe.patterns import PRETOKENIZERS


cdef extern from * nogil:
    """
    #ifdef __SSE2__
    template <auto loop, typename... Arguments>
    __attribute__((target("avx2"), flatten)) static void with_avx2(Arguments... arguments) { loop(arguments...); }
    #define run_widely(loop, ...) (__builtin_cpu_supports("avx2") ? with_avx2<loop>(__VA_ARGS__) : loop(__VA_ARGS__))

    #pragma GCC diagnostic ignored "-Wuninitialized"  // GCC 12 warns of its own intrinsics
    #ifndef __clang__
    #pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
    #endif
    #include <immintrin.h>
    #define has_avx512() (__builtin_cpu_supports("avx512vbmi2") && __builtin_cpu_supports("avx512bw"))
    __attribute__((target("avx512vbmi2,avx512bw,popcnt")))
    static int64_t list_flags_with_avx512(uint8_t* flags, int64_t size, uint8_t wanted, uint32_t* places) {
        __m512i numbers;
        for (int at = 0; at < 64; at++) ((uint8_t*)&numbers)[at] = at;
        uint32_t* out = places;
        memset(flags + size, 0, 64);
        for (int64_t first = 0; first < size; first += 64) {
            __mmask64 set = _mm512_test_epi8_mask(_mm512_loadu_si512(flags + first), _mm512_set1_epi8(wanted));
            __m512i found = _mm512_maskz_compress_epi8(set, numbers), base = _mm512_set1_epi32(first);
            int count = __builtin_popcountll(set);
            for (int done = 0; done < 32 || done < count; done += 16) {  // 32 nearly always do: no branch to miss
                __m512i sixteen = _mm512_cvtepu8_epi32(_mm512_castsi512_si128(found));
                _mm512_storeu_si512(out + done, _mm512_add_epi32(sixteen, base));
                found = _mm512_alignr_epi32(found, found, 4);
            }
            out += count;
        }
        return out - places;
    }
    #define list_flags_widely(...) (has_avx512() ? list_flags_with_avx512(__VA_ARGS__) : list_flags(__VA_ARGS__))
    #else
    #define list_flags_widely list_flags
    #define run_widely(loop, ...) loop(__VA_ARGS__)
    #endif
    """
    void run_widely(...)  # calls a function, in a copy compiled for AVX2 if this processor has that
    int64_t list_flags_widely(uint8_t* flags, int64_t size, uint8_t wanted, uint32_t* places)  # as in _flags.pxd


cdef enum:
    LETTER = 1
    NUMBER = 2
    OTHER = 4
    WHITE = 8
    END = 16
    VISIBLE = LETTER | NUMBER | OTHER
    WINDOW = 16384
    LOOK_AHEAD = 16  # no mark depends on a byte that is so far after it
    MARGIN = SPARE
    CODE_POINTS = 0x110000


@cache
def class_table(marks_are_letters):
    """The class of each code point."""
    kinds = {b"L": LETTER, b"N": NUMBER, b"W": WHITE, b"M": LETTER if marks_are_letters else OTHER}
    table = np.full(CODE_POINTS, OTHER, np.uint8)
    for line in Path(__file__).with_name("unicode_classes.txt").read_bytes().splitlines()[1:]:
        name, first, last = line.split()
        table[int(first, 16):int(last, 16) + 1] = kinds[name]
    return table


cdef void classify_ascii(const uint8_t* text, uint8_t* classes, int64_t size, bint* is_all) noexcept nogil:
    cdef int64_t at
    cdef uint8_t byte, letter, number, white, bits = 0
    for at in range(size):
        byte = text[at]
        bits |= byte
        letter = <uint8_t>((byte | 32) - 97) < 26
        number = <uint8_t>(byte - 48) < 10
        white = (<uint8_t>(byte - 9) < 5) | (byte == 32)
        classes[at] = OTHER + letter * (LETTER - OTHER) + number * (NUMBER - OTHER) + white * (WHITE - OTHER)
    is_all[0] = bits < 0x80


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


cdef void mark_with_signs(const uint8_t* text, const uint8_t* classes, uint8_t* marks, int64_t size) noexcept nogil:
    """A word takes all the signs after it, a lone one before it unless that is < or [, and inner apostrophes."""
    cdef int64_t at
    cdef uint8_t before, here, after, white, starts, joins, two, three, four, lone, inner, pause
    for at in range(size):
        before, here, after = classes[at - 1], classes[at], classes[at + 1]
        # Whether the character before has at least so many bytes.
        two = (text[at - 1] & 0xC0) == 0x80
        three = two & ((text[at - 2] & 0xC0) == 0x80)
        four = three & ((text[at - 3] & 0xC0) == 0x80)
        lone = (classes[at - 2] >= WHITE) | two & (classes[at - 3] >= WHITE)
        lone |= three & (classes[at - 4] >= WHITE) | four & (classes[at - 5] >= WHITE)
        lone &= (text[at - 1] != c"<") & (text[at - 1] != c"[")
        inner = (text[at - 1] == c"'") & (classes[at - 2] == LETTER)
        inner |= (text[at - 3] == 0xE2) & (text[at - 2] == 0x80) & (text[at - 1] == 0x99) & (classes[at - 4] == LETTER)
        white = here == WHITE
        starts = white & ((before != WHITE) | ((after & VISIBLE) != 0))
        starts |= (white ^ 1) & (before >= WHITE) & (text[at - 1] != 32)
        starts |= (here | before) == (LETTER | NUMBER)
        starts |= (here < OTHER) & (before == OTHER) & ((lone | inner & (here == LETTER)) ^ 1)
        starts |= here == END
        pause = ((text[at - 1] == c",") | (text[at - 1] == c";") | (text[at - 1] == c":")) & (classes[at - 2] < OTHER)
        joins = (text[at] == 32) & ((before < OTHER) | pause) & (after < OTHER)
        marks[at] = starts + joins


cdef inline int64_t contraction_length(const uint8_t* after) noexcept nogil:
    if after[0] in b"stmd":
        return 2
    if (after[0] in b"rv" and after[1] == c"e") or (after[0] == c"l" and after[1] == c"l"):
        return 3
    return 0


cdef class Scanner:
    def __init__(self, bint prefix_space, bint phrases, pretokenizer="gpt2"):
        if pretokenizer not in PRETOKENIZERS:
            raise ValueError(f"there is no pre-tokenizer {pretokenizer!r}")
        self.prefix_space, self.takes_signs = prefix_space, pretokenizer == "punctuation"
        self.table = class_table(pretokenizer != "gpt2")
        self.class_of = u8(self.table)
        self.cut_at = WORD_START if phrases else WORD_START | PHRASE_GOES_ON

    cdef int begin(self, batch) except -1:
        """Has `scan` go through these texts, which the caller must keep alive."""
        self.texts, self.row, self.done = texts_of(batch), 0, 0
        return 0

    cdef bint scan(self) except -1 nogil:
        """Loads the next window, and returns whether there was one."""
        cdef int64_t room = WINDOW, row = self.row, prefix
        if row == self.texts.count:
            return False
        while True:
            prefix = self.fill(room)
            self.mark()
            if self.done:
                self.marks[0] = self.next_mark
            self.words = list_flags_widely(self.marks, self.size, self.cut_at, self.starts)
            self.starts[self.words] = self.size
            if self.row > row:
                self.done = 0
                return True
            # This is a piece of a long text. Its last words may go on, so the next window starts with them.
            while self.starts[self.words] > self.size - LOOK_AHEAD:
                self.words -= 1
            if self.starts[self.words] > prefix:
                self.done += self.starts[self.words] - prefix
                self.next_mark = self.marks[self.starts[self.words]]
                return True
            room *= 2  # one word fills the window

    cdef int64_t fill(self, int64_t room) except -1 nogil:
        """Copies in the texts that fit, or else a piece of one. Returns how many spaces it put before that piece."""
        cdef TextsView texts = self.texts
        cdef int64_t size = 0, done = self.done, prefix = 0, length, stride = room + 2 * MARGIN
        cdef const uint8_t* source
        if stride >> 32:
            raise ValueError("a word must be shorter than 2 GiB")
        if <int64_t>self.storage.size() < 3 * stride:
            self.storage.resize(3 * stride)
            self.start_storage.resize(stride)
        self.text = self.storage.data() + MARGIN
        self.classes = self.text + stride
        self.marks = self.classes + stride
        self.starts = self.start_storage.data()
        self.text_ends.clear()
        while self.row < texts.count:
            source = texts.data + texts.starts[self.row] + done
            length = texts.ends[self.row] - texts.starts[self.row] - done
            if size and size + length + 2 > room:
                break
            prefix = length and not done and self.needs_prefix(source[0])
            self.text[size] = 32
            size += prefix
            memcpy(self.text + size, source, min(length, room - 2))
            size += min(length, room - 2)
            if length > room - 2:
                break
            self.text_ends.push_back(size)
            self.text[size] = 0
            size, done = size + 1, 0
            self.row += 1
        if memchr(self.text, END_OF_TEXT, size) != NULL:
            raise ValueError("a text is not UTF-8")
        memset(self.text + size, 0, MARGIN)
        self.size = size
        return prefix

    cdef bint needs_prefix(self, uint8_t first) noexcept nogil:
        return self.prefix_space and first != 32

    cdef int classify(self) except -1 nogil:
        cdef uint8_t* text = self.text
        cdef uint8_t* classes = self.classes
        cdef const uint8_t* class_of = self.class_of
        cdef int64_t size = self.size, at = 0, length
        cdef uint64_t wide
        cdef uint32_t code, end
        cdef uint8_t kind
        cdef bint is_ascii
        run_widely(classify_ascii, text, classes, size, &is_ascii)
        self.wide_spaces.clear()
        while at < size and not is_ascii:
            wide = load8(text + at) & HIGH_BITS
            if not wide:
                at += 8
                continue
            at += trailing_zeros(wide) >> 3
            while text[at] >= 0x80:
                if text[at] < 0xE0:
                    length, code = 2, (text[at] & 0x1F) << 6 | (text[at + 1] & 0x3F)
                    kind = class_of[code]
                elif text[at] < 0xF0:
                    length, code = 3, (text[at] & 0xF) << 12 | (text[at + 1] & 0x3F) << 6 | (text[at + 2] & 0x3F)
                    kind = classes[at + 2] = class_of[code]
                else:
                    code = (text[at] & 7) << 18 | (text[at + 1] & 0x3F) << 12 | (text[at + 2] & 0x3F) << 6
                    length, code = 4, min(code | (text[at + 3] & 0x3F), <uint32_t>CODE_POINTS - 1)
                    kind = classes[at + 2] = classes[at + 3] = class_of[code]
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
        if self.takes_signs:
            run_widely(mark_with_signs, text, self.classes, marks, self.size)
        else:
            run_widely(mark_by_class, text, self.classes, marks, self.size)
        for at in self.wide_spaces:
            last = at + (1 if text[at] < 0xE0 else 2)
            marks[at] |= marks[last]
            marks[last] = 0
        if self.takes_signs:
            return 0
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
        found, words = [], []
        self.begin(batch)
        while self.scan():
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
        table = np.reshape(cuts, (256, 256))
        if not ((table[END_OF_TEXT] == 1).all() and (table[:, END_OF_TEXT] == 1).all()):
            raise ValueError("a word must end on both sides of the byte 0xFF")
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
        return 0


cdef class SpaceScanner(JoinScanner):
    """Never cuts between white space of several bytes and a space, which two bytes alone cannot tell."""

    cdef int mark(self) except -1 nogil:
        cdef int64_t at
        self.classify()
        JoinScanner.mark(self)
        for at in self.wide_spaces:
            at += 2 if self.text[at] < 0xE0 else 3
            self.marks[at] &= self.text[at] != 32
        return 0
