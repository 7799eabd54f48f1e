"""The embedding of a new token: the mean of the old tokens that it was merged from."""

from collections.abc import Collection, Sequence

from bart_prep.base.errors import DataError
from bart_prep.model.checkpoints.rows import RowPlan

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
