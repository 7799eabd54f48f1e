import numpy as np
from numpy.typing import NDArray

from bart_prep.base.batch import Bytes, Ids, Ints, TextBatch
from bart_prep.unigram._trie import Trie

JOINS_PREVIOUS: int
JOINS_NEXT: int
SPLITS: int

class Normalizer:
    def __init__(
        self,
        units: Ids,
        replacements: bytes,
        protected: Trie | None,
        traits: Bytes | None,
        prefix: bool,
        suffix: bool,
        squeeze: bool,
        doubt_last_space: bool,
    ) -> None: ...
    def normalize(self, batch: TextBatch) -> tuple[Bytes, Ints, NDArray[np.bool_]]: ...
