"""The settings of `compare`."""

from dataclasses import dataclass
from typing import Literal

from bart_prep.base.errors import UsageError
from bart_prep.base.options import Settings, setting


@dataclass(frozen=True, kw_only=True)
class CompareSettings(Settings):
    """What is worked out for each tokenizer."""

    sizes: tuple[int, ...] = setting(
        (), "Also measure each BPE as if it had been trained to these sizes.", metavar="N,N,...", minimum=1
    )
    loss: tuple[float, ...] = setting(
        (),
        "A model's loss per token on this text, to turn into bits per character. One for each tokenizer, in order.",
        metavar="X,X,...",
        minimum=0,
        maximum=10**6,
    )
    loss_base: Literal["2", "e"] = setting("2", "The logarithm of --loss: fairseq logs base 2, transformers base e.")
    model_width: int = setting(768, "The embedding width, for counting parameters.", minimum=1)
    sample: tuple[str, ...] = setting((), "Show this sentence cut up, not lines of the text. Repeatable.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for sample in self.sample:
            try:
                sample.encode()
            except UnicodeEncodeError:
                raise UsageError(f"--sample {sample!a} is not UTF-8. Check the terminal's encoding.") from None
