# Turns text into ids. Nearly every word has been seen before, and is copied from a cache that all threads share.
#
# Ranks: for each pair that merges, one 64-bit entry (left id, right id, rank) in a cuckoo table, so that a look-up is
# two loads and no branch. Pairs of single bytes also have a dense table.
#
# Cache: open addressing, by the keys of _words.pxd. Entries are added and never changed, so readers take no lock.
# A slot holds up to three ids. More ids, and the bytes of a long word, are in `overflow`. A full cache stays as it is.
#
# Merging a word: its symbols form a linked list, and a tournament tree over (rank, position) gives the next merge.
# That takes n log n steps, however long the word.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy
from libcpp.vector cimport vector

from bart_prep.base._kernel cimport (
    SPREAD_A,
    SPREAD_B,
    Texts,
    allocate,
    fold_product,
    i64,
    prefetch,
    texts_of,
    u32,
    u64,
    unmap,
)
from bart_prep.bpe._scanner cimport END_OF_TEXT, PHRASE_GOES_ON, Scanner
from bart_prep.bpe._words cimport LONG, LOOK_AHEAD, Key, make_key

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
    ID_BITS = 21
    RANK_BITS = 22
    NO_RANK = (1 << RANK_BITS) - 1
    NO_ID = (1 << ID_BITS) - 1
    CHUNK = 1024
    INLINE_IDS = 3
    LONGEST_CACHED = 128
    BEING_WRITTEN = 1  # no key has this `high`
    GRANT = 256  # slots that a thread reserves at a time, with 16 overflow entries for each

cdef struct Slot:
    uint64_t low
    uint64_t high
    uint32_t[INLINE_IDS] ids  # or the offset in `overflow`, then unused
    uint32_t count


cdef struct RankTable:
    uint64_t* entries
    int shift


cdef inline uint32_t rank_of(RankTable table, uint64_t left, uint64_t right) noexcept nogil:
    cdef uint64_t key = (left << ID_BITS | right) + 1
    # An entry with another key has bits left above the rank, so it loses against NO_RANK.
    cdef uint64_t first = table.entries[key * SPREAD_A >> table.shift] ^ key << RANK_BITS
    cdef uint64_t second = table.entries[key * SPREAD_B >> table.shift] ^ key << RANK_BITS
    return min(min(first, second), <uint64_t>NO_RANK)


cdef class Ranks:
    """Merge i turns `lefts[i]` and `rights[i]` into `results[i]`. No pair may come twice."""

    cdef vector[uint64_t] entries
    cdef RankTable table
    cdef vector[uint32_t] results, byte_ids, byte_pairs

    def __init__(self, byte_ids, lefts, rights, results):
        cdef int bits = 8, first, second
        self.byte_ids.assign(u32(byte_ids), u32(byte_ids) + 256)
        self.results.assign(u32(results), u32(results) + <int64_t>len(results))
        while <size_t>1 << bits < 2 * self.results.size() or not self.fill(u32(lefts), u32(rights), bits):
            bits += 1
        self.byte_pairs.resize(65536)
        for first in range(256):
            for second in range(256):
                self.byte_pairs[first << 8 | second] = rank_of(self.table, self.byte_ids[first], self.byte_ids[second])

    cdef bint fill(self, const uint32_t* lefts, const uint32_t* rights, int bits) except -1:
        cdef uint64_t entry, key, at, rank
        cdef int moves
        self.entries.assign(<size_t>1 << bits, 0)
        self.table = RankTable(self.entries.data(), 64 - bits)
        for rank in range(self.results.size()):
            key = (<uint64_t>lefts[rank] << ID_BITS | rights[rank]) + 1
            entry, at, moves = key << RANK_BITS | rank, key * SPREAD_A >> self.table.shift, 0
            while entry:
                moves += 1
                if moves > 1000:
                    return False
                entry, self.entries[at] = self.entries[at], entry
                key = entry >> RANK_BITS
                at ^= (key * SPREAD_A >> self.table.shift) ^ (key * SPREAD_B >> self.table.shift)
        return True


cdef class Cache:
    cdef Slot* slots
    cdef uint32_t* overflow
    cdef int64_t capacity, grants, granted, turned_away

    def __init__(self, int bits):
        self.capacity = <int64_t>1 << bits
        self.grants = self.capacity * 6 // 10 // GRANT
        self.slots = <Slot*>allocate(self.capacity * sizeof(Slot))
        self.overflow = <uint32_t*>allocate(self.overflow_bytes())

    def __dealloc__(self):
        unmap(self.slots, self.capacity * sizeof(Slot))
        unmap(self.overflow, self.overflow_bytes())

    cdef size_t overflow_bytes(self) noexcept:
        return 4 * (self.grants * GRANT * 16 + 16)

    def outworn(self):
        """Whether it is full, and has since met so many other words that a fresh cache would serve better."""
        return self.turned_away > 4 * self.capacity


cdef class Worker:
    """One thread's scratch space."""

    cdef Ranks ranks
    cdef Scanner scanner
    cdef bint rejoin
    cdef Key[CHUNK + LOOK_AHEAD] keys
    cdef vector[uint64_t] tree
    cdef vector[uint32_t] links, skipped
    cdef uint64_t dropout, random
    cdef Cache cache
    cdef int64_t slots_left, overflow_at, overflow_end, turned_away

    def __init__(self, Ranks ranks, Scanner scanner, bint rejoin, double dropout):
        """With `rejoin`, the words of a phrase are encoded one by one, and then merged further together."""
        self.ranks, self.scanner, self.rejoin = ranks, scanner, rejoin
        self.dropout = <uint64_t>(dropout * 2.0 ** 32)

    def encode(self, Cache cache, batch, seeds):
        """(ids, offsets) of the texts. Dropout needs a seed for each."""
        cdef Texts texts = texts_of(batch)
        ids = np.empty(int(batch.lengths.sum()) + texts.count + 16, np.uint32)
        offsets = np.zeros(texts.count + 1, np.int64)
        cdef uint32_t* out = u32(ids)
        cdef int64_t* ends = i64(offsets)
        cdef const uint64_t* text_seeds = u64(seeds) if self.dropout else NULL
        cdef int64_t row = 0, first
        if cache is not self.cache:
            self.cache, self.slots_left = cache, 0
        with nogil:
            while row < texts.count:
                first, row = row, self.scanner.scan(&texts, row)
                if self.dropout:
                    self.encode_afresh(out, ends + first, text_seeds + first)
                else:
                    self.encode_window(out, ends + first)
            fetch_and_add(&cache.turned_away, self.turned_away)
            self.turned_away = 0
        return ids[:ends[texts.count]], offsets

    cdef int encode_window(self, uint32_t* ids, int64_t* ends) except -1 nogil:
        cdef const uint8_t* text = self.scanner.text
        cdef const uint32_t* starts
        cdef const uint32_t* source
        cdef Slot* slots = self.cache.slots
        cdef Slot* slot
        cdef Key* keys = self.keys
        cdef uint64_t mask = self.cache.capacity - 1, at, high
        cdef uint32_t* out = ids + ends[0]
        cdef uint32_t* phrase = out
        cdef int64_t chunk, first, words, i, size, joined = 0
        cdef bint rejoin = self.rejoin
        for chunk in range((self.scanner.words + CHUNK - 1) // CHUNK):
            first = chunk * CHUNK
            words, starts = min(<int64_t>CHUNK, self.scanner.words - first), self.scanner.starts + first
            for i in range(words):
                make_key(keys + i, text + starts[i], starts[i + 1] - starts[i])
            for i in range(words):
                prefetch(slots + (keys[i + LOOK_AHEAD].hash & mask))
                if rejoin:
                    if self.scanner.marks[starts[i]] == PHRASE_GOES_ON:
                        joined = 1
                    else:
                        if joined:
                            out = phrase + self.merge(phrase, out - phrase, NULL)
                        phrase, joined = out, 0
                at = keys[i].hash & mask
                while True:
                    slot = slots + at
                    high = observe(&slot.high)
                    if high == keys[i].high and slot.low == keys[i].low:
                        if slot.count <= INLINE_IDS:
                            memcpy(out, slot.ids, 16)
                            out += slot.count
                            break
                        size, source = starts[i + 1] - starts[i], self.cache.overflow + slot.ids[0]
                        if size < LONG or memcmp(source + slot.ids[1], text + starts[i], size) == 0:
                            copy_ids(out, source, slot.ids[1])
                            out += slot.ids[1]
                            break
                    elif not high:
                        if text[starts[i]] == END_OF_TEXT:
                            ends += 1
                            ends[0] = out - ids
                        else:
                            out += self.learn(slot, keys + i, text + starts[i], starts[i + 1] - starts[i], out)
                        break
                    at = (at + 1) & mask
        return 0

    cdef int encode_afresh(self, uint32_t* ids, int64_t* ends, const uint64_t* seeds) except -1 nogil:
        cdef const uint32_t* starts = self.scanner.starts
        cdef const uint8_t* word
        cdef int64_t i, end = ends[0], done = 0
        for i in range(self.scanner.words):
            word = self.scanner.text + starts[i]
            if i == 0 or (word - 1)[0] == END_OF_TEXT:
                self.random = seeds[done]
            if word[0] == END_OF_TEXT:
                done += 1
                ends[done] = end
            else:
                end += self.merge(ids + end, starts[i + 1] - starts[i], word)
        return 0

    cdef int64_t learn(self, Slot* slot, Key* key, const uint8_t* word, int64_t size, uint32_t* out) except -1 nogil:
        """Encodes a word that is not in the cache, and puts it in the empty slot unless another thread is faster."""
        cdef int64_t count = self.merge(out, size, word), needed = 0, grant
        if size > LONGEST_CACHED:
            return count
        if size >= LONG or count > INLINE_IDS:
            needed = count + ((size + 3) // 4 if size >= LONG else 0)
        if self.slots_left == 0 or self.overflow_at + needed > self.overflow_end:
            grant = self.cache.grants
            if <int64_t>observe(<uint64_t*>&self.cache.granted) < grant:
                grant = fetch_and_add(&self.cache.granted, 1)
            if grant >= self.cache.grants:
                self.turned_away += 1
                return count
            self.slots_left, self.overflow_at = GRANT, grant * GRANT * 16
            self.overflow_end = self.overflow_at + GRANT * 16
        if exchange(&slot.high, 0, BEING_WRITTEN):
            self.slots_left -= 1
            slot.low = key.low
            if needed:
                slot.ids[0], slot.ids[1], slot.count = self.overflow_at, count, INLINE_IDS + 1
                memcpy(self.cache.overflow + self.overflow_at, out, 4 * count)
                if size >= LONG:
                    memcpy(self.cache.overflow + self.overflow_at + count, word, size)
                self.overflow_at += needed
            else:
                memcpy(slot.ids, out, 4 * INLINE_IDS)
                slot.count = count
            announce(&slot.high, key.high)
        return count

    cdef int64_t merge(self, uint32_t* ids, int64_t size, const uint8_t* word) except -1 nogil:
        """Merges the bytes of `word` into `ids`, or else the ids that are there. Returns how many are left."""
        cdef int64_t leaves = 2, at, count = 0
        while leaves < size:
            leaves *= 2
        if <int64_t>self.tree.size() < 2 * leaves:
            self.tree.resize(2 * leaves)
            self.links.resize(2 * leaves + 4)
        cdef uint64_t* tree = self.tree.data()
        cdef uint32_t* after = self.links.data()
        cdef uint32_t* before = after + leaves + 2
        cdef RankTable table = self.ranks.table
        cdef const uint32_t* results = self.ranks.results.data()
        cdef const uint32_t* byte_pairs = self.ranks.byte_pairs.data()
        cdef uint64_t none = <uint64_t>NO_RANK << 32, rank
        cdef uint32_t left, right, previous, following, merged
        for at in range(size):
            after[at], before[at] = at + 1, at - 1
        if word != NULL:
            for at in range(size):
                ids[at] = self.ranks.byte_ids[word[at]]
                tree[leaves + at] = <uint64_t>byte_pairs[word[at] << 8 | word[at + 1]] << 32 | at
        else:
            for at in range(size - 1):
                tree[leaves + at] = <uint64_t>rank_of(table, ids[at], ids[at + 1]) << 32 | at
        for at in range(size - 1, leaves):
            tree[leaves + at] = none
        for at in range(leaves - 1, 0, -1):
            tree[at] = min(tree[2 * at], tree[2 * at + 1])
        ids[size] = NO_ID
        self.skipped.clear()
        while tree[1] < none:
            left = <uint32_t>tree[1]
            if self.dropout and self.drops():
                self.skipped.push_back(left)
                set_leaf(tree, leaves + left, none)
                continue
            while not self.skipped.empty():  # a skipped merge gets another chance after each one that is made
                at = self.skipped.back()
                self.skipped.pop_back()
                set_leaf(tree, leaves + at, <uint64_t>rank_of(table, ids[at], ids[after[at]]) << 32 | at)
            merged = ids[left] = results[tree[leaves + left] >> 32]
            right = after[left]
            following = after[left] = after[right]
            before[following] = left
            set_leaf(tree, leaves + right, none)
            if left:
                previous = before[left]
                rank = rank_of(table, ids[previous], merged)
                set_leaf(tree, leaves + previous, rank << 32 | previous)
            rank = rank_of(table, merged, ids[following])
            set_leaf(tree, leaves + left, rank << 32 | left)
        at = 0
        while at < size:
            ids[count] = ids[at]
            count += 1
            at = after[at]
        return count

    cdef inline bint drops(self) noexcept nogil:
        self.random += SPREAD_A
        return fold_product(self.random, self.random ^ SPREAD_B) >> 32 < self.dropout


cdef inline void set_leaf(uint64_t* tree, uint64_t at, uint64_t value) noexcept nogil:
    tree[at] = value
    while at > 1:
        value = min(value, tree[at ^ 1])
        at >>= 1
        tree[at] = value


cdef inline void copy_ids(uint32_t* out, const uint32_t* source, int64_t count) noexcept nogil:
    """May copy up to seven ids too many."""
    cdef int64_t at
    for at in range(0, count, 8):
        memcpy(out + at, source + at, 32)
