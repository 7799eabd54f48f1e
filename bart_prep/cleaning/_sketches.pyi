from bart_prep.base.batch import Bytes, Hashes, Ids, Ints, TextBatch

BINS: int
BANDS: int
WIDTH: int

def sketch(batch: TextBatch, arrays: tuple[Bytes, Ids, Ids], band_bins: int) -> Ints: ...
def least_shingles(batch: TextBatch, arrays: tuple[Bytes, Ids, Ids]) -> Hashes: ...
