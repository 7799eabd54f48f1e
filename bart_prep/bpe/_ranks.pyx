# Applies merges to a word: always the pair with the lowest rank, and of those the leftmost.
#
# For each pair that merges there is one 64-bit entry (left id, right id, rank) in a cuckoo table, so that a look-up
# is two loads and no branch. Pairs of single bytes also have a dense table.
#
# A word's symbols form a linked list, and each has a key: the rank of its pair with the next, then its position.
# Every merge waits for the one before, so short words are merged in several lanes in step, and their look-ups are
# fetched together; a vector scan finds the smallest key. Longer words use a tournament tree, which stays n log n.

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset
from libcpp.queue cimport priority_queue
from libcpp.vector cimport vector

from bart_prep.base._kernel cimport SPREAD_A, SPREAD_B, allocate, fold_product, prefetch, u32, unmap


cdef extern from * nogil:
    """
    // Positive floats sort as their bits do, and every x86-64 can take the minimum of four floats, but not integers.
    typedef float Floats __attribute__((vector_size(16), aligned(4), may_alias));
    static inline Floats lesser(Floats a, Floats b) { return a < b ? a : b; }
    static inline uint32_t smallest_key(const uint32_t* keys, int count) {
        const Floats* at = (const Floats*)keys;
        Floats a = lesser(at[0], at[1]), b = lesser(at[2], at[3]);
        for (int i = 4; i < count / 4; i += 4) {
            a = lesser(a, lesser(at[i], at[i + 1]));
            b = lesser(b, lesser(at[i + 2], at[i + 3]));
        }
        a = lesser(a, b);
        a = lesser(a, Floats{a[2], a[3], a[2], a[3]});
        float least = lesser(a, Floats{a[1], a[1], a[3], a[3]})[0];
        uint32_t key;
        memcpy(&key, &least, 4);
        return key;
    }
    static inline uint64_t lowest(uint64_t a, uint64_t b, uint64_t c) {
        a = a < b ? a : b;
        asm("" : "+r"(a));  // keeps the compiler from making a branch of it, which nothing could predict
        return a < c ? a : c;
    }
    """
    uint64_t lowest(uint64_t a, uint64_t b, uint64_t c)
    uint32_t smallest_key(const uint32_t* keys, int count)


cdef enum:
    HUGE_PAGE = 1 << 21
    RANK_BITS = 22
    NO_RANK = (1 << RANK_BITS) - 1
    LANES = 16
    WIDTHS = 5  # lanes are 16, 32, 64, 128 or 256 symbols wide
    WIDEST = 256
    NORMAL = 1 << 23  # added to a lane's keys, so that as floats they are not denormal
    NO_KEY = NORMAL + (NO_RANK << 8)

# Symbol i is at index i + 1 of each array, between two fillers.
cdef struct Lane:
    Piece* piece
    uint32_t[WIDEST + 2] keys
    uint32_t[WIDEST + 2] ids
    uint16_t[WIDEST + 2] after
    uint16_t[WIDEST + 2] before


cdef inline uint32_t rank_of(RankTable table, uint64_t left, uint64_t right) noexcept nogil:
    cdef uint64_t key = left << ID_BITS | right
    # An entry with another key has bits left above the rank, so it loses against NO_RANK.
    cdef uint64_t first = table.entries[key * SPREAD_A >> table.shift] ^ key << RANK_BITS
    cdef uint64_t second = table.entries[key * SPREAD_B >> table.shift] ^ key << RANK_BITS
    return lowest(first, second, NO_RANK)


cdef inline void prefetch_rank(RankTable table, uint64_t left, uint64_t right) noexcept nogil:
    cdef uint64_t key = left << ID_BITS | right
    prefetch(table.entries + (key * SPREAD_A >> table.shift))
    prefetch(table.entries + (key * SPREAD_B >> table.shift))


cdef void load_lane(Ranks ranks, Lane* lane, Piece* piece, int width) noexcept nogil:
    cdef int at, size = piece.size
    cdef const uint8_t* word = piece.word
    lane.piece = piece
    for at in range(width + 2):
        lane.keys[at], lane.after[at], lane.before[at] = NO_KEY, at + 1, at - 1
    if word != NULL:
        for at in range(size):  # reads one byte too many, for a key that is replaced below
            lane.ids[at + 1] = ranks.byte_ids[word[at]]
            lane.keys[at + 1] = NORMAL + (ranks.byte_pairs[word[at] << 8 | word[at + 1]] << 8) + at
    else:
        for at in range(size):
            lane.ids[at + 1] = piece.ids[at]
            lane.keys[at + 1] = NORMAL + (rank_of(ranks.table, piece.ids[at], piece.ids[at + 1]) << 8) + at
    lane.keys[size] = NO_KEY
    lane.ids[0] = lane.ids[size + 1] = FILLER


cdef inline void close_up(Piece* piece, const uint32_t* symbols) noexcept nogil:
    """Puts the symbols that are left at the piece's start, and fillers behind them."""
    cdef uint32_t* ids = piece.ids
    cdef int64_t at, count = 0
    cdef uint32_t id
    for at in range(piece.size):
        id, ids[at] = symbols[at], FILLER
        ids[count] = id
        count += id != FILLER
    piece.size = count


cdef int link(Ranks ranks, Piece* piece, vector[uint32_t]& after, vector[uint32_t]& before) except -1 nogil:
    cdef int64_t at
    after.resize(piece.size)
    before.resize(piece.size + 1)
    for at in range(piece.size):
        after[at], before[at] = at + 1, at - 1
        if piece.word != NULL:
            piece.ids[at] = ranks.byte_ids[piece.word[at]]
    return 0


cdef inline uint64_t key_at(RankTable table, const Piece* piece, uint32_t left, uint32_t right) noexcept nogil:
    return <uint64_t>rank_of(table, piece.ids[left], piece.ids[right] if right < piece.size else FILLER) << 32 | left


cdef inline void set_leaf(uint64_t* tree, uint64_t at, uint64_t value) noexcept nogil:
    tree[at] = value
    while at > 1:
        value = min(value, tree[at ^ 1])
        at >>= 1
        tree[at] = value


cdef class Ranks:
    """Merge i turns `lefts[i]` and `rights[i]` into `results[i]`. No pair may come twice."""

    def __init__(self, byte_ids, lefts, rights, results):
        cdef int bits = 8, first, second
        cdef int64_t merges = len(results)
        if len(byte_ids) != 256 or not len(lefts) == len(rights) == merges <= NO_RANK:
            raise ValueError("there must be 256 byte ids, and three ids for each of fewer than 2^22 merges")
        if max([ids.max(initial=0) for ids in (byte_ids, lefts, rights, results)]) >= TEXT_END:
            raise ValueError("an id is too large for the encoder")
        while 1 << bits < 2 * merges or not self.fill(u32(lefts), u32(rights), merges, bits):
            bits += 1
            if <int64_t>1 << bits > 64 * merges + 65536:
                raise ValueError("a pair is listed more than once")
        memcpy(self.byte_ids, u32(byte_ids), 4 * 256)
        memcpy(self.results, u32(results), 4 * merges)
        for first in range(256):
            for second in range(256):
                self.byte_pairs[first << 8 | second] = rank_of(self.table, self.byte_ids[first], self.byte_ids[second])

    def __dealloc__(self):
        unmap(self.table.entries, self.mapped)

    cdef bint fill(self, const uint32_t* lefts, const uint32_t* rights, int64_t merges, int bits) except -1:
        """Makes a table of 2^bits entries, if they suffice. All the tables share huge pages."""
        cdef uint64_t entry, key, at, rank, slots = <uint64_t>1 << bits
        cdef int moves
        unmap(self.table.entries, self.mapped)
        self.table.entries, self.mapped = <uint64_t*>NULL, (8 * slots + 4 * (65536 + merges) + HUGE_PAGE) & -HUGE_PAGE
        self.table = RankTable(<uint64_t*>allocate(self.mapped), 64 - bits)
        memset(self.table.entries, 0xFF, 8 * slots)  # which says that two fillers have no rank
        self.byte_pairs = <uint32_t*>(self.table.entries + slots)
        self.results = self.byte_pairs + 65536
        for rank in range(<uint64_t>merges):
            key = <uint64_t>lefts[rank] << ID_BITS | rights[rank]
            entry, at, moves = key << RANK_BITS | rank, key * SPREAD_A >> self.table.shift, 0
            while ~entry:
                moves += 1
                if moves > 1000:
                    return False
                entry, self.table.entries[at] = self.table.entries[at], entry
                key = entry >> RANK_BITS
                at ^= (key * SPREAD_A >> self.table.shift) ^ (key * SPREAD_B >> self.table.shift)
        return True

    cdef int merge_all(self, Piece* pieces, int64_t count) except -1 nogil:
        """One symbol past each piece must be readable."""
        cdef vector[Piece*] chosen
        cdef int64_t row, found
        cdef int step, width
        chosen.resize(count + 1)
        for step in range(WIDTHS):
            width, found = 16 << step, 0
            for row in range(count):
                chosen[found] = pieces + row
                found += (pieces[row].size <= width) & (pieces[row].size > (width // 2 if step else 0))
            self.merge_short(chosen.data(), found, width)  # they shrink, so no wider pass takes them again
        for row in range(count):
            if pieces[row].size > WIDEST:
                self.merge_long(pieces + row)
        return 0

    cdef void merge_short(self, Piece** pieces, int64_t count, int width) noexcept nogil:
        cdef Lane[LANES] lanes
        cdef Lane* busy[LANES]
        cdef uint32_t[LANES] best
        cdef Lane* lane
        cdef RankTable table = self.table
        cdef const uint32_t* results = self.results
        cdef int64_t waiting = min(count, <int64_t>LANES), active = waiting, turn
        cdef uint32_t left, right, previous, following, merged
        for turn in range(active):
            busy[turn] = lanes + turn
            load_lane(self, busy[turn], pieces[turn], width)
        while active:
            turn = 0
            while turn < active:
                best[turn] = smallest_key(busy[turn].keys + 1, width)
                if best[turn] < NO_KEY:
                    prefetch(results + ((best[turn] - NORMAL) >> 8))
                    turn += 1
                    continue
                close_up(busy[turn].piece, busy[turn].ids + 1)
                if waiting < count:
                    load_lane(self, busy[turn], pieces[waiting], width)
                    waiting += 1
                else:
                    active -= 1
                    busy[turn] = busy[active]
            for turn in range(active):
                lane, left, merged = busy[turn], (best[turn] & 255) + 1, results[(best[turn] - NORMAL) >> 8]
                right = lane.after[left]
                following = lane.after[right]
                prefetch_rank(table, lane.ids[lane.before[left]], merged)
                prefetch_rank(table, merged, lane.ids[following])
                lane.after[left], lane.before[following] = following, left
                lane.ids[left], lane.ids[right], lane.keys[right] = merged, FILLER, NO_KEY
            for turn in range(active):
                lane, left = busy[turn], (best[turn] & 255) + 1
                previous, merged = lane.before[left], lane.ids[left]
                lane.keys[left] = NORMAL + (rank_of(table, merged, lane.ids[lane.after[left]]) << 8) + left - 1
                lane.keys[previous] = NORMAL + (rank_of(table, lane.ids[previous], merged) << 8) + previous - 1

    cdef int merge_long(self, Piece* piece) except -1 nogil:
        cdef int64_t size = piece.size, at
        cdef vector[uint64_t] nodes
        cdef vector[uint32_t] after, before
        link(self, piece, after, before)
        nodes.resize(2 * size)
        cdef uint64_t* tree = nodes.data()
        cdef uint32_t* ids = piece.ids
        cdef uint32_t left, right
        for at in range(size):
            tree[size + at] = key_at(self.table, piece, at, at + 1)
        for at in range(size - 1, 0, -1):
            tree[at] = min(tree[2 * at], tree[2 * at + 1])
        while tree[1] >> 32 != NO_RANK:
            left = <uint32_t>tree[1]
            right = after[left]
            ids[left], ids[right], after[left] = self.results[tree[1] >> 32], FILLER, after[right]
            before[after[left]] = left
            set_leaf(tree, size + right, <uint64_t>NO_RANK << 32)
            set_leaf(tree, size + left, key_at(self.table, piece, left, after[left]))
            if left:
                set_leaf(tree, size + before[left], key_at(self.table, piece, before[left], left))
        close_up(piece, piece.ids)
        return 0

    cdef int merge_with_dropout(self, Piece* piece, uint64_t dropout, uint64_t* random) except -1 nogil:
        """Skips each merge with a chance of `dropout` in 2^32.

        In `tokenizers`, skipped merges get another chance whenever an entry of its queue is not skipped, even a stale
        one. That sets how much a given rate splits, so this keeps the same kind of queue.
        """
        cdef priority_queue[uint64_t] queue  # of inverted keys
        cdef vector[uint64_t] skipped
        cdef vector[uint32_t] after, before
        cdef uint32_t* ids = piece.ids
        cdef uint32_t left, right
        cdef uint64_t key, again
        link(self, piece, after, before)
        for left in range(piece.size):
            queue.push(~key_at(self.table, piece, left, left + 1))
        while not queue.empty() and ~queue.top() >> 32 != NO_RANK:
            key = ~queue.top()
            queue.pop()
            random[0] += SPREAD_A
            if fold_product(random[0], random[0] ^ SPREAD_B) >> 32 < dropout:
                skipped.push_back(key)
                continue
            for again in skipped:
                queue.push(~again)
            skipped.clear()
            left = <uint32_t>key
            right = after[left]
            if key_at(self.table, piece, left, right) == key:
                ids[left], ids[right], after[left] = self.results[key >> 32], FILLER, after[right]
                before[after[left]] = left
                queue.push(~key_at(self.table, piece, left, after[left]))
                if left:
                    queue.push(~key_at(self.table, piece, before[left], left))
        close_up(piece, piece.ids)
        return 0


cdef class LibraryRanks(Ranks):
    """Has no merges of its own: `encode_words` gives the ids of some strings, with the id `separator` after each.

    A word has room for one id a byte. One that needs more gets the separator alone.
    """

    cdef object encode_words
    cdef uint32_t separator

    def __init__(self, encode_words, separator):
        self.encode_words, self.separator = encode_words, separator

    cdef int merge_all(self, Piece* pieces, int64_t count) except -1 nogil:
        cdef int64_t row, at, size = 0
        cdef uint32_t id
        with gil:
            for id in self.encode_words([pieces[row].word[:pieces[row].size].decode() for row in range(count)]):
                if id != self.separator:
                    if size < pieces.size:
                        pieces.ids[size] = id
                    size += 1
                    continue
                if size > pieces.size:
                    pieces.ids[0], size = id, 1
                for at in range(size, pieces.size):
                    pieces.ids[at] = FILLER
                pieces.size, size = size, 0
                pieces += 1
        return 0

    cdef int merge_long(self, Piece* piece) except -1 nogil:
        return self.merge_all(piece, 1)
