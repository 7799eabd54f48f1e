"""From raw text to fairseq-ready data. What is named here is the public API; every other module is private."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from bart_prep.base.errors import BartPrepError, DataError, UsageError
    from bart_prep.corpus.sharding import shard
    from bart_prep.dataset.checking import CheckReport, check
    from bart_prep.dataset.decoding import decode
    from bart_prep.dataset.encoding import encode
    from bart_prep.dataset.make_dict import make_dict
    from bart_prep.pipeline.local import RunSummary, run
    from bart_prep.settings import CheckSettings, EncodeSettings, ReadSettings, ShardSettings, TrainSettings
    from bart_prep.tokenizer.training import train_tokenizer

# Imported on first use, so that the command line starts without NumPy.
_HOMES = {
    "base.errors": ["BartPrepError", "DataError", "UsageError"],
    "corpus.sharding": ["shard"],
    "dataset.checking": ["CheckReport", "check"],
    "dataset.decoding": ["decode"],
    "dataset.encoding": ["encode"],
    "dataset.make_dict": ["make_dict"],
    "pipeline.local": ["RunSummary", "run"],
    "settings": ["CheckSettings", "EncodeSettings", "ReadSettings", "ShardSettings", "TrainSettings"],
    "tokenizer.training": ["train_tokenizer"],
}

__all__ = [
    "BartPrepError",
    "CheckReport",
    "CheckSettings",
    "DataError",
    "EncodeSettings",
    "ReadSettings",
    "RunSummary",
    "ShardSettings",
    "TrainSettings",
    "UsageError",
    "check",
    "decode",
    "encode",
    "make_dict",
    "run",
    "shard",
    "train_tokenizer",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"bart_prep.{module}"), name)
    raise AttributeError(f"module 'bart_prep' has no attribute {name!r}")
