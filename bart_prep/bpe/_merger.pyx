# The merge loop's state: every distinct word, the count of each pair of neighbouring tokens, and where it occurs.
#
# Words are dealt out to a few parts, which threads work on at once. A part lays its words out in `cells`, one cell
# for each starting symbol, with gaps between them. Cells have 16 bits if the ids allow it, else 32. A merged token
# covers several cells. The first and the last hold its id, so both of its neighbours are one step away. Words with
# the same count lie together, and `weights` gives the count for each block of cells.
#
# A pair occurs "at" the first cell of its right token. Each part lists, in rising order, where a pair has occurred.
# A merge overwrites that cell or the one before it, so an entry that has gone stale is noticed when it is used.
# A merge visits only its own list. It tallies the neighbours that it meets, since every pair that appears or
# disappears is a neighbour next to the merged tokens. The main thread adds the tallies up, and the parts file the new
# pairs' places before their next merge.
#
# The lists have a fixed room, since for text without spaces they would take several times the cells' memory. If not
# all pairs fit, the rarer ones are counted but not listed. When such a pair becomes the best, the caller packs the
# cells to one for each token and has the lists made anew. The room changes the time, and never the merges.
#
# A pair's count only falls once the pair exists. So pairs below `floor` are not kept at all, and should the best
# count ever sink below the floor, the caller indexes again with a lower one. Of the rest, only those near the
# best count are in the queue, which stays small enough for the processor's cache. The others wait in no order.
#
# With many tokens, most pairs are rare, and a table of them all would be several times the cells' size. So indexing
# may first add the counts up by hash alone, in `sketch`. A pair whose bucket stays below the floor is then passed over.

cimport cython
from libc.stdint cimport INT64_MAX, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libcpp.algorithm cimport sort
from libcpp.queue cimport priority_queue
from libcpp.vector cimport vector

from bart_prep.base._kernel cimport SPREAD_A, allocate, check_ranges, i64, prefetch, shrink, u32, unmap

import numpy as np


cdef extern from * nogil:
    """
    #include <sched.h>
    #include <unistd.h>
    // Ordered as the trainer of `tokenizers` orders them: by count, then by the smaller ids.
    struct Candidate {
        int64_t count;
        uint64_t key;
        uint32_t pair, places;
        bool operator<(const Candidate& other) const {
            return count != other.count ? count < other.count : key < other.key;
        }
    };
    static inline int observe(int* state) { return __atomic_load_n(state, __ATOMIC_ACQUIRE); }
    static inline void announce(int* state, int value) { __atomic_store_n(state, value, __ATOMIC_RELEASE); }
    static inline bool claim(int* state, int seen, int value) {
        return observe(state) == seen && __sync_bool_compare_and_swap(state, seen, value);
    }
    // Most waits are shorter than going to sleep and waking up would take, so a thread spins before it sleeps.
    static inline void idle(uint64_t spins) {
        if (spins > 2048) usleep(100);
        else if (spins % 1024 == 0) sched_yield();
    #ifdef __SSE2__
        __builtin_ia32_pause();
    #endif
    }
    """
    int observe(int* state)
    void announce(int* state, int value)
    bint claim(int* state, int seen, int value)
    void idle(uint64_t spins)
    int add_atomically "__sync_fetch_and_add"(int* at, int amount)
    const uint32_t NO_PAIR "0xFFFFFFFFU"

    ctypedef struct Candidate:
        int64_t count
        uint64_t key
        uint32_t pair  # the number of its list, or NO_PAIR
        uint32_t places  # at most so many are left


cdef enum:
    BLOCK_BITS = 8
    BLOCK = 1 << BLOCK_BITS
    LOOK_AHEAD = 24
    WORTH_SHARING = 64  # with fewer places than this, waking the helpers costs more than it saves

cdef enum:
    RESTING
    OFFERED
    TAKEN
    DISMISSED

ctypedef fused symbol_t:
    uint8_t
    uint32_t

ctypedef fused cell_t:
    uint16_t
    uint32_t

cdef struct Entry:
    uint64_t key
    int64_t value

cdef struct Tally:
    int64_t weight
    uint32_t places
    uint32_t neighbour  # twice its id, plus one if it is on the right
    uint32_t pair  # the number of the list of the pair that it forms with the new token, or NO_PAIR
    uint32_t total  # its row among the totals

cdef struct Sighting:
    uint32_t at
    uint32_t tally

cdef struct Span:
    uint32_t* at
    int64_t size


cdef inline uint64_t pair_key(uint32_t left, uint32_t right) noexcept nogil:
    """Never 0, and larger for smaller ids."""
    return ~(<uint64_t>left << 32 | right)


cdef inline uint64_t bucket_of(uint64_t key, int shift) noexcept nogil:
    return (key ^ key >> 29) * SPREAD_A >> shift


cdef cppclass PairTable:
    vector[Entry] entries
    int64_t used
    int shift

    int clear(size_t slots) except -1 nogil:
        this.used, this.shift = 0, 54
        while <size_t>1 << (64 - this.shift) < slots:
            this.shift -= 1
        vector[Entry]().swap(this.entries)
        this.entries.resize(<size_t>1 << (64 - this.shift))
        return 0

    Entry* home(uint64_t key) noexcept nogil:
        return this.entries.data() + bucket_of(key, this.shift)

    Entry* find(uint64_t key) noexcept nogil:
        """The key's entry, or the empty one where it belongs."""
        cdef Entry* entry = this.home(key)
        while min(entry.key ^ key, entry.key):  # one branch, which seldom loops
            entry = entry + 1 if entry != &this.entries.back() else this.entries.data()
        return entry

    Entry* insert(uint64_t key, int64_t value) except NULL nogil:
        cdef vector[Entry] old
        cdef Entry moved
        if this.used * 5 > <int64_t>this.entries.size() * 2:
            old.resize(2 * this.entries.size())
            old.swap(this.entries)
            this.shift -= 1
            for moved in old:
                if moved.key:
                    this.find(moved.key)[0] = moved
        cdef Entry* entry = this.find(key)
        entry[0] = Entry(key, value)
        this.used += 1
        return entry


cdef cppclass Part:
    char[128] apart  # keeps each state in a cache line of its own
    int state
    char[128] also_apart
    int64_t size
    void* cells
    vector[int64_t] weights
    uint32_t* places  # all the lists, back to back
    uint32_t* places_end
    int64_t room  # the entries of `places`
    vector[Span] spans  # by pair number
    Sighting* sightings  # of the last merge, at the far end of `places`; NULL if there was no room for them
    int64_t sighted
    vector[Tally] tallies  # row 0 stands for "none"
    uint32_t tallied
    vector[uint32_t] tally_of  # by neighbour
    vector[uint32_t*] cursors  # by tally
    PairTable seen  # while indexing: a pair's row among `found`, where row 0 takes all other pairs
    vector[Tally] found


cdef void open_lists(Part* part, Tally* tallies, int64_t count, uint32_t** cursors) noexcept nogil:
    """Makes room for the places of each tally's pair."""
    cdef int64_t row
    for row in range(count):
        cursors[row] = NULL
        if tallies[row].pair != NO_PAIR:
            cursors[row] = part.places_end
            part.spans[tallies[row].pair] = Span(part.places_end, tallies[row].places)
            part.places_end += tallies[row].places


cdef inline void file_place(uint32_t** cursor, uint32_t at, uint32_t* nowhere) noexcept nogil:
    cdef uint32_t* place = cursor[0]
    cdef bint kept = place != NULL
    (place if kept else nowhere)[0] = at
    cursor[0] = place + kept


cdef void file_sightings(Part* part) noexcept nogil:
    cdef uint32_t** cursors = part.cursors.data()
    cdef Tally* tallies = part.tallies.data()
    cdef Sighting* sightings = part.sightings
    cdef int64_t row
    open_lists(part, tallies + 1, part.tallied, cursors + 1)
    for row in range(part.sighted):
        file_place(cursors + sightings[row].tally, sightings[row].at, part.places)
    for row in range(1, part.tallied + 1):
        part.tally_of[tallies[row].neighbour] = 0
        tallies[row].weight = tallies[row].places = 0
    part.sighted = part.tallied = 0


cdef inline uint32_t tally_up(
    Tally* tallies, uint32_t* tally_of, uint32_t* tallied, uint32_t neighbour, int64_t weight
) noexcept nogil:
    cdef uint32_t row = tally_of[neighbour]
    cdef uint32_t fresh = row == 0
    tallied[0] += fresh
    row |= tallied[0] & -fresh
    tally_of[neighbour] = row
    tallies[row].neighbour = neighbour
    tallies[row].weight += weight
    tallies[row].places += 1
    return row


cdef inline uint32_t cell_at(const void* cells, bint narrow, int64_t at) noexcept nogil:
    return (<const uint16_t*>cells)[at] if narrow else (<const uint32_t*>cells)[at]


cdef inline uint64_t pair_at(const void* cells, bint narrow, int64_t at) noexcept nogil:
    return pair_key(cell_at(cells, narrow, at - 1), cell_at(cells, narrow, at))


cdef inline void set_cell(void* cells, bint narrow, int64_t at, uint32_t id) noexcept nogil:
    if narrow:
        (<uint16_t*>cells)[at] = id
    else:
        (<uint32_t*>cells)[at] = id


cdef void merge_places(
    Part* part, cell_t* cells, Span span, uint32_t left, uint32_t right, uint32_t merged, const uint32_t* widths
) noexcept nogil:
    cdef const int64_t* weights = part.weights.data()
    cdef Tally* tallies = part.tallies.data()
    cdef uint32_t* tally_of = part.tally_of.data()
    cdef Sighting[2] nowhere
    # A place gives two sightings of two entries each, and these become two places.
    cdef bint fits = part.places + part.room - part.places_end >= 6 * span.size
    part.sightings = <Sighting*>(part.places + part.room) - 2 * span.size if fits else NULL
    cdef Sighting* sighting = part.sightings if fits else &nowhere[0]
    cdef uint32_t left_width = widths[left], right_width = widths[right], at, start, end, row, tallied = 0
    cdef int64_t first, entry, weight, live
    for entry in range(min(<int64_t>LOOK_AHEAD, span.size)):
        prefetch(cells + span.at[entry])
    for first in range(0, span.size, 256):
        # Stale places are dropped without a branch, in a first pass that also fetches the cells.
        live = first
        for entry in range(first, min(first + 256, span.size)):
            prefetch(cells + span.at[min(entry + LOOK_AHEAD, span.size - 1)])
            at = span.at[live] = span.at[entry]
            live += (cells[at] == right) & (cells[at - 1] == left)
        for entry in range(first, live):
            at = span.at[entry]
            if cells[at - 1] != left:  # as in "aaa": the merge before took the left token
                continue
            start, end, weight = at - left_width, at + right_width, weights[at >> BLOCK_BITS]
            cells[start] = cells[at] = cells[end - 1] = <cell_t>merged
            row = tally_up(tallies, tally_of, &tallied, <uint32_t>cells[start - 1] << 1, weight)
            sighting[0] = Sighting(start, row)
            row = tally_up(tallies, tally_of, &tallied, <uint32_t>cells[end] << 1 | 1, weight)
            sighting[1] = Sighting(end, row)
            sighting += 2 * fits
    part.sighted, part.tallied = sighting - part.sightings if fits else 0, tallied


def cell_size(most_tokens):
    return 2 if most_tokens < 1 << 16 else 4


@cython.final
cdef class Merger:
    """The caller goes through the steps in the order that the docstrings give, for each part where they take one."""

    cdef vector[Part] parts
    cdef vector[uint32_t] widths  # the cells that each token covers
    cdef vector[uint8_t] opens  # if not empty, only merges across words are allowed: which tokens start a word
    cdef uint32_t gap, first_new
    cdef bint narrow
    cdef int64_t cell_size
    cdef int64_t floor, bar, least_listed
    cdef vector[int] sketch
    cdef int sketch_shift, sketch_floor
    cdef PairTable counts
    cdef priority_queue[Candidate] queue  # at or above the bar
    cdef vector[Candidate] waiting
    cdef uint32_t pairs
    cdef vector[uint64_t] listed  # while indexing: the pairs that get a list
    cdef vector[Tally] totals
    cdef vector[uint32_t] total_of
    cdef uint32_t left, right, merged, chosen, places  # of the merge in hand

    def __init__(self, int parts, uint32_t tokens, uint32_t most_tokens, opens):
        if parts < 1 or not tokens <= most_tokens < 1 << 30:
            raise ValueError("there must be a part, and room for the tokens")
        self.parts.resize(parts)
        self.gap, self.first_new = most_tokens, tokens
        self.cell_size = cell_size(most_tokens)
        self.narrow = self.cell_size == 2
        self.widths.assign(most_tokens + 1, 1)
        if opens is not None:
            self.opens = opens
            self.opens.resize(most_tokens + 1, 1)
        self.totals.resize(2 * most_tokens + 4)
        self.total_of.resize(2 * most_tokens + 2)

    def __dealloc__(self):
        for index in range(self.parts.size()):
            unmap(self.parts[index].cells, self.cell_size * self.parts[index].size)
            unmap(self.parts[index].places, 4 * self.parts[index].room)

    cdef Part* part(self, size_t index) except NULL:
        if index >= self.parts.size():
            raise ValueError(f"there is no part {index}")
        return &self.parts[index]

    def lay_out(self, int index, const symbol_t[::1] symbols, id_of, starts, ends, counts, chosen):
        """Gives a part the `chosen` words, which are sorted by count. Word i is `id_of[symbols[starts[i]:ends[i]]]`."""
        cdef Part* part = self.part(index)
        check_ranges(starts, ends, symbols.shape[0])
        if len(counts) != len(starts) or (len(chosen) and not 0 <= chosen.min() <= chosen.max() < len(starts)):
            raise ValueError("a word is missing, or its count")
        if np.max(symbols, initial=0) >= len(id_of) or id_of.max() >= self.first_new:
            raise ValueError("a word has a symbol that is not in the vocabulary")
        cdef const uint32_t* ids = u32(id_of)
        cdef const int64_t* first = i64(starts)
        cdef const int64_t* last = i64(ends)
        cdef const int64_t* amounts = i64(counts)
        cdef const int64_t* rows = i64(chosen)
        cdef int64_t words = len(chosen), word, row, at = 1, symbol, weight = 0
        cdef bint narrow = self.narrow
        cdef double total = 0
        cdef void* cells
        with nogil:
            for word in range(words):
                row = rows[word]
                if amounts[row] != weight:
                    at, weight = (at + BLOCK - 1) & -BLOCK, amounts[row]
                at += last[row] - first[row] + 1
                total += <double><uint64_t>(weight - 1) * (last[row] - first[row] + 1)
            if at >> 32 or total * self.parts.size() > 2.0 ** 62:
                raise ValueError("the words are too many, or their counts too large or below 1")
            part.cells = cells = allocate(self.cell_size * at)
            part.size = at
            part.tallies.resize(self.totals.size())
            part.cursors.resize(self.totals.size())
            part.tally_of.resize(self.total_of.size())
            at = self.end_word(part, 0, 0)
            for word in range(words):
                prefetch(&symbols[first[rows[min(word + 16, words - 1)]]])
                row = rows[word]
                at = self.begin_word(part, at, amounts[row])
                for symbol in range(first[row], last[row]):
                    set_cell(cells, narrow, at, ids[symbols[symbol]])
                    at += 1
                at = self.end_word(part, at, amounts[row])

    cdef inline int64_t begin_word(self, Part* part, int64_t at, int64_t weight) noexcept nogil:
        """A word with another count than the one before starts a new block."""
        while weight != part.weights.back() and at % BLOCK:
            set_cell(part.cells, self.narrow, at, self.gap)
            at += 1
        return at

    cdef inline int64_t end_word(self, Part* part, int64_t at, int64_t weight) except -1 nogil:
        set_cell(part.cells, self.narrow, at, self.gap)
        while <int64_t>part.weights.size() << BLOCK_BITS <= at:
            part.weights.push_back(weight)
        return at + 1

    def cells(self):
        return sum([self.parts[index].size for index in range(self.parts.size())])

    def pack(self, int index):
        """Before indexing again: drops the lists, and the words that are one token. Each token then has one cell."""
        cdef Part* part = self.part(index)
        cdef void* cells = part.cells
        cdef const uint32_t* widths = self.widths.data()
        cdef vector[int64_t] weights
        cdef int64_t at = 1, out, weight
        cdef uint32_t id, gap = self.gap
        cdef bint narrow = self.narrow
        with nogil:
            file_sightings(part)
            unmap(part.places, 4 * part.room)
            part.places = NULL
            weights.swap(part.weights)
            out = self.end_word(part, 0, 0)
            while at < part.size:
                id = cell_at(cells, narrow, at)
                if id == gap or cell_at(cells, narrow, at + widths[id]) == gap:
                    at += widths[id]
                    continue
                weight = weights[at >> BLOCK_BITS]
                out = self.begin_word(part, out, weight)
                while id != gap:
                    set_cell(cells, narrow, out, id)
                    out, at = out + 1, at + widths[id]
                    id = cell_at(cells, narrow, at)
                out = self.end_word(part, out, weight)
            part.cells, part.size = shrink(cells, self.cell_size * part.size, self.cell_size * out), out

    cdef inline bint allows(self, uint32_t left, uint32_t right) noexcept nogil:
        return self.opens.empty() or (self.opens[left] and (left >= self.first_new or self.opens[right]))

    def set_floor(self, int64_t floor, int sketch_bits):
        """Indexing with a new floor, first step. With 0 bits there is no sketch."""
        if floor < 1 or not 0 <= sketch_bits <= 32:
            raise ValueError("the floor must be positive, and the sketch have at most 32 bits")
        self.floor, self.sketch_floor, self.sketch_shift = floor, min(floor, 1 << 20), 64 - sketch_bits
        self.sketch.assign(<size_t>1 << sketch_bits if sketch_bits else 0, 0)

    def sketch_pairs(self, int index):
        """Indexing with a new floor, second step."""
        cdef Part* part = self.part(index)
        cdef const void* cells = part.cells
        cdef uint32_t left, right, gap = self.gap
        cdef bint narrow = self.narrow
        cdef int64_t at
        cdef int* bucket
        with nogil:
            for at in range(1, 0 if self.sketch.empty() else part.size):
                prefetch(self.sketched(pair_at(cells, narrow, min(at + LOOK_AHEAD, part.size - 1))))
                left, right = cell_at(cells, narrow, at - 1), cell_at(cells, narrow, at)
                bucket = self.sketched(pair_key(left, right))
                if observe(bucket) < self.sketch_floor and left != gap and right != gap and self.allows(left, right):
                    add_atomically(bucket, min(part.weights[at >> BLOCK_BITS], <int64_t>self.sketch_floor))

    cdef inline int* sketched(self, uint64_t key) noexcept nogil:
        # Not the hash of a PairTable, where the pairs that share a bucket here would collide again.
        return self.sketch.data() + bucket_of(~key, self.sketch_shift)

    def count_pairs(self, int index):
        """Indexing with a new floor, third step."""
        cdef Part* part = self.part(index)
        cdef const void* cells = part.cells
        cdef uint32_t left, right, gap = self.gap
        cdef bint narrow = self.narrow
        cdef int64_t at
        cdef Entry* entry
        cdef Tally* tally
        with nogil:
            part.seen.clear(0)
            part.found.assign(1, Tally(0, 0, 0, NO_PAIR, 0))
            for at in range(1, part.size):
                left, right = cell_at(cells, narrow, at - 1), cell_at(cells, narrow, at)
                if left == gap or right == gap or not self.allows(left, right):
                    continue
                entry = part.seen.find(pair_key(left, right))
                if not entry.key:
                    if not self.sketch.empty() and self.sketched(pair_key(left, right))[0] < self.sketch_floor:
                        continue
                    entry = part.seen.insert(pair_key(left, right), part.found.size())
                    part.found.push_back(Tally(0, 0, 0, NO_PAIR, 0))
                tally = &part.found[entry.value]
                tally.weight += part.weights[at >> BLOCK_BITS]
                tally.places += 1

    def keep_pairs(self):
        """Indexing with a new floor, fourth step: keeps the pairs that occur at least `floor` times."""
        cdef Candidate candidate
        cdef Entry entry
        cdef Part* part
        cdef int64_t row
        cdef size_t index, other
        with nogil:
            vector[int]().swap(self.sketch)
            self.counts.clear(0)
            self.queue = priority_queue[Candidate]()
            self.waiting.clear()
            for index in range(self.parts.size()):
                for entry in self.parts[index].seen.entries:
                    if self.parts[index].found[entry.value].weight == 0:  # none, or an earlier part has it too
                        continue
                    candidate = Candidate(0, entry.key, NO_PAIR, 0)
                    for other in range(index, self.parts.size()):
                        part = &self.parts[other]
                        row = part.seen.find(entry.key).value
                        candidate.count += part.found[row].weight
                        candidate.places += part.found[row].places
                        part.found[row].weight = 0
                    if candidate.count >= self.floor:
                        self.counts.insert(entry.key, candidate.count)
                        self.waiting.push_back(candidate)

    def choose_lists(self, int64_t room):
        """Indexing, next step: the best pair gets a list, and as many more as have `room` places in all."""
        cdef Candidate candidate
        cdef int64_t kept = 0, places = 0
        with nogil:
            while not self.queue.empty():
                self.waiting.push_back(self.queue.top())
                self.queue.pop()
            for candidate in self.waiting:
                candidate.count = self.counts.find(candidate.key).value
                if candidate.count >= self.floor:
                    candidate.pair, candidate.places = NO_PAIR, min(<int64_t>candidate.places, candidate.count)
                    self.waiting[kept] = candidate
                    kept, places = kept + 1, places + candidate.places
            self.waiting.resize(kept)
            self.counts.clear(kept * 5 // 2)
            for candidate in self.waiting:
                self.counts.insert(candidate.key, candidate.count)
            if places > room:
                sort(self.waiting.begin(), self.waiting.end())
            self.listed.clear()
            while kept and (self.listed.empty() or self.waiting[kept - 1].places <= room):
                kept -= 1
                room -= self.waiting[kept].places
                self.waiting[kept].pair = self.listed.size()
                self.listed.push_back(self.waiting[kept].key)
            self.least_listed = self.waiting[kept - 1].count if kept else self.floor
            self.bar, self.pairs = INT64_MAX, self.listed.size()
            self.widths.assign(self.widths.size(), 1)

    cdef int count_places(self, Part* part) except -1 nogil:
        """Does the work of `count_pairs` for the listed pairs alone."""
        cdef const void* cells = part.cells
        cdef bint narrow = self.narrow
        cdef int64_t at
        part.seen.clear(min(16 * self.listed.size(), <size_t>1 << 16))
        part.found.assign(self.listed.size() + 1, Tally(0, 0, 0, NO_PAIR, 0))
        for at in range(<int64_t>self.listed.size()):
            part.seen.insert(self.listed[at], at + 1)
        cdef Tally* found = part.found.data()
        for at in range(1, part.size):
            found[part.seen.find(pair_at(cells, narrow, at)).value].places += 1
        return 0

    def list_places(self, int index, int64_t room):
        """Indexing, last step. The part's lists, and those that its merges add, get `room` entries."""
        cdef Part* part = self.part(index)
        cdef const void* cells = part.cells
        cdef bint narrow = self.narrow
        cdef vector[uint32_t*] cursors
        cdef int64_t at, row, places = 1
        with nogil:
            if part.found.empty():
                self.count_places(part)
            for at in range(<int64_t>self.listed.size()):
                row = part.seen.find(self.listed[at]).value
                if row:
                    part.found[row].pair = at
                    places += part.found[row].places
            part.room = max(room, places)
            part.places = <uint32_t*>allocate(4 * part.room)
            part.places_end = part.places + 1  # entry 0 takes the places of pairs that have no list
            cursors.resize(part.found.size())
            part.spans.assign(self.pairs, Span(NULL, 0))
            open_lists(part, part.found.data(), part.found.size(), cursors.data())
            for at in range(1, part.size):
                file_place(&cursors[part.seen.find(pair_at(cells, narrow, at)).value], at, part.places)
            part.seen.clear(0)
            vector[Tally]().swap(part.found)

    cdef int line_up(self, Candidate candidate) except -1 nogil:
        if candidate.count >= self.bar:
            self.queue.push(candidate)
        elif candidate.count >= self.floor:
            self.waiting.push_back(candidate)
        return 0

    cdef int lower_bar(self) except -1:
        cdef Candidate candidate
        cdef vector[Candidate] called
        cdef int64_t highest = 0, kept = 0
        for candidate in self.waiting:
            highest = max(highest, candidate.count)
        self.bar = max(highest - highest // 4, self.floor)
        for candidate in self.waiting:
            self.waiting[kept] = candidate
            kept += candidate.count < self.bar
            if candidate.count >= self.bar:
                called.push_back(candidate)
        self.waiting.resize(kept)
        for candidate in called:
            candidate.count = self.counts.find(candidate.key).value
            self.line_up(candidate)
        return 0

    def has_pairs(self):
        """Whether any pair is left above the floor."""
        return not (self.queue.empty() and self.waiting.empty())

    def take_best(self):
        """The most frequent pair as (left id, right id). None if it has no list, or if none is above the floor."""
        cdef Candidate best
        cdef int64_t count
        while not (self.queue.empty() and self.waiting.empty()):
            if self.queue.empty():
                self.lower_bar()
                continue
            best = self.queue.top()
            count = self.counts.find(best.key).value
            if count == best.count and best.pair == NO_PAIR:
                break
            self.queue.pop()
            if count == best.count:
                self.left, self.right = ~best.key >> 32, <uint32_t>~best.key
                self.chosen, self.places = best.pair, best.places
                if not self.queue.empty():
                    prefetch(self.counts.home(self.queue.top().key))
                return self.left, self.right
            best.count = count
            self.line_up(best)
        return None

    def merge(self, uint32_t merged):
        """Merges the pair that `take_best` gave into the token `merged`, which must not occur yet."""
        cdef size_t index, parts = self.parts.size()
        cdef uint64_t spins = 0
        if merged >= self.gap:
            raise ValueError("the vocabulary is full")
        with nogil:
            self.merged = merged
            self.widths[merged] = self.widths[self.left] + self.widths[self.right]
            if self.places < WORTH_SHARING:
                for index in range(parts):
                    self.merge_part(&self.parts[index])
            else:
                for index in range(1, parts):
                    announce(&self.parts[index].state, OFFERED)
                self.merge_part(&self.parts[0])
                for index in range(1, parts):  # a helper that is not running must not hold the others up
                    self.take_offer(&self.parts[index])
                for index in range(1, parts):
                    while observe(&self.parts[index].state) != RESTING:
                        spins += 1
                        idle(spins)
            self.add_up_tallies()

    def assist(self, int index):
        """Merges in one part, on a thread of its own, until `dismiss`."""
        cdef Part* part = self.part(index)
        cdef uint64_t spins = 0
        with nogil:
            while observe(&part.state) != DISMISSED:
                spins = 1 if self.take_offer(part) else spins + 1
                idle(spins)

    def dismiss(self):
        for index in range(self.parts.size()):
            announce(&self.parts[index].state, DISMISSED)

    def recall(self):
        """Undoes `dismiss`, once every helper has returned."""
        for index in range(self.parts.size()):
            announce(&self.parts[index].state, RESTING)

    cdef bint take_offer(self, Part* part) noexcept nogil:
        if not claim(&part.state, OFFERED, TAKEN):
            return False
        self.merge_part(part)
        announce(&part.state, RESTING)
        return True

    cdef void merge_part(self, Part* part) noexcept nogil:
        file_sightings(part)
        cdef Span span = part.spans[self.chosen]
        if self.narrow:
            merge_places(part, <uint16_t*>part.cells, span, self.left, self.right, self.merged, self.widths.data())
        else:
            merge_places(part, <uint32_t*>part.cells, span, self.left, self.right, self.merged, self.widths.data())

    cdef inline uint64_t broken_pair(self, uint32_t neighbour) noexcept nogil:
        return pair_key(self.right, neighbour >> 1) if neighbour & 1 else pair_key(neighbour >> 1, self.left)

    cdef int add_up_tallies(self) except -1 nogil:
        cdef Tally* totals = self.totals.data()
        cdef uint32_t* total_of = self.total_of.data()
        cdef Tally* tally
        cdef Part* part
        cdef uint32_t summed = 0, row, neighbour, places, left, right, merged = self.merged
        cdef size_t index
        cdef bint sighted = True
        for index in range(self.parts.size()):
            part = &self.parts[index]
            sighted &= part.sightings != NULL
            for row in range(1, part.tallied + 1):
                tally = &part.tallies[row]
                tally.total = tally_up(totals, total_of, &summed, tally.neighbour, tally.weight)
                totals[tally.total].places += tally.places - 1
                prefetch(self.counts.home(self.broken_pair(tally.neighbour)))
        # In "abab" the second merge finds the first one's token on its left, and breaks the pair that it had formed.
        cdef int64_t repeats = totals[total_of[merged << 1]].weight
        cdef int64_t count
        cdef Entry* entry
        for row in range(1, summed + 1):
            neighbour, count, places = totals[row].neighbour, totals[row].weight, totals[row].places
            total_of[neighbour] = totals[row].weight = totals[row].places = 0
            totals[row].pair = NO_PAIR
            if neighbour >> 1 == self.gap:
                continue
            if neighbour != merged << 1:
                entry = self.counts.find(self.broken_pair(neighbour))
                entry.value -= count if entry.key else 0
            if neighbour == self.left << 1 | 1:
                count -= repeats
            if count >= self.floor:
                left = merged if neighbour & 1 else neighbour >> 1
                right = neighbour >> 1 if neighbour & 1 else merged
                if self.allows(left, right):
                    if sighted and count >= self.least_listed:
                        totals[row].pair, self.pairs = self.pairs, self.pairs + 1
                    self.counts.insert(pair_key(left, right), count)
                    self.line_up(Candidate(count, pair_key(left, right), totals[row].pair, places))
        for index in range(self.parts.size()):
            part = &self.parts[index]
            if part.spans.size() < self.pairs:
                part.spans.resize(2 * self.pairs)
            for row in range(1, part.tallied + 1):
                part.tallies[row].pair = totals[part.tallies[row].total].pair
        return 0
