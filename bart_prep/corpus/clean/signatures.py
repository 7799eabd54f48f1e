"""The 128 bits by which duplicates are recognized."""

from bart_prep.base.batch import Hashes, TextBatch
from bart_prep.corpus.clean import _signatures
from bart_prep.corpus.clean.characters import foldings


def signatures(texts: TextBatch, normalized: bool) -> Hashes:
    """A row for each text: the high and the low half of its XXH3-128, the same in every release.

    With `normalized`, what is hashed is `" ".join(unicodedata.normalize("NFKD", text).casefold().split())`.
    """
    return _signatures.folded(texts, foldings()) if normalized else _signatures.exact(texts)
