"""The one place that knows which fairseq id a tokenizer's id gets."""

import numpy as np

from bart_prep.base.batch import Ids, Ints
from bart_prep.formats.dictionary import BUILT_IN, DUMMY_COUNT, MASK, UNK, Dictionary, escape
from bart_prep.tokenizer.kinds.interface import TokenList


class IdMapping:
    """Tokens spelled as fairseq's four, and the model's unknown token, get ids 0 to 3.

    All others follow in the tokenizer's order, and then `<mask>` if there was none.
    """

    def __init__(self, token_list: TokenList) -> None:
        fixed: dict[str | None, int] = {token_list.unknown: UNK, None: UNK}
        fixed.update((symbol, id) for id, symbol in enumerate(BUILT_IN))
        tokens = token_list.tokens
        listed = [id for id, token in enumerate(tokens) if token not in fixed]
        names = [tokens[id] or "" for id in listed]
        joined = "".join(names)
        if joined.split() != [joined] or "<U+" in joined or "" in names:  # seldom, and escaping each name is slow
            names = [escape(name) for name in names]
        self.symbols = [*BUILT_IN, *names, *([] if MASK in names else [MASK])]
        self.mask_id = self.symbols.index(MASK)

        self.to_fairseq: Ids = np.full(len(tokens), UNK, np.uint32)
        self.to_fairseq[listed] = len(BUILT_IN) + np.arange(len(listed))
        in_use = self.to_fairseq != UNK
        for id in np.flatnonzero(~in_use).tolist():
            self.to_fairseq[id], in_use[id] = fixed[tokens[id]], tokens[id] is not None
        used = np.flatnonzero(in_use)
        self.to_tokenizer: Ints = np.full(len(self.symbols), -1)  # -1 where the tokenizer has no such token
        self.to_tokenizer[self.to_fairseq[used]] = used
        self.same_ids = bool((self.to_fairseq[used] == used).all())

    def dictionary(self, count: int = DUMMY_COUNT) -> Dictionary:
        return Dictionary(self.symbols, [count] * len(self.symbols))
