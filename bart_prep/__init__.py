"""From raw text to fairseq-ready data. What is named here is the public API; every other module is private."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from bart_prep.base.errors import BartPrepError as BartPrepError
    from bart_prep.base.errors import DataError as DataError
    from bart_prep.base.errors import UsageError as UsageError
    from bart_prep.corpus.sharding import shard as shard
    from bart_prep.dataset.checking import CheckReport as CheckReport
    from bart_prep.dataset.checking import check as check
    from bart_prep.dataset.decoding import decode as decode
    from bart_prep.dataset.encoding import encode as encode
    from bart_prep.dataset.make_dict import make_dict as make_dict
    from bart_prep.dataset.preprocess_settings import PreprocessSettings as PreprocessSettings
    from bart_prep.dataset.preprocessing import preprocess as preprocess
    from bart_prep.model.export import export_hf as export_hf
    from bart_prep.model.extend import extend_model as extend_model
    from bart_prep.pipeline.local import RunSummary as RunSummary
    from bart_prep.pipeline.local import run as run
    from bart_prep.settings import CheckSettings as CheckSettings
    from bart_prep.settings import CountSettings as CountSettings
    from bart_prep.settings import EncodeSettings as EncodeSettings
    from bart_prep.settings import ReadSettings as ReadSettings
    from bart_prep.settings import ShardSettings as ShardSettings
    from bart_prep.settings import TrainSettings as TrainSettings
    from bart_prep.tokenizer.comparison.comparing import compare as compare
    from bart_prep.tokenizer.comparison.metrics import TokenizerMetrics as TokenizerMetrics
    from bart_prep.tokenizer.comparison.settings import CompareSettings as CompareSettings
    from bart_prep.tokenizer.extend_settings import ExtendSettings as ExtendSettings
    from bart_prep.tokenizer.extending import extend_tokenizer as extend_tokenizer
    from bart_prep.tokenizer.training import train_tokenizer as train_tokenizer
    from bart_prep.tokenizer.word_counts import count_words as count_words

# Imported on first use, so that the command line starts without NumPy.
_HOMES = {
    "base.errors": ["BartPrepError", "DataError", "UsageError"],
    "corpus.sharding": ["shard"],
    "dataset.checking": ["CheckReport", "check"],
    "dataset.decoding": ["decode"],
    "dataset.encoding": ["encode"],
    "dataset.make_dict": ["make_dict"],
    "dataset.preprocess_settings": ["PreprocessSettings"],
    "dataset.preprocessing": ["preprocess"],
    "model.export": ["export_hf"],
    "model.extend": ["extend_model"],
    "pipeline.local": ["RunSummary", "run"],
    "settings": ["CheckSettings", "CountSettings", "EncodeSettings", "ReadSettings", "ShardSettings", "TrainSettings"],
    "tokenizer.comparison.comparing": ["compare"],
    "tokenizer.comparison.metrics": ["TokenizerMetrics"],
    "tokenizer.comparison.settings": ["CompareSettings"],
    "tokenizer.extend_settings": ["ExtendSettings"],
    "tokenizer.extending": ["extend_tokenizer"],
    "tokenizer.training": ["train_tokenizer"],
    "tokenizer.word_counts": ["count_words"],
}

if not TYPE_CHECKING:
    __all__ = sorted(name for names in _HOMES.values() for name in names)


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"bart_prep.{module}"), name)
    raise AttributeError(f"module 'bart_prep' has no attribute {name!r}")
