# MinHash sketches of texts, as rows for `_groups`.
#
# A shingle is five tokens in a row, as `_tokens.pxd` finds them. The similarity of two texts is the share of their
# shingles that both have:
#
#     a b c d e f      abcde bcdef
#     a b c d e f g    abcde bcdef cdefg       2 of 3
#
# Each shingle is hashed into one of 192 bins, and each bin keeps its smallest hash. While a bin is empty, all shingles
# are thrown again with another hash, and earlier rounds win (Dahlgaard, Knudsen and Thorup's fast similarity sketch).
# So a long text costs one hash for each word, not 192. Two texts agree in a bin as often as they are similar.
#
# A text gives a row for each band, which is a few bins. The row's key is their hash, so similar texts are likely to
# meet under some key. It also holds one bit of every bin, with which `_groups` then checks the similarity.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset
from libcpp.algorithm cimport sort, unique
from libcpp.vector cimport vector

from bart_prep.base._kernel cimport TextsView, texts_of, u64
from bart_prep.cleaning._tokens cimport Tables, list_tokens, mix, tables_of

import numpy as np


cpdef enum:
    BINS = 192
    BANDS = 10
    WIDTH = 6  # of a row: the key, the text's place in the batch, a word left free, and the bits
    SHINGLE = 5


def sketch(batch, arrays, int64_t band_bins):
    """Returns the rows of the texts that have a shingle."""
    assert 0 < band_bins * BANDS <= BINS
    cdef TextsView texts = texts_of(batch)
    rows = np.empty(texts.count * BANDS * WIDTH, np.uint64)
    cdef uint64_t* out = u64(rows)
    cdef Tables tables = tables_of(arrays)
    cdef vector[uint64_t] tokens, shingles
    cdef uint64_t[BINS] bins
    cdef uint64_t[WIDTH - 3] bits
    cdef uint64_t key
    cdef int64_t row, band, at, used = 0
    with nogil:
        for row in range(texts.count):
            list_shingles(texts.data + texts.starts[row], texts.data + texts.ends[row], &tables, tokens, shingles)
            if shingles.empty():
                continue
            fill(bins, shingles)
            memset(bits, 0, sizeof(bits))
            for at in range(BINS):
                bits[at >> 6] |= (bins[at] & 1) << (at & 63)
            for band in range(BANDS):
                key = band
                for at in range(band * band_bins, (band + 1) * band_bins):
                    key = mix(key) ^ bins[at]
                out[used], out[used + 1], out[used + 2] = mix(key), row, 0
                memcpy(out + used + 3, bits, sizeof(bits))
                used += WIDTH
    return rows[:used].view(np.int64).reshape(-1, WIDTH)


def least_shingles(batch, arrays):
    """Returns a hash of one shingle of each text. Two texts choose the same one as often as they are similar."""
    cdef TextsView texts = texts_of(batch)
    hashes = np.empty(texts.count, np.uint64)
    cdef uint64_t* out = u64(hashes)
    cdef Tables tables = tables_of(arrays)
    cdef vector[uint64_t] tokens, shingles
    cdef const uint8_t* text
    cdef uint64_t least, shingle
    cdef int64_t row
    with nogil:
        for row in range(texts.count):
            text = texts.data + texts.starts[row]
            least = list_shingles(text, texts.data + texts.ends[row], &tables, tokens, shingles)
            if not shingles.empty():
                least = <uint64_t>-1
            for shingle in shingles:
                least = min(least, mix(~shingle))
            out[row] = mix(least)
    return hashes


cdef inline uint64_t list_shingles(
    const uint8_t* at, const uint8_t* end, Tables* tables, vector[uint64_t]& tokens, vector[uint64_t]& shingles
) except? 0 nogil:
    """Returns the hash of the last five tokens, or of all if they are fewer."""
    cdef int64_t count = list_tokens(at, end, tables, tokens), place
    cdef uint64_t window = 0
    shingles.resize(max(count - SHINGLE + 1, <int64_t>0))
    for place in range(count):
        window = (window << 13) + mix(tokens[place])  # so the sixth token pushes the first out
        if place >= SHINGLE - 1:
            shingles[place - SHINGLE + 1] = window
    return window


cdef inline void fill(uint64_t* bins, vector[uint64_t]& shingles) noexcept nogil:
    """A bin holds the round in its high half, and half of a hash in its low half."""
    cdef uint64_t round = 0, seed, shingle, hashed, place, held
    cdef int64_t empty = BINS
    memset(bins, 0xFF, 8 * BINS)
    while empty:
        seed = mix(round)
        for shingle in shingles:
            hashed = mix(shingle ^ seed)
            place = (hashed >> 32) * BINS >> 32
            held = bins[place]
            empty -= held >> 63
            bins[place] = min(held, round << 32 | <uint32_t>hashed)
        if round == 0 and 2 * (BINS - empty) < min(<int64_t>shingles.size(), <int64_t>BINS):
            # Most shingles are copies. Without this, "buy now" a million times would be hashed a thousand times over.
            sort(shingles.begin(), shingles.end())
            shingles.erase(unique(shingles.begin(), shingles.end()), shingles.end())
        round += 1
