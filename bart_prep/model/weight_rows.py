"""Making the embeddings of one vocabulary from those of another. Extending, trimming and importing all do that.

The embedding of a new token: the mean of the old tokens that it was merged from.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import torch

from bart_prep.base.errors import DataError


@dataclass(frozen=True)
class RowPlan:
    """Each new row is the mean of some of the `old_size` old rows, and an empty list stands for all of them.

    RowPlan(3, [[0], [2], [0, 2], []]) keeps rows 0 and 2, drops row 1, and adds two means.
    """

    old_size: int
    sources: Sequence[Sequence[int]]

    @property
    def size(self) -> int:
        return len(self.sources)

    def apply(self, old: torch.Tensor, dimension: int = 0) -> torch.Tensor:
        """The tensor, resized along the dimension that has an entry for each token."""
        rows = old.detach().movedim(dimension, 0)[: self.old_size]
        new = rows[[source[0] if source else 0 for source in self.sources]]
        overall = rows.mean(0, dtype=torch.float32)
        for row, source in enumerate(self.sources):
            if len(source) != 1:
                new[row] = rows[list(source)].mean(0, dtype=torch.float32) if source else overall
        return new.movedim(0, dimension).contiguous()


ADVICE = "Give what extend-tokenizer made of the model's tokenizer."


def growth(
    old: Sequence[str | None],
    new: Sequence[str | None],
    merges: Sequence[tuple[str, str]],
    special: Collection[str],
    misfit: str,
) -> RowPlan:
    """`old` and `new` are the tokens by row. `misfit` starts the error for a model that they do not extend."""
    if len(new) <= len(old):
        raise DataError(f"{misfit}: it has {len(new):,} tokens, and the model has {len(old):,} already. {ADVICE}")
    pieces = {token: [row] for row, token in enumerate(old) if token is not None}
    for left, right in merges:
        if left in pieces and right in pieces:
            pieces.setdefault(left + right, pieces[left] + pieces[right])
    for token in new:
        if token is not None and token not in pieces and token not in special:
            raise DataError(f"{misfit}: its token {token!r} is not made of tokens that the model has. {ADVICE}")
    unused = [[row] if row < len(old) else [] for row in range(len(new))]  # where an id has no token
    return RowPlan(len(old), [unused[row] if token is None else pieces.get(token, []) for row, token in enumerate(new)])
