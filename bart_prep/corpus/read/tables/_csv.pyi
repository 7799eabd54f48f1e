from bart_prep.base.batch import Bytes, Ints

FILLED: int
EMPTY: int
WRONG_WIDTH: int
STRAY_QUOTE: int
OPEN_QUOTE: int

def split_rows(
    data: Bytes, slots: Ints, delimiter: int, terminator: int, quoted: bool, spaced: bool, final: bool
) -> tuple[Bytes, Ints, int, int]: ...
