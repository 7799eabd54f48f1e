"""The classes and functions that a fairseq checkpoint may name, besides tensors and plain values.

None of them runs code that the file brings. The plug-in carries a copy of this module, so it keeps to Python 3.8.
"""

from __future__ import annotations

from argparse import Namespace
from typing import Any

import numpy as np


class _Meter:
    """Stands in for the counters of fairseq's own log, which early checkpoints hold as objects."""


def harmless_globals() -> list[Any]:
    """Returns the list for `torch.serialization.safe_globals`. A pair in it is an object and its name in a pickle."""
    allowed: list[Any] = [Namespace, np.ndarray, np.dtype]
    allowed += [(_Meter, f"fairseq.meters.{kind}Meter") for kind in ("Average", "Time", "Stopwatch")]
    # With --eval-bleu, fairseq keeps its counts as NumPy's numbers. The functions that unpickle them are private, and
    # NumPy 2 has them in another module than NumPy 1.
    allowed += [type(np.dtype(kind)) for kind in ("int32", "int64", "float32", "float64")]
    for module in ("numpy.core.multiarray", "numpy._core.multiarray"):
        allowed.append((np.zeros(0).__reduce__()[0], f"{module}._reconstruct"))
        allowed.append((np.int64(0).__reduce__()[0], f"{module}.scalar"))
    return allowed
