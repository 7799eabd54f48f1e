from bart_prep.base.batch import Ids

class Ranks:
    def __init__(self, byte_ids: Ids, lefts: Ids, rights: Ids, results: Ids) -> None: ...
