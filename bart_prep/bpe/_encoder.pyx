# Turns text into ids. Nearly every word has been seen before, and is copied from a cache that all threads share.
#
# The cache is an open-addressing table with the keys of _words.pxd. Entries are added and never changed, so readers
# take no lock. A slot holds up to three ids; more, and the bytes of a long word, are in `overflow`.
#
# That table is too large for the processor's caches. So each thread first tries its own small one, of _known.pyx.
#
# A word that is not in the cache leaves a hole in the output, one place for each byte. Holes are merged many at a
# time, and a last pass squeezes out the fillers that this leaves, and the marks between texts and phrases.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memmove

from bart_prep.base._kernel cimport TextsView, allocate, i64, prefetch, size_of, texts_of, u32, u64, unmap
from bart_prep.bpe._flags cimport SPARE, list_flags
from bart_prep.bpe._known cimport CHUNK, KNOWN_BYTES, KnownWords
from bart_prep.bpe._ranks cimport FILLER, PHRASE_START, TEXT_END, Piece, Ranks
from bart_prep.bpe._scanner cimport END_OF_TEXT, PHRASE_GOES_ON, Scanner
from bart_prep.bpe._words cimport LONG, Key, make_key

import numpy as np


cdef extern from * nogil:
    """
    static inline uint64_t observe(uint64_t* at) { return __atomic_load_n(at, __ATOMIC_ACQUIRE); }
    static inline void announce(uint64_t* at, uint64_t value) { __atomic_store_n(at, value, __ATOMIC_RELEASE); }
    """
    uint64_t observe(uint64_t* at)
    void announce(uint64_t* at, uint64_t value)
    bint exchange "__sync_bool_compare_and_swap"(uint64_t* at, uint64_t seen, uint64_t value)
    int64_t fetch_and_add "__sync_fetch_and_add"(int64_t* at, int64_t amount)


cdef enum:
    MOST_HOLES = 2 * CHUNK
    ENOUGH_HOLES = 256
    INLINE_IDS = 3
    LONGEST_CACHED = 64
    BEING_WRITTEN = 1  # no key has this `high`
    SLOTS_A_PAGE = 1 << 16
    GRANT = 256  # slots that a thread reserves at a time
    GRANTED_OVERFLOW = 16 * GRANT
    COPIED = 8  # ids that are copied whatever the word's count, which saves a branch; a slot is that large
    RUN = 16  # ids that are copied together where nothing needs a closer look

cdef struct Slot:
    uint32_t[INLINE_IDS] ids  # or the offset in `overflow` and the count
    uint32_t count  # or INLINE_IDS + 1, if the ids are in `overflow`
    uint64_t low
    uint64_t high

cdef struct Hole:
    Key key
    int64_t size
    uint8_t[256] word


cdef class Cache:
    cdef Slot* slots
    cdef uint32_t* overflow
    cdef int64_t capacity, grants, granted, turned_away, touched

    def __init__(self, int bits):
        self.capacity = <int64_t>1 << bits
        self.grants = self.capacity * 6 // 10 // GRANT
        self.slots = <Slot*>allocate(self.capacity * sizeof(Slot))
        self.overflow = <uint32_t*>allocate(4 * (self.grants * GRANTED_OVERFLOW + COPIED))

    def __dealloc__(self):
        unmap(self.slots, self.capacity * sizeof(Slot))
        unmap(self.overflow, 4 * (self.grants * GRANTED_OVERFLOW + COPIED))

    cdef void touch(self) noexcept nogil:
        """Threads take the huge pages in turn. Those that met a new page at once would each clear one for it."""
        cdef int64_t slot
        while self.touched < self.capacity:
            slot = fetch_and_add(&self.touched, SLOTS_A_PAGE)
            if slot < self.capacity:
                exchange(&self.slots[slot].high, 0, 0)

    def outworn(self):
        """Whether it is full, and has since met so many other words that a fresh cache would serve better."""
        return self.turned_away > 4 * self.capacity


cdef inline Slot* find(Slot* slots, uint64_t mask, const Key* key, bint* found) noexcept nogil:
    """The first slot with the key, or else the empty one where it belongs."""
    cdef uint64_t at = key.hash & mask, high
    while True:
        high = observe(&slots[at].high)
        found[0] = high == key.high and slots[at].low == key.low
        if found[0] or not high:
            return slots + at
        at = (at + 1) & mask


cdef int64_t drop_fillers(uint32_t* ids, int64_t size) noexcept nogil:
    cdef int64_t at, kept = 0
    cdef uint32_t id
    for at in range(size):
        id = ids[kept] = ids[at]
        kept += id != FILLER
    return kept


cdef int64_t drop_marks(uint32_t* ids, int64_t size, int64_t* ends) noexcept nogil:
    """Leaves only tokens, and notes where each text ends. `ends` needs one place to spare."""
    cdef int64_t run, first, at, kept = 0
    cdef uint32_t id, marks
    for run in range((size + RUN - 1) // RUN):
        first = run * RUN
        if first + RUN <= size:
            marks = 0
            for at in range(RUN):
                marks |= ids[first + at] + (FILLER + 1 - TEXT_END)  # the marks are the highest ids, and so carry
            if marks <= FILLER:
                memmove(ids + kept, ids + first, 4 * RUN)
                kept += RUN
                continue
        for at in range(first, min(first + RUN, size)):
            id = ids[kept] = ids[at]
            ends[0] = kept
            ends += id == TEXT_END
            kept += id < TEXT_END
    return kept


cdef class Worker:
    """One thread's scratch space."""

    cdef Ranks ranks
    cdef Scanner scanner
    cdef bint rejoin
    cdef uint64_t dropout, random
    cdef const uint64_t* next_seed
    cdef bint text_begins
    cdef Cache cache
    cdef int64_t slots_left, overflow_at, overflow_end, turned_away
    cdef KnownWords known
    cdef uint32_t[CHUNK + SPARE] known_ids  # by word of the chunk
    cdef uint32_t[CHUNK + SPARE] others  # the words that are not in `known`; the arrays below have their rows
    cdef Key[CHUNK] keys
    cdef const uint32_t* sources[CHUNK]  # where each word's ids are copied from; NULL for a hole
    cdef uint32_t[CHUNK + 1] counts  # a hole's is its size plus COPIED
    cdef uint32_t[CHUNK + SPARE] unsure
    cdef uint8_t[CHUNK + SPARE] flags
    cdef Hole[MOST_HOLES] holes
    cdef Piece[MOST_HOLES] pieces
    cdef int64_t open_holes

    def __init__(self, Ranks ranks not None, Scanner scanner not None, bint rejoin, double dropout):
        """With `rejoin`, the words of a phrase are encoded one by one, and then merged further together."""
        self.ranks, self.scanner, self.rejoin = ranks, scanner, rejoin
        self.dropout = <uint64_t>(dropout * 2.0 ** 32)
        self.known = KnownWords()

    def encode(self, Cache cache not None, batch, seeds):
        """(ids, offsets) of the texts. Dropout needs a seed for each."""
        cdef TextsView texts = texts_of(batch)
        if self.dropout and (seeds is None or len(seeds) != texts.count):
            raise ValueError("dropout needs a seed for each text")
        ids = np.empty((size_of(&texts) + 2 * texts.count) * (1 + self.rejoin) + RUN, np.uint32)
        offsets = np.zeros(texts.count + 2, np.int64)
        cdef uint32_t* start = u32(ids)
        cdef uint32_t* out = start
        cdef int64_t* ends = i64(offsets) + 1
        cdef int64_t first, size, others
        cdef const uint32_t* starts
        if cache is not self.cache:
            self.cache, self.slots_left = cache, 0
        self.open_holes, self.text_begins = 0, True
        self.next_seed = u64(seeds) if self.dropout else NULL
        self.scanner.begin(batch)
        with nogil:
            if not self.dropout:
                cache.touch()
            while self.scanner.scan():
                if self.dropout:
                    out = self.encode_afresh(out)
                    continue
                first = 0
                while first < self.scanner.words:
                    size = min(<int64_t>CHUNK, self.scanner.words - first)
                    starts = self.scanner.starts + first
                    others = self.known.look_up(self.scanner.text, starts, size, self.known_ids, self.others)
                    self.look_up(starts, others)
                    out = self.write_out(starts, size, others, out)
                    first += size
                    if self.open_holes >= ENOUGH_HOLES:
                        self.fill_holes()
            self.fill_holes()
            size = out - start
            if self.rejoin:
                size = drop_fillers(start, size)
                self.merge_phrases(start, size)
            size = drop_marks(start, size, ends)
            fetch_and_add(&cache.turned_away, self.turned_away)
            self.turned_away = 0
        return ids[:size], offsets[:texts.count + 1]

    cdef void look_up(self, const uint32_t* starts, int64_t words) noexcept nogil:
        """Sets the other words' `sources` and `counts`. A pass with no branch settles most, and later ones the rest."""
        cdef const uint8_t* text = self.scanner.text
        cdef const uint32_t* others = self.others
        cdef Slot* slots = self.cache.slots
        cdef Slot* slot
        cdef Key* keys = self.keys
        cdef uint64_t mask = self.cache.capacity - 1, high
        cdef int64_t i, row, size, unsure, long_words = 0
        cdef bint found
        for i in range(words):
            make_key(keys + i, text + starts[others[i]], starts[others[i] + 1] - starts[others[i]])
            prefetch(slots + (keys[i].hash & mask))
        for i in range(words):
            slot = slots + (keys[i].hash & mask)
            high = observe(&slot.high)
            self.sources[i], self.counts[i] = slot.ids, slot.count
            self.flags[i] = ((high ^ keys[i].high) | (slot.low ^ keys[i].low) | (slot.count > INLINE_IDS)) != 0
        unsure = list_flags(self.flags, words, 1, self.unsure)
        for row in range(unsure):
            prefetch(slots + (keys[self.unsure[row]].hash & mask) + 2)
        for row in range(unsure):
            i = self.unsure[row]
            slot, size = find(slots, mask, keys + i, &found), starts[others[i] + 1] - starts[others[i]]
            if not found:
                self.sources[i], self.counts[i] = <uint32_t*>NULL, size + COPIED
            elif slot.count <= INLINE_IDS:
                self.sources[i], self.counts[i] = slot.ids, slot.count
            else:
                self.sources[i], self.counts[i] = self.cache.overflow + slot.ids[0], slot.ids[1]
                prefetch(self.sources[i])
                self.unsure[long_words] = i
                long_words += size >= LONG
        for row in range(long_words):
            i = self.unsure[row]
            size = starts[others[i] + 1] - starts[others[i]]
            if memcmp(self.sources[i] + self.counts[i], text + starts[others[i]], size):
                self.sources[i], self.counts[i] = <uint32_t*>NULL, size + COPIED

    cdef uint32_t* write_out(
        self, const uint32_t* starts, int64_t words, int64_t others, uint32_t* out
    ) except NULL nogil:
        """Writes each of the other words, and the known words around it."""
        cdef const uint8_t* text = self.scanner.text
        cdef int64_t i, word, count, written = 0, learned
        for i in range(others):
            word, count = self.others[i], self.counts[i]
            out = Worker.write_known(self, starts, written, word + 1, out) - 1  # with this word's PHRASE_START
            if count <= COPIED:
                memcpy(out, self.sources[i], 4 * COPIED)
            elif self.sources[i] != NULL:
                memcpy(out, self.sources[i], 4 * count)
            else:
                self.open_hole(self.keys + i, text + starts[word], count - COPIED, out)
                out -= COPIED
            out, written = out + count, word + 1
            self.flags[i] = (count == 1) & (starts[word + 1] - starts[word] < KNOWN_BYTES)
        learned = list_flags(self.flags, others, 1, self.unsure)
        for i in self.unsure[:learned]:
            word = self.others[i]
            self.known.learn(text + starts[word], starts[word + 1] - starts[word], self.sources[i][0])
        return Worker.write_known(self, starts, written, words, out)

    cdef inline uint32_t* write_known(
        self, const uint32_t* starts, int64_t first, int64_t end, uint32_t* out
    ) noexcept nogil:
        cdef int64_t word
        if self.rejoin:
            for word in range(first, end):
                out[0] = PHRASE_START
                out += self.scanner.marks[starts[word]] != PHRASE_GOES_ON
                out[0] = self.known_ids[word]
                out += 1
            return out
        word = first
        while word < end:
            memcpy(out + word - first, self.known_ids + word, 4 * RUN)
            word += RUN
        return out + end - first

    cdef int open_hole(self, const Key* key, const uint8_t* word, int64_t size, uint32_t* out) except -1 nogil:
        cdef Hole* hole = self.holes + self.open_holes
        cdef Piece* piece = self.pieces + self.open_holes
        piece[0] = Piece(out, size, word)
        if word[0] == END_OF_TEXT:
            out[0] = TEXT_END
            self.remember(key, 1, piece)
        elif size >= <int64_t>sizeof(hole.word):
            self.ranks.merge_long(piece)
        else:  # the scanner's window will have moved on by the time that it is merged
            hole.key, hole.size, piece.word = key[0], size, <uint8_t*>memcpy(hole.word, word, size)
            self.open_holes += 1
        return 0

    cdef int fill_holes(self) except -1 nogil:
        cdef int64_t row
        self.ranks.merge_all(self.pieces, self.open_holes)
        for row in range(self.open_holes):
            prefetch(self.cache.slots + (self.holes[row].key.hash & (self.cache.capacity - 1)))
        for row in range(self.open_holes):
            if self.holes[row].size <= LONGEST_CACHED:
                self.remember(&self.holes[row].key, self.holes[row].size, self.pieces + row)
        self.open_holes = 0
        return 0

    cdef void remember(self, const Key* key, int64_t size, const Piece* piece) noexcept nogil:
        """Puts a word of `size` bytes in the cache, unless that is full or another thread is faster."""
        cdef int64_t count = piece.size, needed = 0, grant
        cdef bint found
        if size >= LONG or count > INLINE_IDS:
            needed = count + ((size + 3) // 4 if size >= LONG else 0)
        if self.slots_left == 0 or self.overflow_at + needed > self.overflow_end:
            grant = self.cache.grants
            if <int64_t>observe(<uint64_t*>&self.cache.granted) < grant:
                grant = fetch_and_add(&self.cache.granted, 1)
            if grant >= self.cache.grants:
                self.turned_away += 1
                return
            self.slots_left, self.overflow_at = GRANT, grant * GRANTED_OVERFLOW
            self.overflow_end = self.overflow_at + GRANTED_OVERFLOW
        cdef Slot* slot = find(self.cache.slots, self.cache.capacity - 1, key, &found)
        if found or not exchange(&slot.high, 0, BEING_WRITTEN):
            return
        self.slots_left -= 1
        slot.low = key.low
        if needed:
            slot.ids[0], slot.ids[1], slot.count = self.overflow_at, count, INLINE_IDS + 1
            memcpy(self.cache.overflow + self.overflow_at, piece.ids, 4 * count)
            if size >= LONG:
                memcpy(self.cache.overflow + self.overflow_at + count, piece.word, size)
            self.overflow_at += needed
        else:
            memcpy(slot.ids, piece.ids, 4 * INLINE_IDS)
            slot.count = count
        announce(&slot.high, key.high)

    cdef int merge_phrases(self, uint32_t* ids, int64_t size) except -1 nogil:
        """Nothing merges across a phrase's start, so a piece takes as many whole phrases as fit a narrow lane."""
        cdef int64_t start = 0, end, pieces = 0
        while start < size:
            end = min(start + 32, size)
            while start < end < size and ids[end] != PHRASE_START:
                end -= 1
            if end == start:
                end += 32
                while end < size and ids[end] != PHRASE_START:
                    end += 1
            self.pieces[pieces] = Piece(ids + start, end - start, NULL)
            pieces, start = pieces + 1, end
            if pieces == MOST_HOLES or start == size:
                self.ranks.merge_all(self.pieces, pieces)
                pieces = 0
        return 0

    cdef uint32_t* encode_afresh(self, uint32_t* out) except NULL nogil:
        cdef const uint32_t* starts = self.scanner.starts
        cdef int64_t i
        cdef Piece piece
        for i in range(self.scanner.words):
            if self.text_begins:
                self.random, self.next_seed = self.next_seed[0], self.next_seed + 1
            piece = Piece(out, starts[i + 1] - starts[i], self.scanner.text + starts[i])
            self.text_begins = piece.word[0] == END_OF_TEXT
            if self.text_begins:
                out[0] = TEXT_END
            else:
                self.ranks.merge_with_dropout(&piece, self.dropout, &self.random)
            out += piece.size
        return out
