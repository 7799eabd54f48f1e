"""The settings of `encode` and `check`.

The settings of `pairs`.

The settings of `preprocess`. Most are fairseq-preprocess's, by the same names.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from bart_prep.base.errors import UsageError
from bart_prep.settings.declaration import SeedSettings, Settings, setting

MAX_LENGTH = 1021  # fairseq's denoising task adds three tokens to a line, and BART has 1,024 positions


@dataclass(frozen=True, kw_only=True)
class EncodeSettings(SeedSettings):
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


@dataclass(frozen=True, kw_only=True)
class PairSettings(Settings):
    """How pairs of texts become fairseq data."""

    source_field: str = setting("source", "The table's column for the source; a.b reaches inside.", metavar="NAME")
    target_field: str = setting("target", "The table's column for the target.", metavar="NAME")
    source_lang: str = setting("source", "The source's language, for file names and its tag.", metavar="LANG")
    target_lang: str = setting("target", "The target's language.", metavar="LANG")
    source_tag: str | None = setting(
        None, "The sources' language tag, or none.  [default: the model's for that language]", metavar="TAG"
    )
    target_tag: str | None = setting(None, "The targets' language tag, or none.", metavar="TAG")
    max_length: int = setting(MAX_LENGTH, "The most tokens on each side; 0 for any.", minimum=0, maximum=2**31 - 2)
    too_long: Literal["truncate", "drop", "fail"] = setting(
        "truncate", "truncate cuts a long source at a word, and drops a pair whose target is too long."
    )
    srcdict: Path | None = setting(
        None,
        "Use this dict.txt for both sides, as it is.  [default: the tokenizer's]",
        metavar="FILE",
        affects_output=False,  # its content is recorded, not its path
    )
    max_unk_rate: float = setting(
        CheckSettings.max_unk_rate,
        "The largest share of unknown tokens in a file.",
        minimum=0,
        maximum=1,
        affects_output=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for language in (self.source_lang, self.target_lang):
            if not language or "/" in language or "." in language or "\0" in language:
                raise UsageError(f"A language is the suffix of a file name, such as en, and cannot be {language!r}.")

    def naming_files(self) -> "PairSettings":
        """With the two sides' names in files and columns, which one language cannot tell apart."""
        alike = self.source_lang == self.target_lang
        return replace(self, source_lang="source", target_lang="target") if alike else self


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
