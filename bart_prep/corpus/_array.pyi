from bart_prep.base.batch import Bytes, Ints

OPEN: int
CLOSED: int
BROKEN: int

def split_items(data: Bytes) -> tuple[Ints, int, int, int]: ...
