"""The settings of the data steps. A field `vocab_size` is the flag `--vocab-size` and the config key `vocab_size`."""

import codecs
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from bart_prep.base.errors import UsageError
from bart_prep.base.options import Settings, setting

MAX_LENGTH = 1021  # fairseq's denoising task adds three tokens to a line, and BART has 1,024 positions
MAX_VOCAB_SIZE = 2_000_000  # the compiled encoder packs an id into 21 bits


@dataclass(frozen=True, kw_only=True)
class ReadSettings(Settings):
    """How a corpus is read."""

    documents: Literal["lines", "blank-line"] = setting(
        "lines", "A document is a line, or the lines between blank lines, joined with spaces."
    )
    text_field: str = setting("text", "The field of JSON Lines or Parquet that holds the text; a.b reaches inside.")
    input_format: Literal["auto", "text", "jsonl", "parquet"] = setting("auto", "The format, once decompressed.")
    encoding: str = setting("utf-8", "The encoding of files that have no byte order mark.")
    on_error: Literal["fail", "skip", "replace"] = setting(
        "fail", "On a bad document: stop, skip it, or put U+FFFD for what cannot be decoded. All are counted."
    )
    max_document_size: int = setting(
        256 << 20, "Refuse a larger document.", metavar="SIZE", minimum=1, maximum=2 << 30, affects_output=False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            "".encode(self.encoding)
        except (LookupError, ValueError):
            raise UsageError(f"--encoding {self.encoding} is not a text encoding. Try latin-1 or utf-16-le.") from None
        object.__setattr__(self, "encoding", codecs.lookup(self.encoding).name)


@dataclass(frozen=True, kw_only=True)
class _Seeded(Settings):
    seed: int = setting(0, "The seed of every random choice.", minimum=0, maximum=2**63 - 1)


@dataclass(frozen=True, kw_only=True)
class SampleSettings(_Seeded):
    """How much of a corpus a tokenizer learns from."""

    max_data_gb: float = setting(
        1.0, "Learn from a random sample of this many GB of text; 0 takes all.", short="-m", minimum=0, maximum=10**9
    )


@dataclass(frozen=True, kw_only=True)
class CountSettings(SampleSettings):
    """Which words are counted."""

    normalize: Literal["none", "nfc", "nfkc"] = setting("none", "The Unicode normalization that the tokenizer applies.")
    add_prefix_space: bool = setting(False, "Treat a document's first word as if a space came before it.")


@dataclass(frozen=True, kw_only=True)
class TrainSettings(CountSettings):
    """How a tokenizer is trained."""

    backend: Literal["builtin", "hf", "sentencepiece"] = setting("builtin", "The trainer.")
    vocab_size: int = setting(
        32000, "The number of tokens, special ones included.", short="-v", minimum=1, maximum=MAX_VOCAB_SIZE
    )
    model_type: Literal["bpe", "unigram"] = setting("bpe", "The kind of model; unigram needs sentencepiece.")
    preset: Literal["bart", "chatml"] = setting("bart", "The set of special tokens.")
    special_token: tuple[str, ...] = setting((), "One more special token. Repeatable.", metavar="TOKEN")
    min_frequency: int = setting(0, "Merge no pair that occurs less often.", minimum=0, maximum=2**63 - 1)
    min_word_count: int = setting(1, "Ignore rarer words, which bounds the trainer's memory.", minimum=0)
    multiword_share: float = setting(0.0, "The share of tokens that span words.", minimum=0, maximum=0.9)

    def __post_init__(self) -> None:
        super().__post_init__()
        for flag, used, backends in (
            ("--model-type unigram", self.model_type == "unigram", ["sentencepiece"]),
            ("--preset chatml", self.preset == "chatml", ["builtin", "hf"]),
            ("--min-frequency", self.min_frequency > 0, ["builtin", "hf"]),
            ("--min-word-count", self.min_word_count > 1, ["builtin"]),
            ("--multiword-share", self.multiword_share > 0, ["builtin"]),
        ):
            if used and self.backend not in backends:
                raise UsageError(f"{flag} needs --backend {' or '.join(backends)}.")
        for token in self.special_token:
            if len(token) < 2 or not token.replace("\n", "").replace("\t", "").isprintable():
                raise UsageError(f"--special-token {token!r} must be two or more printable characters.")


@dataclass(frozen=True, kw_only=True)
class ShardSettings(_Seeded):
    """How a corpus is shuffled and cut up."""

    shard_size: int = setting(1_500_000_000, "The text in a shard, about.", metavar="SIZE", minimum=1)
    num_shards: int | None = setting(None, "The shards in an epoch, in place of --shard-size.", minimum=1)
    shuffle: bool = setting(True, "Shuffle the documents across all inputs.")
    epochs: int = setting(1, "Write this many differently shuffled sets of shards.", minimum=1, maximum=10_000)
    # The file's content is recorded as an input, so its path does not matter.
    valid: Path | None = setting(None, "Your own validation text.", metavar="FILE", affects_output=False)
    valid_docs: int | None = setting(
        None, "Hold out this many documents; 0 for none.  [default: 1%, from 1 to 5000]", minimum=0
    )
    memory: int = setting(10**9, "The memory for shuffling.", metavar="SIZE", minimum=1000, affects_output=False)
    tmp_dir: Path | None = setting(
        None, "Where the shuffle keeps its files.  [default: the output folder]", metavar="DIR", affects_output=False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.valid is not None and self.valid_docs is not None:
            raise UsageError("Give --valid or --valid-docs, not both.")
        if self.num_shards is not None and self.shard_size != ShardSettings.shard_size:
            raise UsageError("Give --shard-size or --num-shards, not both.")


@dataclass(frozen=True, kw_only=True)
class EncodeSettings(_Seeded):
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
