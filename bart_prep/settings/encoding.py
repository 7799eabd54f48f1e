"""The settings of `encode` and `check`."""

from dataclasses import dataclass
from typing import Literal

from bart_prep.base.errors import UsageError
from bart_prep.base.options import Settings, setting
from bart_prep.settings.seed import Seeded

MAX_LENGTH = 1021  # fairseq's denoising task adds three tokens to a line, and BART has 1,024 positions


@dataclass(frozen=True, kw_only=True)
class EncodeSettings(Seeded):
    """How text becomes token sequences."""

    format: Literal["bin", "text"] = setting("bin", "fairseq's .bin and .idx, or tokens separated by spaces.")
    max_length: int = setting(
        MAX_LENGTH, "Split documents with more tokens than this; 0 never splits.", minimum=0, maximum=2**31 - 2
    )
    keep_lines: bool = setting(False, "Write one line of text for each input line, to keep language pairs aligned.")
    allow_special: tuple[str, ...] = setting(
        (), "Give this special token its id where the text spells it. Repeatable.", metavar="TOKEN"
    )
    dropout: float = setting(0.0, "BPE-dropout: the chance of skipping a merge.", minimum=0, maximum=1)
    stages: tuple[int, ...] = setting(
        (), "Encode each epoch with the merges of one of these vocabulary sizes.", metavar="N,N,...", minimum=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for token in {"<s>", "<pad>"}.intersection(self.allow_special):
            raise UsageError(f"--allow-special cannot name {token}: fairseq fails on it inside a sequence.")
        if list(self.stages) != sorted(self.stages):
            raise UsageError("--stages must go from small to large, as in 1000,8000,32000.")


@dataclass(frozen=True, kw_only=True)
class CheckSettings(Settings):
    """What `check` lets pass."""

    max_length: int = setting(MAX_LENGTH, "The most tokens in a sequence, without its </s>; 0 for any.", minimum=0)
    max_unk_rate: float = setting(0.001, "The largest share of unknown tokens.", minimum=0, maximum=1)
