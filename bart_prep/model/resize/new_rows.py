"""The embedding of a new token: the mean of the old tokens that it was merged from."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import torch

from bart_prep.base.errors import DataError


@dataclass(frozen=True)
class Growth:
    """`kept` rows stay, and one follows for each list of `pieces`. An empty list stands for all the old rows."""

    kept: int
    pieces: list[list[int]]

    @classmethod
    def of(
        cls,
        tokens: Sequence[str | None],
        kept: int,
        merges: Sequence[tuple[str, str]],
        special: Collection[str],
        misfit: str,
    ) -> "Growth":
        """`tokens` are by row. `misfit` starts the error for a model that they do not extend."""
        if len(tokens) <= kept:
            raise DataError(
                f"{misfit}: it has {len(tokens):,} tokens, and the model has {kept:,} already. "
                "Give what extend-tokenizer made of the model's tokenizer."
            )
        pieces = {token: [row] for row, token in enumerate(tokens[:kept])}
        for left, right in merges:
            if left in pieces and right in pieces:
                pieces.setdefault(left + right, pieces[left] + pieces[right])
        for token in tokens[kept:]:
            if token is not None and token not in pieces and token not in special:
                raise DataError(
                    f"{misfit}: its token {token!r} is not made of tokens that the model has. "
                    "Give what extend-tokenizer made of the model's tokenizer."
                )
        return cls(kept, [pieces.get(token, []) if token is not None else [] for token in tokens[kept:]])

    @property
    def size(self) -> int:
        return self.kept + len(self.pieces)

    def apply(self, old: torch.Tensor, dimension: int = 0) -> torch.Tensor:
        """The tensor, grown along the dimension that has an entry for each token."""
        rows = old.detach().movedim(dimension, 0)[: self.kept]
        means = [(rows[pieces] if pieces else rows).mean(0, dtype=torch.float32) for pieces in self.pieces]
        return torch.cat([rows, torch.stack(means).to(old.dtype)]).movedim(0, dimension).contiguous()
