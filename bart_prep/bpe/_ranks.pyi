from collections.abc import Callable

from bart_prep.base.batch import Ids

class Ranks:
    def __init__(self, byte_ids: Ids, lefts: Ids, rights: Ids, results: Ids) -> None: ...

class LibraryRanks(Ranks):
    def __init__(self, encode_words: Callable[[list[str]], list[int]], separator: int) -> None: ...
