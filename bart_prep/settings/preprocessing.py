"""The settings of `preprocess`. Most are fairseq-preprocess's, by the same names."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from bart_prep.base.errors import UsageError
from bart_prep.base.options import Settings, setting
from bart_prep.settings.encoding import CheckSettings


@dataclass(frozen=True, kw_only=True)
class PreprocessSettings(Settings):
    """How encoded text becomes fairseq data."""

    engine: Literal["builtin", "fairseq"] = setting("builtin", "Who writes the files. The bytes are the same.")
    srcdict: Path | None = setting(None, "The source dictionary.  [default: built by frequency]", metavar="FILE")
    tgtdict: Path | None = setting(None, "The target dictionary.  [default: built by frequency]", metavar="FILE")
    only_source: bool = setting(False, "There is no target language. A folder of shards implies it.")
    source_lang: str | None = setting(None, "The suffix of the source files.", short="-s", metavar="LANG")
    target_lang: str | None = setting(None, "The suffix of the target files.", short="-t", metavar="LANG")
    trainpref: str | None = setting(None, "The training text, less its suffix.", metavar="PREFIX,...")
    validpref: str | None = setting(None, "The validation text, less its suffix.", metavar="PREFIX,...")
    testpref: str | None = setting(None, "The test text, less its suffix.", metavar="PREFIX,...")
    joined_dictionary: bool = setting(False, "Use one dictionary for both languages.")
    thresholdsrc: int = setting(0, "Leave rarer symbols out of a built source dictionary.")
    thresholdtgt: int = setting(0, "Leave rarer symbols out of a built target dictionary.")
    nwordssrc: int = setting(-1, "The most symbols in a built source dictionary, fairseq's four included; -1 for all.")
    nwordstgt: int = setting(-1, "The same for a built target dictionary.")
    padding_factor: int = setting(8, "Pad a built dictionary to a multiple of this size.", maximum=10**6)
    dict_only: bool = setting(False, "Write the dictionaries, and no data.")
    max_unk_rate: float = setting(
        CheckSettings.max_unk_rate, "The largest share of unknown tokens in a file.", minimum=0, maximum=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for language in (self.source_lang, self.target_lang):
            if language is not None and (not language or "/" in language):
                raise UsageError(f"A language is the suffix of a file name, such as en, and cannot be {language!r}.")
        if self.joined_dictionary and self.srcdict and self.tgtdict:
            raise UsageError("--joined-dictionary uses one dictionary. Give --srcdict or --tgtdict, not both.")
