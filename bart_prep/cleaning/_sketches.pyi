from bart_prep.base.batch import Bytes, Hashes, Ints, TextBatch

BINS: int
BANDS: int
WIDTH: int
IN_WORD: int
SEPARATOR: int
ALONE: int

def sketch(batch: TextBatch, kinds: Bytes, band_bins: int) -> Ints: ...
def least_shingles(batch: TextBatch, kinds: Bytes) -> Hashes: ...
