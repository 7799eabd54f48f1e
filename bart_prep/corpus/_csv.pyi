from bart_prep.base.batch import Bytes, Ints

FILLED: int
EMPTY: int
WRONG_WIDTH: int
STRAY_QUOTE: int
OPEN_QUOTE: int
NEVER: int
ALWAYS: int
IF_NEEDED: int

def split_rows(
    data: Bytes, slots: Ints, width: int, delimiter: int, terminator: int, quoting: int, spaced: bool, final: bool
) -> tuple[Bytes, Ints, int, int]: ...
