"""Refusing a sample that does not fit the memory. The machine's size may stop a training, but never change it."""

import math
import os
from pathlib import Path

from bart_prep.base.errors import DataError
from bart_prep.base.machine import memory_limit
from bart_prep.base.report import size_text


def memory_left() -> int:
    """The bytes that this process may still allocate."""
    import resource

    try:
        pages = Path("/proc/self/statm").read_text().split()[:2]
    except OSError:
        return memory_limit()
    mapped, resident = (int(count) * os.sysconf("SC_PAGE_SIZE") for count in pages)
    left, address_space = memory_limit() - resident, resource.getrlimit(resource.RLIMIT_AS)[0]
    return max(0, min(left, address_space - mapped) if address_space > 0 else left)


def too_large(problem: str, fitting_text: float, also: str = "") -> DataError:
    """`fitting_text` is the bytes of a sample that fits, or 0 if none does. `also` is another way out."""
    advice = "Give it more memory, or lower --vocab-size"
    if fitting_text >= 1000:
        step = 10 ** (int(math.log10(fitting_text)) - 1)  # two digits, rounded down
        gigabytes = f"{fitting_text // step * step / 1e9:.7f}".rstrip("0").rstrip(".")
        advice = f"A smaller sample fits: pass -m {gigabytes} (--max-data-gb). Or give the job more memory"
    return DataError(f"{problem}, and this job has {size_text(memory_limit())}. {advice}{also}.")
