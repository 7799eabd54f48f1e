"""Making the embeddings of one vocabulary from those of another. Extending, trimming and importing all do that."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch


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
