from bart_prep.base.batch import Ids

class Trie:
    def __init__(self, codes: Ids) -> None: ...
