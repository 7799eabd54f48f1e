"""Random numbers that depend on nothing but a seed, a purpose and a document's position.

They come from SplitMix64 and not from NumPy's generators, whose streams may change between versions.
"""

import numpy as np
import xxhash

from bart_prep.base.batch import Hashes, Ints


def position_keys(stream: tuple[int | str, ...], positions: Ints) -> Hashes:
    """Returns a uniform 64-bit number for the document at each position.

    `stream` names the purpose and the seed, as in `("shuffle", 0)`. Different streams give unrelated numbers.
    """
    start = xxhash.xxh3_64_intdigest(" ".join(map(str, stream)).encode(errors="surrogateescape"))
    keys = positions.view(np.uint64) * 0x9E3779B97F4A7C15 + start
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys ^= keys >> shift
        keys *= factor
    keys ^= keys >> 31
    return keys
