import numpy as np
from numpy.typing import NDArray

from bart_prep.base.batch import Ids

class Trie:
    def __init__(self, codes: Ids, scores: NDArray[np.float32] | None = None) -> None: ...
