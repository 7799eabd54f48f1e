"""What a fairseq checkpoint may hold besides tensors and plain values. None of it runs code that the file brings."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

import numpy as np


class _Meter:
    """Stands in for the counters of the training log that early checkpoints hold as objects."""


def harmless_globals() -> list[Any]:
    """For `torch.serialization.safe_globals`. With --eval-bleu, fairseq keeps its counts as NumPy's numbers."""
    makers = {"_reconstruct": np.zeros(0).__reduce__()[0], "scalar": np.int64(0).__reduce__()[0]}
    return [
        Namespace,
        *((_Meter, f"fairseq.meters.{kind}Meter") for kind in ("Average", "Time", "Stopwatch")),
        np.ndarray,
        np.dtype,
        *(type(np.dtype(kind)) for kind in ("int32", "int64", "float32", "float64")),
        *((maker, f"numpy.{core}.multiarray.{name}") for name, maker in makers.items() for core in ("core", "_core")),
    ]
