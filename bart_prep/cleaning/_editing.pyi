import numpy as np
from numpy.typing import NDArray

from bart_prep.base.batch import Ids, Ints, TextBatch

STARTS_TWO: int
STARTS_MORE: int
FOLLOWS: int
ALWAYS: int

def split(batch: TextBatch) -> tuple[Ints, Ints, Ints]: ...
def suspects(batch: TextBatch, roles: Ids) -> NDArray[np.bool_]: ...
