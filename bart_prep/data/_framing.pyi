from bart_prep.base.batch import IdBatch, Ids, TextBatch
from bart_prep.data.bin_idx import Sizes, Tokens

class Cutter:
    def __init__(self, surface_batch: TextBatch) -> None: ...

def frame(
    batch: IdBatch,
    to_fairseq: Ids,
    cutter: Cutter | None,
    max_length: int,
    keep_empty: bool,
    truncate: bool,
    out: Tokens,
) -> tuple[Sizes, int, int, int]: ...
