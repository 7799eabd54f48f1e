from bart_prep.base.batch import Bytes, Ints, TextBatch

GOOD: int
BLANK: int
SUSPECT: int

def split_lines(data: Bytes, strip_cr: bool) -> tuple[Ints, Ints]: ...
def judge(batch: TextBatch, separated: bool) -> Bytes: ...
