# Lists the runs of eight words in texts, by which held-out passages are found. `_tokens.pxd` says what a word is.
#
# A character of a script without spaces counts as half a word. A shorter text has one run, which is all of it, so it
# matches only a whole text. A run's hash is a polynomial of its tokens, which two prefix sums give at once.
#
# Few runs of a corpus are wanted. So each is looked up in a sieve first, in which a wanted run has set two bits of one
# word. The sieve is small enough for the processor's cache.

from libc.stdint cimport int64_t, uint64_t
from libcpp.vector cimport vector

from bart_prep.base._kernel cimport SPREAD_B, TextsView, hash_bytes, i64, texts_of, u64
from bart_prep.cleaning._tokens cimport Tables, list_tokens, mix, tables_of

import numpy as np


cdef enum:
    HALF_WORDS = 16  # in a run


cdef inline uint64_t bits_of(uint64_t run) noexcept nogil:
    return 1ULL << (run & 63) | 1ULL << (run >> 6 & 63)


cdef inline uint64_t place_of(uint64_t run, uint64_t words) noexcept nogil:
    return (run >> 32) * words >> 32


def make_sieve(const uint64_t[::1] runs):
    """Returns a sieve that lets these runs pass, and about one other in a hundred."""
    sieve = np.zeros(runs.shape[0] // 2 + 1, np.uint64)
    cdef uint64_t[::1] words = sieve
    cdef int64_t at
    for at in range(runs.shape[0]):
        words[place_of(runs[at], words.shape[0])] |= bits_of(runs[at])
    return sieve


def list_runs(batch, arrays, sieve):
    """Returns the hashes of the runs that pass the sieve, and three numbers for each text.

    Those are how many of its runs pass, how many it has in all, and its fingerprint. The hashes fall into four groups,
    and the fingerprint comes from the smallest hash in each. So near copies mostly have the same fingerprint.
    """
    cdef TextsView texts = texts_of(batch)
    cdef Tables tables = tables_of(arrays)
    passed_counts, run_counts = np.zeros(texts.count, np.int64), np.zeros(texts.count, np.int64)
    fingerprints = np.empty(texts.count, np.uint64)
    cdef uint64_t* fingerprint_of = u64(fingerprints)
    cdef int64_t* passed_of = i64(passed_counts)
    cdef int64_t* runs_of = i64(run_counts)
    cdef const uint64_t* words = u64(sieve)
    cdef uint64_t word_count = len(sieve), total, run
    cdef uint64_t[4] least
    cdef vector[uint64_t] tokens, passed
    cdef uint64_t[32] sums  # of the tokens before each of the latest ones
    cdef uint64_t[HALF_WORDS + 1] powers
    cdef int64_t row, at, count, first, weight, runs, before
    powers[0] = 1
    for at in range(HALF_WORDS):
        powers[at + 1] = powers[at] * SPREAD_B
    with nogil:
        for row in range(texts.count):
            count = list_tokens(texts.data + texts.starts[row], texts.data + texts.ends[row], &tables, tokens)
            before = passed.size()
            total = first = weight = runs = 0
            least[0] = least[1] = least[2] = least[3] = <uint64_t>-1
            for at in range(count):
                sums[at & 31] = total
                total = total * SPREAD_B + tokens[at]
                weight += 1 + (tokens[at] & 1)
                if weight < HALF_WORDS:
                    continue
                while weight - 1 - <int64_t>(tokens[first] & 1) >= HALF_WORDS:
                    weight -= 1 + (tokens[first] & 1)
                    first += 1
                runs += 1
                run = mix(total - sums[first & 31] * powers[at + 1 - first])
                least[run & 3] = min(least[run & 3], run)
                if not bits_of(run) & ~words[place_of(run, word_count)]:
                    passed.push_back(run)
            if not runs:
                runs = 1
                if not count:  # it is all punctuation
                    total = hash_bytes(texts.data + texts.starts[row], texts.ends[row] - texts.starts[row], 0)
                run = least[0] = mix(total)
                if not bits_of(run) & ~words[place_of(run, word_count)]:
                    passed.push_back(run)
            passed_of[row], runs_of[row] = passed.size() - before, runs
            fingerprint_of[row] = mix(least[0] + least[1] + least[2] + least[3])
    hashes = np.empty(passed.size(), np.uint64)
    cdef uint64_t* out = u64(hashes)
    for at in range(<int64_t>passed.size()):
        out[at] = passed[at]
    return hashes, passed_counts, run_counts, fingerprints
