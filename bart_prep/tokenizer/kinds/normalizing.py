"""Unicode normalization, exactly as `tokenizers` does it."""

import unicodedata
from typing import Literal

from bart_prep.base.batch import TextBatch


def normalized(batch: TextBatch, normalize: str) -> TextBatch:
    """`normalize` is none, nfc or nfkc."""
    if normalize == "none":
        return batch
    from tokenizers import normalizers

    form: Literal["NFC", "NFKC"] = "NFC" if normalize == "nfc" else "NFKC"
    normalizer = getattr(normalizers, form)()
    # The library's Unicode tables are older than Python's, so what Python leaves alone, it does too.
    changed = {
        row: normalizer.normalize_str(text).encode()
        for row, text in enumerate(batch.to_strings())
        if not unicodedata.is_normalized(form, text)
    }
    return batch.replace(changed)
