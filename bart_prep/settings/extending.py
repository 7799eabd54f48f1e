"""The settings of `extend-tokenizer`. How text is normalized and split is the old tokenizer's to say."""

from dataclasses import dataclass

from bart_prep.base.options import setting
from bart_prep.settings.training import SampleSettings


@dataclass(frozen=True, kw_only=True)
class ExtendSettings(SampleSettings):
    """How a tokenizer learns more tokens."""

    min_frequency: int = setting(0, "Merge no pair that occurs less often.", minimum=0, maximum=2**63 - 1)
    min_word_count: int = setting(1, "Ignore rarer words, which bounds the trainer's memory.", minimum=0)
