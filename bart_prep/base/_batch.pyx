# The loops behind TextBatch's methods.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from bart_prep.base._kernel cimport (
    SPREAD_A, TextsView, begin_hash, check_ranges, finish_hash, fold_product, hash_bytes, i64, load8, prefetch,
    size_of, texts_of, u8, u64, white_size
)

import numpy as np


cdef enum:
    LANES = 4
    COPIED = 16  # bytes that are copied whatever a token's size, which saves a branch
    LONG_TEXT = 400  # bytes. The processor overlaps shorter texts by itself.


def join(batch, bytes terminator, joined):
    """Fills `joined`."""
    cdef TextsView texts = texts_of(batch)
    cdef int64_t extra = len(terminator), row, size
    cdef uint8_t last = terminator[0] if extra else 0
    cdef uint8_t* out = u8(joined)
    if size_of(&texts) + extra * texts.count != len(joined):
        raise ValueError("the texts do not fill the array")
    with nogil:
        for row in range(texts.count):
            if row + 8 < texts.count:
                prefetch(texts.data + texts.starts[row + 8])
                prefetch(texts.data + texts.ends[row + 8])
            size = texts.ends[row] - texts.starts[row]
            memcpy(out, texts.data + texts.starts[row], size)
            if extra:
                out[size] = last
            out += size + extra


def spell(batch, const uint32_t[::1] ids, const int64_t[::1] starts, const int64_t[::1] ends):
    """Returns the joined texts of each range of ids, back to back, and their offsets."""
    cdef TextsView tokens = texts_of(batch)
    check_ranges(starts, ends, len(ids))
    offsets = np.zeros(len(starts) + 1, np.int64)
    cdef int64_t* text_ends = i64(offsets) + 1
    cdef int64_t row, at, start, size = 0, last_start = len(batch.data) - COPIED
    with nogil:
        for row in range(starts.shape[0]):
            for at in range(starts[row], ends[row]):
                if ids[at] >= tokens.count:
                    raise IndexError("an id has no text")
                size += tokens.ends[ids[at]] - tokens.starts[ids[at]]
            text_ends[row] = size
    data = np.empty(size + COPIED, np.uint8)
    cdef uint8_t* out = u8(data)
    with nogil:
        for row in range(starts.shape[0]):
            for at in range(starts[row], ends[row]):
                start = tokens.starts[ids[at]]
                size = tokens.ends[ids[at]] - start
                if size <= COPIED and start <= last_start:
                    memcpy(out, tokens.data + start, COPIED)
                else:
                    memcpy(out, tokens.data + start, size)
                out += size
    return data, offsets


def join_strings(list texts):
    """Returns the UTF-8 of the strings, back to back, and their offsets."""
    offsets = np.zeros(len(texts) + 1, np.int64)
    cdef int64_t* ends = i64(offsets)
    encoded = []
    for text in texts:
        if not isinstance(text, str):
            raise TypeError(f"{repr(text)[:60]} is not a string")
        utf8 = (<str>text).encode("utf-8")
        encoded.append(utf8)
        ends[1] = ends[0] + len(utf8)
        ends += 1
    return b"".join(encoded), offsets


def total_size(batch):
    cdef TextsView texts = texts_of(batch)
    return size_of(&texts)


def count_characters(batch):
    cdef TextsView texts = texts_of(batch)
    cdef int64_t total = 0, row = 0, start, end
    with nogil:
        while row < texts.count:
            # Lines lie one line feed apart. Counting many in one go lets the loop below use vector instructions.
            start, end = texts.starts[row], texts.ends[row]
            row += 1
            while row < texts.count and texts.starts[row] == end + 1 and texts.data[end] == 10:
                end = texts.ends[row]
                total -= 1
                row += 1
            total += count_leads(texts.data + start, end - start)
    return total


cdef int64_t count_leads(const uint8_t* text, int64_t size) noexcept nogil:
    cdef int64_t total = 0, at
    cdef uint32_t offset
    cdef uint8_t few
    for at in range(0, size, 240):
        few = 0
        for offset in range(<uint32_t>min(240, size - at)):
            few += (text[at + offset] & 0xC0) != 0x80
        total += few
    return total


def count_words(batch):
    cdef TextsView texts = texts_of(batch)
    cdef int64_t total = 0, row, at, white
    cdef bint after_white
    with nogil:
        for row in range(texts.count):
            at, after_white = texts.starts[row], True
            while at < texts.ends[row]:
                white = white_size(texts.data + at)
                total += after_white and not white
                at, after_white = at + max(white, 1), white > 0
    return total


def hash_texts(batch, uint64_t seed):
    cdef TextsView texts = texts_of(batch)
    hashes = np.empty(texts.count, np.uint64)
    cdef uint64_t* out = u64(hashes)
    cdef int64_t row = 0
    with nogil:
        if size_of(&texts) > LONG_TEXT * texts.count:
            row = hash_in_lanes(&texts, seed, out)
        for row in range(row, texts.count):
            out[row] = hash_bytes(texts.data + texts.starts[row], texts.ends[row] - texts.starts[row], seed)
    return hashes


cdef int64_t hash_in_lanes(const TextsView* texts, uint64_t seed, uint64_t* out) noexcept nogil:
    """Each step of a hash waits for the one before, so four texts go side by side. Returns how many are done."""
    cdef int64_t[LANES] rows, done, sizes
    cdef uint64_t[LANES] states
    cdef uint64_t a, b, c, d
    cdef const uint8_t* text[LANES]
    cdef int64_t lane, at, common, taken = 0
    if texts.count < LANES:
        return 0
    for lane in range(LANES):
        rows[lane], done[lane], sizes[lane] = -1, 0, 0
    while True:
        common = 1 << 30
        for lane in range(LANES):
            if done[lane] + 8 >= sizes[lane] and taken < texts.count:
                if rows[lane] >= 0:
                    out[rows[lane]] = finish_hash(states[lane], text[lane], done[lane], sizes[lane])
                rows[lane], done[lane], sizes[lane] = taken, 0, texts.ends[taken] - texts.starts[taken]
                text[lane], states[lane] = texts.data + texts.starts[taken], begin_hash(sizes[lane], seed)
                taken += 1
            common = min(common, max(sizes[lane] - done[lane] - 1, 0) & ~7)
        if not common and taken == texts.count:
            break
        a, b, c, d = states[0], states[1], states[2], states[3]  # so that they stay in registers
        for at in range(0, common, 8):
            a = fold_product(a ^ load8(text[0] + done[0] + at), SPREAD_A)
            b = fold_product(b ^ load8(text[1] + done[1] + at), SPREAD_A)
            c = fold_product(c ^ load8(text[2] + done[2] + at), SPREAD_A)
            d = fold_product(d ^ load8(text[3] + done[3] + at), SPREAD_A)
        states[0], states[1], states[2], states[3] = a, b, c, d
        for lane in range(LANES):
            done[lane] += common
    for lane in range(LANES):
        out[rows[lane]] = finish_hash(states[lane], text[lane], done[lane], sizes[lane])
    return taken
