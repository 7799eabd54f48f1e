"""The settings of `trim`."""

from dataclasses import dataclass

from bart_prep.base.options import setting
from bart_prep.settings.training import SampleSettings


@dataclass(frozen=True, kw_only=True)
class TrimSettings(SampleSettings):
    """Which tokens a trimmed tokenizer keeps."""

    max_data_gb: float = setting(
        0.0, "Go by a random sample of this many GB of text; 0 takes all.", short="-m", minimum=0, maximum=10**9
    )
    vocab_size: int | None = setting(
        None, "Keep at most this many tokens, special ones included.  [default: all in use]", short="-v", minimum=1
    )
    min_count: int = setting(1, "Drop tokens that the corpus uses less often.", minimum=1, maximum=2**62)
