# SentencePiece's normalization: a table of replacements, and then the rules for spaces. A space stays " " here, where
# the library writes U+2581, and that character in the text becomes " " too.
#
# The table is a double-array trie of bytes, as a model stores it. A 32-bit unit has its byte in bits 0 to 7, whether
# a rule ends there in bit 8, and in bits 10 to 31 an offset, which bit 9 makes 256 times as large. The children of the
# unit at i are at i ^ offset ^ byte. Where a rule ends, the "child" for byte 0 has the place of its replacement.
#
# Most ASCII characters start only rules that go on with a combining mark, so runs of them are copied without a look.
#
# `tokenizers` applies the same table to one character at a time, except in a grapheme of under six bytes. With
# `traits`, this kernel does the former, and reports the texts in which the latter might matter.

from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.string cimport strlen

from bart_prep.base._kernel cimport TextsView, i64, size_of, texts_of, u8, u32
from bart_prep.unigram._trie cimport NO_PIECE, Trie, Walk, new_walk, read_code, step, utf8_size

import numpy as np


cpdef enum:
    # A character's traits, for `tokenizers`.
    JOINS_PREVIOUS = 1  # it may be in one grapheme with the character before it
    JOINS_NEXT = 2
    SPLITS = 4  # the pre-tokenizer cuts the text at it, and it is not a space

cdef enum:
    SHORT_GRAPHEME = 6
    LEAF = 256


cdef inline uint32_t offset_of(uint32_t unit) noexcept nogil:
    return (unit >> 10) << ((unit & 512) >> 6)


cdef struct Match:
    int64_t size  # of the text that the longest rule replaces; 0 if there is none
    uint32_t replacement
    int64_t reach  # how many bytes of the text some rule starts with


cdef class Normalizer:
    """Any number of threads may call `normalize` at once."""

    cdef object arrays
    cdef const uint32_t* units
    cdef const uint8_t* replacements
    cdef const uint8_t* traits
    cdef uint32_t unit_count
    cdef int64_t replacements_size
    cdef Trie protected
    cdef bint prefix, suffix, squeeze, doubt_last_space
    cdef uint8_t[256] plain  # 1 for an ASCII byte that stays as it is if another ASCII byte follows

    def __init__(
        self, units, bytes replacements, Trie protected, traits, bint prefix, bint suffix, bint squeeze,
        bint doubt_last_space,
    ):
        """`protected` are pieces that no rule changes. `squeeze` drops spaces at the ends and after another space."""
        replacements += b"\0"
        self.arrays = units, replacements, traits
        self.units, self.unit_count = u32(units), len(units)
        self.replacements, self.replacements_size = replacements, len(replacements)
        self.traits = <uint8_t*>NULL if traits is None else u8(traits)
        self.protected, self.doubt_last_space = protected, doubt_last_space
        self.prefix, self.suffix, self.squeeze = prefix, suffix, squeeze
        cdef uint8_t[2] pair
        cdef Match match
        cdef Walk walk
        for first in range(1, 128):
            walk = new_walk()
            self.plain[first] = not (self.traits != NULL and self.traits[first]) and not (
                protected is not None and step(protected.nodes, protected.capacity, &walk, first)
            )
            for second in range(128):
                pair[0], pair[1] = first, second
                match = self.longest_rule(pair, 2, 2)
                self.plain[first] &= match.size == 0 and match.reach < 2

    cdef inline Match longest_rule(self, const uint8_t* text, int64_t size, int64_t most) noexcept nogil:
        """Of the rules for at most `most` bytes. The table comes from a file, so every place in it is checked."""
        cdef Match match = Match(0, 0, 0)
        cdef uint32_t at = offset_of(self.units[0]) if self.unit_count else 0, unit
        while match.reach < size:
            at ^= text[match.reach]
            if at >= self.unit_count or self.units[at] & 0x800000FFU != text[match.reach]:
                break
            unit = self.units[at]
            at ^= offset_of(unit)
            match.reach += 1
            if unit & LEAF and match.reach <= most and at < self.unit_count:
                match.size = match.reach
                match.replacement = min(<int64_t>(self.units[at] & 0x7FFFFFFF), self.replacements_size - 1)
        return match

    cdef int64_t longest_protected(self, const uint8_t* text, int64_t size) noexcept nogil:
        cdef Walk walk = new_walk()
        cdef int64_t at = 0, longest = 0
        cdef uint32_t code
        while at < size:
            at += read_code(text + at, size - at, &code)
            if not step(self.protected.nodes, self.protected.capacity, &walk, code):
                break
            if walk.piece != NO_PIECE:
                longest = at
        return longest

    cdef inline bint in_doubt(self, const uint8_t* text, int64_t size, Match match) noexcept nogil:
        """Whether `tokenizers` might do something else with the first character than to apply its own rule."""
        cdef uint32_t code, following
        cdef int64_t length = read_code(text, size, &code)
        if self.traits[code] & SPLITS and not match.size:
            return True
        if length == size or not (match.size or match.reach > length):
            return False
        length += read_code(text + length, size - length, &following)
        if length >= SHORT_GRAPHEME or not (match.size or match.reach >= length):
            return False
        if code == 13 and following == 10:
            return True
        return self.traits[code] & JOINS_NEXT or self.traits[following] & JOINS_PREVIOUS

    cdef int64_t write(
        self, const uint8_t* text, int64_t size, uint8_t* out, int64_t room, uint8_t* doubt
    ) noexcept nogil:
        """Writes one text and returns its length, or -1 if there might not be room."""
        cdef const uint8_t* plain = self.plain
        cdef const uint8_t* source
        cdef int64_t at = 0, end = self.prefix, taken, length, i
        cdef bint squeeze = self.squeeze, after_space = squeeze, blank = True, space
        cdef uint8_t byte
        cdef Match match
        if size + 2 > room:
            return -1
        out[0] = 32
        while at < size:
            if not blank:
                while at + 1 < size and plain[text[at]] & (text[at + 1] < 0x80):
                    byte = out[end] = text[at]
                    space = byte == 32
                    end += 1 - (space & after_space)
                    after_space, at = space & squeeze, at + 1
            source = text + at
            taken = length = self.longest_protected(source, size - at) if self.protected is not None else 0
            if not taken:
                taken = length = min(utf8_size(source[0]), size - at)
                match = self.longest_rule(source, size - at, size if self.traits == NULL else taken)
                if self.traits != NULL:
                    doubt[0] |= self.in_doubt(source, size - at, match)
                if match.size:
                    taken, source = match.size, self.replacements + match.replacement
                    length = strlen(<const char*>source)
                    if end + length + size - at + 2 > room:
                        return -1
            at += taken
            blank &= squeeze and length == 1 and source[0] == 32
            while after_space and length and source[0] == 32:
                source, length = source + 1, length - 1
            if length:
                after_space = squeeze and source[length - 1] == 32
            i = 0
            while i < length:
                byte = out[end] = source[i]
                if byte == 0xE2 and i + 2 < length and source[i + 1] == 0x96 and source[i + 2] == 0x81:
                    out[end], i = 32, i + 2
                end, i = end + 1, i + 1
        if size and self.doubt_last_space and after_space:
            doubt[0] = True
        if blank:
            return 0
        while squeeze and end and out[end - 1] == 32:
            end -= 1
        out[end] = 32
        return end + self.suffix

    def normalize(self, batch):
        """(bytes, offsets, whether `tokenizers` might differ) of the texts."""
        cdef TextsView texts = texts_of(batch)
        data = np.empty(size_of(&texts) * 9 // 8 + 2 * texts.count + 64, np.uint8)
        offsets, doubts = np.zeros(texts.count + 1, np.int64), np.zeros(texts.count, np.uint8)
        cdef int64_t* ends = i64(offsets)
        cdef uint8_t* doubt = u8(doubts)
        cdef uint8_t* out
        cdef int64_t row = 0, room, size
        while True:
            out, room = u8(data), len(data)
            with nogil:
                while row < texts.count:
                    size = self.write(
                        texts.data + texts.starts[row], texts.ends[row] - texts.starts[row], out + ends[row],
                        room - ends[row], doubt + row,
                    )
                    if size < 0:
                        break
                    ends[row + 1] = ends[row] + size
                    row += 1
            if row == texts.count:
                return data[:ends[row]], offsets, doubts.view(bool)
            data = np.concatenate([data, np.empty(room, np.uint8)])
