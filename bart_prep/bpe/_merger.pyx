# The merge loop's state: every distinct word, the count of each pair of neighbouring tokens, and where it occurs.
#
# Words are dealt out to a few parts, which threads work on at once. A part lays its words out in `cells`, one cell
# for each starting symbol, with gaps between them. A token covers several cells: the first holds its id, and the
# last its id | TAIL, so both neighbours of a token are one step away. Words with the same count lie together, and
# `weights` gives the count for each block of cells.
#
# A pair occurs "at" the first cell of its right token. Each part lists, in rising order, where each pair has
# occurred; an entry that has gone stale is noticed when it is used. A merge visits only its own list. It tallies the
# neighbours that it meets, since every pair that appears or disappears is a neighbour next to the merged tokens.
# The main thread adds the tallies up, and the parts file the new pairs' places before their next merge.
#
# A pair's count only falls once the pair exists. So pairs below `floor` are not kept at all, and should the best
# count ever sink below the floor, the caller indexes again with a lower one. Of the rest, only those near the
# best count are in the queue, which stays small enough for the processor's cache. The others wait in no order.

from libc.stdint cimport INT64_MAX, int64_t, uint8_t, uint32_t, uint64_t
from libcpp.pair cimport pair
from libcpp.queue cimport priority_queue
from libcpp.vector cimport vector

from bart_prep.base._kernel cimport SPREAD_A, allocate, i64, prefetch, u32, unmap


cdef extern from * nogil:
    """
    #include <sched.h>
    static inline int observe(int* state) { return __atomic_load_n(state, __ATOMIC_ACQUIRE); }
    static inline void announce(int* state, int value) { __atomic_store_n(state, value, __ATOMIC_RELEASE); }
    static inline bool claim(int* state, int seen, int value) {
        return observe(state) == seen && __sync_bool_compare_and_swap(state, seen, value);
    }
    static inline void idle(uint32_t spins) {
        if (spins % 1024 == 0) sched_yield();
    #ifdef __x86_64__
        __builtin_ia32_pause();
    #endif
    }
    """
    int observe(int* state)
    void announce(int* state, int value)
    bint claim(int* state, int seen, int value)
    void idle(uint32_t spins)
    const uint32_t TAIL "0x80000000U"
    const uint32_t NO_PAIR "0xFFFFFFFFU"


cdef enum:
    BLOCK_BITS = 8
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

cdef struct Entry:
    uint64_t key
    int64_t value

cdef struct Tally:
    int64_t weight
    uint32_t places
    uint32_t neighbour  # twice its id, plus one if it is on the right
    uint32_t pair  # the number of the pair that it forms with the new token, or NO_PAIR
    uint32_t total  # its row among the totals

cdef struct Sighting:
    uint32_t at
    uint32_t tally

cdef struct Span:
    uint32_t* at
    int64_t size

# Ordered as the trainer of `tokenizers` orders them: by count, then by the smaller ids. Last is the pair's number.
ctypedef pair[pair[int64_t, uint64_t], uint32_t] Candidate


cdef inline uint64_t pair_key(uint32_t left, uint32_t right) noexcept nogil:
    """Never 0, and larger for smaller ids."""
    return ~(<uint64_t>left << 32 | right)


cdef cppclass PairTable:
    vector[Entry] entries
    int64_t used
    int shift

    int clear() except -1 nogil:
        this.entries.assign(1024, Entry(0, 0))
        this.used, this.shift = 0, 54
        return 0

    Entry* home(uint64_t key) noexcept nogil:
        return this.entries.data() + ((key ^ key >> 29) * SPREAD_A >> this.shift)

    Entry* find(uint64_t key) noexcept nogil:
        """The key's entry, or the empty one where it belongs."""
        cdef Entry* entry = this.home(key)
        while entry.key != key and entry.key:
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
    uint32_t* cells
    vector[int64_t] weights
    uint32_t* places  # all the lists, back to back: one entry for a cell at first, then two for a merged cell
    uint32_t* places_end
    vector[Span] spans  # by pair number
    Sighting* sightings
    int64_t sighted
    vector[Tally] tallies  # row 0 stands for "none"
    uint32_t tallied
    vector[uint32_t] tally_of  # by neighbour
    vector[uint32_t*] cursors  # by tally
    PairTable seen  # while indexing: a pair's row among `found`
    vector[Tally] found
    vector[uint64_t] found_keys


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


cdef class Merger:
    cdef vector[Part] parts
    cdef vector[uint32_t] widths  # the cells that each token covers
    cdef vector[uint8_t] opens  # if not empty, only merges across words are allowed: which tokens start a word
    cdef uint32_t gap, first_new
    cdef int64_t floor, bar
    cdef PairTable counts
    cdef priority_queue[Candidate] queue  # at or above the bar
    cdef vector[Candidate] waiting
    cdef uint32_t pairs
    cdef vector[Tally] totals
    cdef vector[uint32_t] total_of
    cdef uint32_t left, right, merged, chosen

    def __init__(self, int parts, uint32_t tokens, uint32_t most_tokens, opens):
        self.parts.resize(parts)
        self.gap, self.first_new = most_tokens, tokens
        self.widths.assign(most_tokens + 1, 1)
        if opens is not None:
            self.opens = opens
            self.opens.resize(most_tokens + 1, 1)
        self.totals.resize(2 * most_tokens + 4)
        self.total_of.resize(2 * most_tokens + 2)

    def __dealloc__(self):
        for index in range(self.parts.size()):
            unmap(self.parts[index].cells, 4 * self.parts[index].size)
            unmap(self.parts[index].places, 12 * self.parts[index].size)
            unmap(self.parts[index].sightings, 8 * self.parts[index].size)

    def lay_out(self, int index, const symbol_t[::1] symbols, id_of, starts, ends, counts):
        """Gives a part its words, sorted by count. Word i is `id_of[symbols[starts[i]:ends[i]]]`."""
        cdef Part* part = &self.parts[index]
        cdef const uint32_t* ids = u32(id_of)
        cdef const int64_t* first = i64(starts)
        cdef const int64_t* last = i64(ends)
        cdef const int64_t* amounts = i64(counts)
        cdef int64_t words = len(counts), word, at = 1, symbol, block = 1 << BLOCK_BITS
        cdef uint32_t gap = self.gap | TAIL
        with nogil:
            for word in range(words):
                if word == 0 or amounts[word] != amounts[word - 1]:
                    at = (at + block - 1) & -block
                at += last[word] - first[word] + 1
            part.size = at
            part.cells = <uint32_t*>allocate(4 * part.size)
            part.places = <uint32_t*>allocate(12 * part.size)
            part.sightings = <Sighting*>allocate(8 * part.size)
            part.tallies.resize(self.totals.size())
            part.cursors.resize(self.totals.size())
            part.tally_of.resize(self.total_of.size())
            part.cells[0], at = gap, 1
            part.weights.push_back(0)
            for word in range(words):
                if word + 16 < words:
                    prefetch(&symbols[first[word + 16]])
                if word == 0 or amounts[word] != amounts[word - 1]:
                    while at % block:
                        part.cells[at] = gap
                        at += 1
                for symbol in range(first[word], last[word]):
                    part.cells[at] = ids[symbols[symbol]]
                    at += 1
                part.cells[at] = gap
                at += 1
                while <int64_t>part.weights.size() << BLOCK_BITS < at:
                    part.weights.push_back(amounts[word])

    cdef inline bint allows(self, uint32_t left, uint32_t right) noexcept nogil:
        return self.opens.empty() or (self.opens[left] and (left >= self.first_new or self.opens[right]))

    def count_pairs(self, int index):
        """Indexing, first step, for each part."""
        cdef Part* part = &self.parts[index]
        cdef const uint32_t* cells = part.cells
        cdef uint32_t left, gap = self.gap
        cdef int64_t at
        cdef Entry* entry
        cdef Tally* tally
        with nogil:
            file_sightings(part)
            part.seen.clear()
            for at in range(1, part.size):
                left = cells[at - 1] & ~TAIL
                if cells[at] & TAIL or left == gap or not Merger.allows(self, left, cells[at]):
                    continue
                entry = part.seen.find(pair_key(left, cells[at]))
                if not entry.key:
                    entry = part.seen.insert(pair_key(left, cells[at]), part.found.size())
                    part.found.push_back(Tally(0, 0, 0, NO_PAIR, 0))
                    part.found_keys.push_back(entry.key)
                tally = &part.found[entry.value]
                tally.weight += part.weights[at >> BLOCK_BITS]
                tally.places += 1

    def choose_pairs(self, int64_t floor):
        """Indexing, second step: keeps the pairs that occur at least `floor` times."""
        cdef PairTable sums
        cdef Entry* entry
        cdef Part* part
        cdef size_t index, row
        with nogil:
            self.floor, self.bar, self.pairs = floor, INT64_MAX, 0
            self.counts.clear()
            self.queue = priority_queue[Candidate]()
            self.waiting.clear()
            sums.clear()
            for index in range(self.parts.size()):
                part = &self.parts[index]
                for row in range(part.found.size()):
                    entry = sums.find(part.found_keys[row])
                    if not entry.key:
                        entry = sums.insert(part.found_keys[row], 0)
                    entry.value += part.found[row].weight
            for index in range(self.parts.size()):
                part = &self.parts[index]
                for row in range(part.found.size()):
                    entry = sums.find(part.found_keys[row])
                    if entry.value >= floor:  # from here on the entry holds ~(the pair's number)
                        entry.value = ~<int64_t>self.add_pair(entry.key, entry.value)
                    if entry.value < 0:
                        part.found[row].pair = ~entry.value

    def list_places(self, int index):
        """Indexing, last step, for each part."""
        cdef Part* part = &self.parts[index]
        cdef const uint32_t* cells = part.cells
        cdef vector[uint32_t*] cursors
        cdef uint32_t left, gap = self.gap
        cdef int64_t at
        with nogil:
            cursors.resize(part.found.size())
            part.spans.assign(self.pairs, Span(NULL, 0))
            part.places_end = part.places + 1  # entry 0 takes the places of pairs that are not kept
            open_lists(part, part.found.data(), part.found.size(), cursors.data())
            for at in range(1, part.size):
                left = cells[at - 1] & ~TAIL
                if not (cells[at] & TAIL or left == gap or not Merger.allows(self, left, cells[at])):
                    file_place(&cursors[part.seen.find(pair_key(left, cells[at])).value], at, part.places)
            part.found.clear()
            part.found_keys.clear()

    cdef uint32_t add_pair(self, uint64_t key, int64_t count) except? 0 nogil:
        self.counts.insert(key, count)
        self.line_up(Candidate(pair[int64_t, uint64_t](count, key), self.pairs))
        self.pairs += 1
        return self.pairs - 1

    cdef int line_up(self, Candidate candidate) except -1 nogil:
        if candidate.first.first >= self.bar:
            self.queue.push(candidate)
        elif candidate.first.first >= self.floor:
            self.waiting.push_back(candidate)
        return 0

    cdef int lower_bar(self) except -1:
        cdef Candidate candidate
        cdef vector[Candidate] called
        cdef int64_t highest = 0, kept = 0
        for candidate in self.waiting:
            highest = max(highest, candidate.first.first)
        self.bar = max(highest - highest // 4, self.floor)
        for candidate in self.waiting:
            self.waiting[kept] = candidate
            kept += candidate.first.first < self.bar
            if candidate.first.first >= self.bar:
                called.push_back(candidate)
        self.waiting.resize(kept)
        for candidate in called:
            candidate.first.first = self.counts.find(candidate.first.second).value
            self.line_up(candidate)
        return 0

    def take_best(self):
        """The most frequent pair as (left id, right id), or None if there is none above the floor."""
        cdef Candidate best
        cdef int64_t count
        while not (self.queue.empty() and self.waiting.empty()):
            if self.queue.empty():
                self.lower_bar()
                continue
            best = self.queue.top()
            self.queue.pop()
            count = self.counts.find(best.first.second).value
            if count == best.first.first:
                self.left, self.right, self.chosen = ~best.first.second >> 32, <uint32_t>~best.first.second, best.second
                if not self.queue.empty():
                    prefetch(self.counts.home(self.queue.top().first.second))
                return self.left, self.right
            best.first.first = count
            self.line_up(best)
        return None

    def merge(self, uint32_t merged):
        """Merges the pair that `take_best` gave into the token `merged`, which must not occur yet."""
        cdef size_t index, parts = self.parts.size()
        cdef uint32_t spins = 0
        with nogil:
            self.merged = merged
            self.widths[merged] = self.widths[self.left] + self.widths[self.right]
            file_sightings(&self.parts[0])
            if self.parts[0].spans[self.chosen].size * parts < WORTH_SHARING:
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
        """Does one part's share of the merges, on a thread of its own, until `dismiss`."""
        cdef Part* part = &self.parts[index]
        cdef uint32_t spins = 0
        with nogil:
            while observe(&part.state) != DISMISSED:
                self.take_offer(part)
                spins += 1
                idle(spins)

    def dismiss(self):
        for index in range(self.parts.size()):
            announce(&self.parts[index].state, DISMISSED)

    def recall(self):
        """Undoes `dismiss`, once every helper has returned."""
        for index in range(self.parts.size()):
            announce(&self.parts[index].state, RESTING)

    cdef void take_offer(self, Part* part) noexcept nogil:
        if claim(&part.state, OFFERED, TAKEN):
            self.merge_part(part)
            announce(&part.state, RESTING)

    cdef void merge_part(self, Part* part) noexcept nogil:
        file_sightings(part)
        cdef Span span = part.spans[self.chosen]
        cdef uint32_t* cells = part.cells
        cdef const int64_t* weights = part.weights.data()
        cdef Tally* tallies = part.tallies.data()
        cdef uint32_t* tally_of = part.tally_of.data()
        cdef Sighting* sighting = part.sightings
        cdef uint32_t left = self.left, right = self.right, merged = self.merged, tallied = 0
        cdef uint32_t left_width = self.widths[left], right_width = self.widths[right], at, start, end, row
        cdef int64_t entry, weight, live = 0
        # Stale places are dropped without a branch, in a first pass that also fetches the cells.
        cdef int64_t first
        for entry in range(min(<int64_t>LOOK_AHEAD, span.size)):
            prefetch(cells + span.at[entry])
        for first in range(0, span.size, 256):
            live = first
            for entry in range(first, min(first + 256, span.size)):
                prefetch(cells + span.at[min(entry + LOOK_AHEAD, span.size - 1)])
                at = span.at[live] = span.at[entry]
                live += (cells[at] == right) & (cells[at - 1] & ~TAIL == left)
            for entry in range(first, live):
                at = span.at[entry]
                if cells[at - 1] & ~TAIL != left:  # as in "aaa": the merge before took the left token
                    continue
                start, end, weight = at - left_width, at + right_width, weights[at >> BLOCK_BITS]
                cells[at] = cells[end - 1] = merged | TAIL
                cells[start] = merged
                row = tally_up(tallies, tally_of, &tallied, cells[start - 1] << 1, weight)
                sighting[0] = Sighting(start, row)
                row = tally_up(tallies, tally_of, &tallied, cells[end] << 1 | 1, weight)
                sighting[1] = Sighting(end, row)
                sighting += 2
        part.sighted, part.tallied = sighting - part.sightings, tallied

    cdef inline uint64_t broken_pair(self, uint32_t neighbour) noexcept nogil:
        return pair_key(self.right, neighbour >> 1) if neighbour & 1 else pair_key(neighbour >> 1, self.left)

    cdef int add_up_tallies(self) except -1 nogil:
        cdef Tally* totals = self.totals.data()
        cdef uint32_t* total_of = self.total_of.data()
        cdef Tally* tally
        cdef Part* part
        cdef uint32_t summed = 0, row, neighbour, left, right, merged = self.merged
        cdef size_t index
        for index in range(self.parts.size()):
            part = &self.parts[index]
            for row in range(1, part.tallied + 1):
                tally = &part.tallies[row]
                tally.total = tally_up(totals, total_of, &summed, tally.neighbour, tally.weight)
                prefetch(self.counts.home(Merger.broken_pair(self, tally.neighbour)))
        # In "abab" the second merge finds the first one's token on its left, and breaks the pair that it had formed.
        cdef int64_t repeats = totals[total_of[merged << 1]].weight
        cdef int64_t count
        cdef Entry* entry
        for row in range(1, summed + 1):
            neighbour, count = totals[row].neighbour, totals[row].weight
            total_of[neighbour] = totals[row].weight = 0
            totals[row].pair = NO_PAIR
            if neighbour >> 1 == self.gap:
                continue
            if neighbour != merged << 1:
                entry = self.counts.find(Merger.broken_pair(self, neighbour))
                entry.value -= count if entry.key else 0
            if neighbour == self.left << 1 | 1:
                count -= repeats
            if count >= self.floor:
                left = merged if neighbour & 1 else neighbour >> 1
                right = neighbour >> 1 if neighbour & 1 else merged
                if Merger.allows(self, left, right):
                    totals[row].pair = self.add_pair(pair_key(left, right), count)
        for index in range(self.parts.size()):
            part = &self.parts[index]
            if part.spans.size() < self.pairs:
                part.spans.resize(2 * self.pairs)
            for row in range(1, part.tallied + 1):
                part.tallies[row].pair = totals[part.tallies[row].total].pair
        return 0
