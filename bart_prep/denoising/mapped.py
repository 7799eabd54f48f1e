"""The sequences of a .bin and .idx in any order, from files that are mapped and not loaded."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bart_prep.denoising.spelling import Array
from bart_prep.formats.bin_idx import Dataset


class MappedSequences:
    def __init__(self, prefix: Path) -> None:
        self._files = Dataset.open(prefix.absolute())

    def __getstate__(self) -> dict[str, Any]:
        """A loader's worker maps the files itself, and gets no copy of them."""
        return {"_files": self._files}

    def __len__(self) -> int:
        return self._files.sequences

    def __getitem__(self, row: int) -> Array:
        """The ids, with the final `</s>`."""
        start = int(self._offsets[row]) // self._files.dtype.itemsize
        return self._ids[start : start + int(self.sizes[row])]

    @cached_property
    def sizes(self) -> Array:
        return _mapped(self._files.index_path)[-12 * len(self) :][: 4 * len(self)].view(np.int32)

    @cached_property
    def _offsets(self) -> Array:
        return _mapped(self._files.index_path)[-8 * len(self) :].view(np.int64)

    @cached_property
    def _ids(self) -> Array:
        return _mapped(self._files.ids_path).view(self._files.dtype)


def _mapped(path: Path) -> Array:
    return np.asarray(np.memmap(path, np.uint8, "r"))  # a plain array is quicker to slice
