# MinHash sketches of folded texts, as rows for `_groups`.
#
# A token is a word, or one character of a script without spaces. A shingle is five tokens in a row, and the similarity
# of two texts is the share of their shingles that both have:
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

from bart_prep.base._kernel cimport (
    HIGH_BITS, LOW_BITS, SPREAD_A, SPREAD_B, Texts, fold_product, load8, texts_of, trailing_zeros, u8, u64
)
from bart_prep.cleaning._utf8 cimport take_code

import numpy as np


cpdef enum:
    BINS = 192
    BANDS = 10
    WIDTH = 6  # of a row: the key, the text's place in the batch, a word left free, and the bits
    SHINGLE = 5
    # The kinds of character.
    IN_WORD = 0
    SEPARATOR = 1
    ALONE = 2


def sketch(batch, kinds, int64_t band_bins):
    """Returns the rows of the texts that have a shingle."""
    assert 0 < band_bins * BANDS <= BINS
    cdef Texts texts = texts_of(batch)
    rows = np.empty(texts.count * BANDS * WIDTH, np.uint64)
    cdef uint64_t* out = u64(rows)
    cdef const uint8_t* kind_of = u8(kinds)
    cdef vector[uint64_t] shingles
    cdef uint64_t[BINS] bins
    cdef uint64_t[WIDTH - 3] bits
    cdef uint64_t key
    cdef int64_t row, band, at, used = 0
    with nogil:
        for row in range(texts.count):
            list_shingles(texts.data + texts.starts[row], texts.data + texts.ends[row], kind_of, shingles)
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


def least_shingles(batch, kinds):
    """Returns a hash of one shingle of each text. Two texts choose the same one as often as they are similar."""
    cdef Texts texts = texts_of(batch)
    hashes = np.empty(texts.count, np.uint64)
    cdef uint64_t* out = u64(hashes)
    cdef const uint8_t* kind_of = u8(kinds)
    cdef vector[uint64_t] shingles
    cdef uint64_t least, shingle
    cdef int64_t row
    with nogil:
        for row in range(texts.count):
            least = list_shingles(texts.data + texts.starts[row], texts.data + texts.ends[row], kind_of, shingles)
            if not shingles.empty():
                least = <uint64_t>-1
            for shingle in shingles:
                least = min(least, mix(~shingle))
            out[row] = mix(least)
    return hashes


cdef inline uint64_t mix(uint64_t value) noexcept nogil:
    return fold_product(value ^ SPREAD_B, SPREAD_A)


cdef inline uint64_t list_shingles(
    const uint8_t* at, const uint8_t* end, const uint8_t* kind_of, vector[uint64_t]& shingles
) except? 0 nogil:
    """Returns the hash of the last five tokens, or of all if they are fewer."""
    cdef uint64_t window = 0, word = 0, eight, spaces, stops
    cdef int64_t tokens = 0, size
    cdef uint32_t code
    shingles.clear()
    while at <= end:
        if at + 8 <= end:
            eight = load8(at)
        else:
            eight = LOW_BITS * 32
            memcpy(&eight, at, end - at)
        # Every character that stands alone has three or four bytes, so the first has its three high bits set.
        spaces = eight ^ LOW_BITS * 32
        stops = ((spaces - LOW_BITS) & ~spaces | eight & eight << 1 & eight << 2) & HIGH_BITS
        if not stops:
            word = mix(word ^ eight)
            at += 8
            continue
        size = trailing_zeros(stops) >> 3
        if size:
            word = mix(word ^ eight << (64 - 8 * size))
        at += size
        if (eight >> 8 * size) & 0xFF == 32:
            at += 1
            add_token(word, &window, &tokens, shingles)
        else:
            code = take_code(&at, end)
            if kind_of[code] == IN_WORD:
                word = mix(word ^ code)
                continue
            add_token(word, &window, &tokens, shingles)
            if kind_of[code] == ALONE:
                add_token(mix(code), &window, &tokens, shingles)
        word = 0
    return window


cdef inline int add_token(
    uint64_t token, uint64_t* window, int64_t* tokens, vector[uint64_t]& shingles
) except -1 nogil:
    """Adds a token, unless it is 0. Each moves the window up by 13 bits, so the sixth pushes the first out."""
    if token:
        window[0] = (window[0] << 13) + token
        tokens[0] += 1
        if tokens[0] >= SHINGLE:
            shingles.push_back(window[0])
    return 0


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
