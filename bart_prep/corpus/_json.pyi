import numpy as np
from numpy.typing import NDArray

from bart_prep.base.batch import Bytes, Ints, TextBatch

def extract(
    lines: TextBatch, path: TextBatch, any_value: bool = False
) -> tuple[Bytes, Ints, Ints, NDArray[np.bool_]]: ...
def as_json_lines(batch: TextBatch) -> Bytes: ...
