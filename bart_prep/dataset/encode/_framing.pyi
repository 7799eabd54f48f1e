from bart_prep.base.batch import IdBatch, Ids, TextBatch
from bart_prep.formats.bin_idx import Sizes, Tokens

def frame(
    batch: IdBatch, to_fairseq: Ids, surface_batch: TextBatch, max_length: int, keep_empty: bool, out: Tokens
) -> tuple[Sizes, int, int, int]: ...
